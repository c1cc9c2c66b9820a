//! Avro's logical types as JSON.

use std::io::Write;

use jiff::civil::Time;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::{Read, append_number};

const MOST_BYTES: usize = 1024;
const MOST_PLACES: i64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clock {
    Date,
    TimeOfDay,
    Instant,
    Local,
}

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
    // A civil time reaches the last day of 9999, which an instant does not.
    let time = Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH).checked_add(since);
    let Some(time) = time.ok().filter(|time| is_sound && time.year() >= 0) else {
        return append_number(count, out);
    };
    out.push(b'"');
    let (printer, day_time): (_, Time) = (DateTimePrinter::new(), time.time());
    match clock {
        Clock::Date => printer.print_date(&time.date(), &mut *out),
        Clock::TimeOfDay => printer.print_time(&day_time, &mut *out),
        Clock::Instant | Clock::Local => printer.print_datetime(&time, &mut *out),
    }
    .expect("a Vec takes any write");
    out.extend_from_slice(if clock == Clock::Instant { b"Z\"" } else { b"\"" });
}

/// The digits of a magnitude of any size, whose bytes are big-endian.
fn long_digits(mut magnitude: Vec<u8>) -> String {
    let mut digits = Vec::new();
    while magnitude.iter().any(|byte| *byte != 0) || digits.is_empty() {
        let remainder = magnitude.iter_mut().fold(0, |carry, byte| {
            let dividend = carry * 256 + u32::from(*byte);
            *byte = (dividend / 10) as u8;
            dividend % 10
        });
        digits.push(char::from(b'0' + remainder as u8));
    }
    digits.into_iter().rev().collect()
}

/// `bytes` are a big-endian two's complement.
pub(super) fn append_decimal(bytes: &[u8], scale: i64, out: &mut Vec<u8>) -> Read<()> {
    if bytes.len() > MOST_BYTES {
        return Err("it is a decimal of over 1,024 bytes");
    }
    let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
    let (mut buffer, long) = (itoa::Buffer::new(), std::cell::OnceCell::new());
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
        long.get_or_init(|| long_digits(magnitude)).as_str()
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
