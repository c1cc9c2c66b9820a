//! Avro's logical types as JSON.

use std::io::Write;

use jiff::SignedDuration;

use crate::shape::scalars::{self, Clock, Read, append_number};

const MOST_BYTES: usize = 512;
const MOST_PLACES: i64 = 1000;

/// A date counts days, and all else `per_second`ths of a second. What no calendar has, such as the
/// largest long for "never", stays a number.
pub(super) fn append_time(clock: Clock, count: i64, per_second: i64, out: &mut Vec<u8>) {
    let seconds = if clock == Clock::Date {
        count.saturating_mul(86_400)
    } else {
        count.div_euclid(per_second)
    };
    let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
    let is_sound = clock != Clock::TimeOfDay || (0..86_400).contains(&seconds);
    let since =
        SignedDuration::from_secs(seconds).saturating_add(SignedDuration::from_nanos(nanos));
    if !is_sound || scalars::append_time(clock, since, out).is_none() {
        append_number(count, out);
    }
}

/// The digits of a magnitude of any size, whose bytes are big-endian.
fn long_digits(mut magnitude: Vec<u8>) -> String {
    const GROUP: u64 = 10u64.pow(16);
    let mut groups = Vec::new();
    while magnitude.iter().any(|byte| *byte != 0) {
        groups.push(magnitude.iter_mut().fold(0, |carry, byte| {
            let dividend = carry * 256 + u64::from(*byte);
            *byte = (dividend / GROUP) as u8;
            dividend % GROUP
        }));
    }
    let first = groups.pop().unwrap_or(0).to_string();
    groups.iter().rev().fold(first, |digits, group| digits + &format!("{group:016}"))
}

/// `bytes` are a big-endian two's complement.
pub(super) fn append_decimal(bytes: &[u8], scale: i64, out: &mut Vec<u8>) -> Read<()> {
    if bytes.len() > MOST_BYTES {
        return Err("it is a decimal of over 512 bytes");
    }
    let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
    let mut buffer = itoa::Buffer::new();
    let digits = if bytes.len() <= 16 {
        let number = bytes
            .iter()
            .fold(-i128::from(is_negative), |number, byte| number << 8 | i128::from(*byte));
        buffer.format(number.unsigned_abs())
    } else {
        let (mut magnitude, mut carry) = (bytes.to_vec(), true);
        for byte in magnitude.iter_mut().rev().filter(|_| is_negative) {
            (*byte, carry) = (!*byte).overflowing_add(carry.into());
        }
        &long_digits(magnitude)
    };
    out.extend(is_negative.then_some(b'-'));
    match scale {
        0 => out.extend_from_slice(digits.as_bytes()),
        1..=MOST_PLACES => {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale as usize));
            out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
            out.push(b'.');
            out.extend(std::iter::repeat_n(b'0', scale as usize - fraction.len()));
            out.extend_from_slice(fraction.as_bytes());
        }
        _ => write!(out, "{digits}e{}", -scale).expect("a Vec takes any write"),
    }
    Ok(())
}
