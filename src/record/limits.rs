//! The largest records that reach a handler.

use super::{BadValue, Header, Record};

/// Thirty-two times what Kafka takes by default.
pub(crate) const MAX_BYTES: usize = 32 << 20;
const MAX_HEADERS: usize = 10_000;
/// In a chunk: the lengths of its name and its value.
const LEAST_HEADER_BYTES: usize = 8;

/// Stands in for headers that librdkafka will not parse: over 100,000 of them.
pub(crate) const UNREADABLE_HEADERS: Header<'static> =
    Header { name: b"kollector.unreadable_headers", value: None };

#[inline]
pub(super) fn check(record: &Record) -> Result<(), BadValue> {
    let is_plain = record.layout.len() <= MAX_BYTES && !record.layout.has_headers();
    if is_plain { Ok(()) } else { check_closely(record) }
}

fn check_closely(record: &Record) -> Result<(), BadValue> {
    let bytes = record.layout.len();
    if bytes > MAX_BYTES {
        Err(BadValue(format!("the record has {bytes} bytes, over the limit of 32 MiB")))
    } else if (bytes / LEAST_HEADER_BYTES > MAX_HEADERS
        && record.headers().nth(MAX_HEADERS).is_some())
        || record.headers().eq([UNREADABLE_HEADERS])
    {
        Err(BadValue("the record has more than the limit of 10,000 headers".into()))
    } else {
        Ok(())
    }
}
