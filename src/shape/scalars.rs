//! The JSON of the plain values that Avro and Protobuf share.

use base64::Engine;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::record::append_string;

/// The error says what is wrong with a field.
pub(super) type Read<T> = Result<T, &'static str>;

pub(super) const TRUNCATED: &str = "it is cut short";
pub(super) const TOO_LARGE: &str = "as JSON it is over the limit of 32 MiB";
pub(super) const TOO_DEEP: &str = "it is nested more than 256 levels deep";
/// Within what all readers of JSON here take.
pub(super) const MOST_DEPTH: usize = 256;

/// `fields` are those around the fault, from the inside out.
pub(super) fn explain(why: &str, mut fields: Vec<&str>) -> String {
    fields.reverse();
    if fields.is_empty() {
        why.into()
    } else {
        format!("at the field `{:.200}`, {why}", fields.join("."))
    }
}

#[inline]
pub(super) fn append_number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// JSON has no numbers for those that are not finite.
pub(super) fn append_float(number: impl serde::Serialize + Into<f64> + Copy, out: &mut Vec<u8>) {
    match number.into() {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        other if other.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => serde_json::to_writer(out, &number).expect("a Vec takes any write"),
    }
}

#[inline]
pub(super) fn append_text(bytes: &[u8], out: &mut Vec<u8>) -> Read<()> {
    append_string(bytes, out).then_some(()).ok_or("it is not UTF-8")
}

pub(super) fn append_base64(bytes: &[u8], out: &mut Vec<u8>) {
    append_string(base64::engine::general_purpose::STANDARD.encode(bytes).as_bytes(), out);
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "avro"), expect(dead_code))]
pub(super) enum Clock {
    Date,
    TimeOfDay,
    Instant,
    Local,
}

/// As ISO 8601. Outside the years 0 to 9999 it appends nothing.
pub(super) fn append_time(
    clock: Clock,
    since_1970: SignedDuration,
    out: &mut Vec<u8>,
) -> Option<()> {
    // A civil time reaches the last day of 9999, which an instant does not.
    let time = Offset::UTC.to_datetime(Timestamp::UNIX_EPOCH).checked_add(since_1970);
    let (time, printer) = (time.ok().filter(|time| time.year() >= 0)?, DateTimePrinter::new());
    out.push(b'"');
    match clock {
        Clock::Date => printer.print_date(&time.date(), &mut *out),
        Clock::TimeOfDay => printer.print_time(&time.time(), &mut *out),
        Clock::Instant | Clock::Local => printer.print_datetime(&time, &mut *out),
    }
    .expect("a Vec takes any write");
    out.extend((clock == Clock::Instant).then_some(b'Z'));
    out.push(b'"');
    Some(())
}
