//! A record as one line: its value, or the JSON envelope.

use std::io::Write;

use base64::Engine;
use jiff::Timestamp;

use super::json::{append_compact, append_plain_string, check_json};
use super::{BadValue, Format, Record};
use crate::config::{Setting, Value};

/// What a handler writes for each record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// A JSON object with the record's position, time, key, value and headers.
    #[default]
    Envelope,
    /// The value alone.
    Value,
}

impl Setting for Encoding {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("envelope", Self::Envelope), ("value", Self::Value)])
    }
}

/// Writes records of one stream as lines.
pub(crate) struct LineEncoder {
    encoding: Encoding,
    format: Format,
    shows_attempt: bool,
    /// The last second shown, and its text: neighbouring records mostly share it.
    second: (i64, Option<String>),
}

impl LineEncoder {
    pub fn new(encoding: Encoding, format: Format) -> Self {
        Self { encoding, format, shows_attempt: false, second: (-1, None) }
    }

    /// Writes envelopes that also say which attempt this is.
    pub fn for_calls(format: Format) -> Self {
        Self { shows_attempt: true, ..Self::new(Encoding::Envelope, format) }
    }

    pub fn preview(mut self, records: &[Record]) -> Result<String, BadValue> {
        let mut lines = Vec::new();
        records.iter().try_for_each(|record| self.append(record, &mut lines))?;
        Ok(String::from_utf8_lossy(lines.trim_ascii_end()).into_owned())
    }

    /// Appends the record and a line feed, or nothing if it is refused. With [`Format::Json`]
    /// the value must have been checked.
    pub fn append(&mut self, record: &Record, out: &mut Vec<u8>) -> Result<(), BadValue> {
        match (self.encoding, self.format, record.value()) {
            (Encoding::Envelope, ..) => self.append_envelope(record, out),
            (Encoding::Value, _, None) => out.extend_from_slice(b"null"),
            (Encoding::Value, _, Some(json)) if record.chunk.is_compact_json => {
                out.extend_from_slice(json)
            }
            (Encoding::Value, Format::Json, Some(json)) => append_compact(json, out),
            (Encoding::Value, _, Some(value)) => {
                if memchr::memchr2(b'\n', b'\r', value).is_none() {
                    out.extend_from_slice(value);
                } else if check_json(value).is_ok() {
                    append_compact(value, out);
                } else {
                    let why = "the value holds a line break; `encoding = \"envelope\"` can keep it";
                    return Err(BadValue(why.into()));
                }
            }
        }
        out.push(b'\n');
        Ok(())
    }

    pub fn append_envelope(&mut self, record: &Record, out: &mut Vec<u8>) {
        let (mut partition, mut offset) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (partition, offset) =
            (partition.format(record.partition()), offset.format(record.offset()));
        // Topic names and job ids hold nothing that JSON escapes.
        let topic = record.topic();
        let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
        put("{\"id\":\"");
        put(topic);
        put("/");
        put(partition);
        put("/");
        put(offset);
        put("\",\"topic\":\"");
        put(topic);
        put("\",\"partition\":");
        put(partition);
        put(",\"offset\":");
        put(offset);
        put(",\"timestamp\":");
        self.append_time(record.timestamp(), out);
        match record.key().filter(|_| record.chunk.has_json_key) {
            Some(json) => [b",\"key\":", json].iter().for_each(|part| out.extend_from_slice(part)),
            None => append_field(b",\"key", record.key(), out),
        }
        match (self.format, record.value()) {
            (Format::Json, Some(json)) => {
                out.extend_from_slice(b",\"value\":");
                if record.chunk.is_compact_json {
                    out.extend_from_slice(json)
                } else {
                    append_compact(json, out)
                }
            }
            (_, value) => append_field(b",\"value", value, out),
        }
        out.extend_from_slice(b",\"headers\":[");
        for (index, header) in record.headers().enumerate() {
            append_field(if index == 0 { b"{\"name" } else { b",{\"name" }, Some(header.name), out);
            append_field(b",\"value", header.value, out);
            out.push(b'}');
        }
        out.push(b']');
        if self.shows_attempt {
            out.extend_from_slice(b",\"attempt\":");
            out.extend_from_slice(itoa::Buffer::new().format(record.attempt()).as_bytes());
        }
        out.push(b'}');
    }

    fn append_time(&mut self, millis: Option<i64>, out: &mut Vec<u8>) {
        let Some(millis) = millis else { return out.extend_from_slice(b"null") };
        let second = millis / 1000;
        if self.second.0 != second {
            let time = Timestamp::from_second(second).ok();
            self.second =
                (second, time.map(|time| time.strftime("\"%Y-%m-%dT%H:%M:%S.").to_string()));
        }
        // A time past the year 9999 has no RFC 3339 form.
        let Some(text) = &self.second.1 else { return out.extend_from_slice(b"null") };
        let digit = |unit: i64| b'0' + (millis / unit % 10) as u8;
        out.extend_from_slice(text.as_bytes());
        out.extend_from_slice(&[digit(100), digit(10), digit(1), b'Z', b'"']);
    }
}

/// Appends a value as it is if it is JSON, and else as a string.
pub(crate) fn append_as_json(
    value: Option<&[u8]>,
    format: Format,
    out: &mut Vec<u8>,
) -> Result<(), BadValue> {
    let value = value.unwrap_or(b"null");
    if format == Format::Json || check_json(value).is_ok() {
        append_compact(value, out);
    } else {
        let why = "the value is not text; `encoding = \"envelope\"` can keep it";
        let text = simdutf8::basic::from_utf8(value).map_err(|_| BadValue(why.into()))?;
        json_escape_simd::escape_into(text, out);
    }
    Ok(())
}

/// Appends nothing, and returns `false`, if the bytes are not UTF-8.
#[inline]
pub(crate) fn append_string(bytes: &[u8], out: &mut Vec<u8>) -> bool {
    append_plain_string(bytes, out)
        || simdutf8::basic::from_utf8(bytes)
            .map(|text| json_escape_simd::escape_into(text, out))
            .is_ok()
}

/// Completes a field whose name is still open: as text, as null, or as `…_base64`.
#[inline]
fn append_field(opening: &[u8], bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(opening);
    let Some(bytes) = bytes else { return out.extend_from_slice(b"\":null") };
    out.extend_from_slice(b"\":");
    if !append_string(bytes, out) {
        out.truncate(out.len() - 2);
        let text = base64::engine::general_purpose::STANDARD.encode(bytes);
        write!(out, "_base64\":\"{text}\"").expect("a Vec takes any write");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::{ChunkBuilder, Header, Origin, Parts};

    fn line(encoding: Encoding, format: Format, record: &Record) -> Result<String, BadValue> {
        let mut out = Vec::new();
        LineEncoder::new(encoding, format).append(record, &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    fn record(timestamp: i64, key: Option<&[u8]>, value: &[u8], headers: &[Header<'_>]) -> Record {
        let origin = Arc::new(Origin { topic: "orders".into(), partition: 3 });
        let parts = Parts { offset: 1042, timestamp, key, value: Some(value) };
        ChunkBuilder::single(origin, parts, headers.iter().copied())
    }

    #[test]
    fn the_envelope_has_the_documented_form() {
        let trace = Header { name: b"trace", value: Some(b"abc") };
        let record = record(1_798_884_000_023, Some(b"user-7"), b"{ \"total\": 1.20 }", &[trace]);
        assert_eq!(
            line(Encoding::Envelope, Format::Json, &record).unwrap(),
            concat!(
                r#"{"id":"orders/3/1042","topic":"orders","partition":3,"offset":1042,"#,
                r#""timestamp":"2027-01-02T10:00:00.023Z","key":"user-7","value":{"total":1.20},"#,
                r#""headers":[{"name":"trace","value":"abc"}]}"#,
                "\n"
            )
        );
    }

    #[test]
    fn odd_bytes_and_times_survive_the_envelope() {
        let headers =
            [Header { name: b"\xff", value: None }, Header { name: b"", value: Some(b"\xfe") }];
        for timestamp in [-1, i64::MAX] {
            let line = line(
                Encoding::Envelope,
                Format::Bytes,
                &record(timestamp, None, b"\x80", &headers),
            );
            assert!(line.unwrap().ends_with(concat!(
                r#""timestamp":null,"key":null,"value_base64":"gA==","headers":"#,
                r#"[{"name_base64":"/w==","value":null},{"name":"","value_base64":"/g=="}]}"#,
                "\n"
            )));
        }
    }

    #[test]
    fn a_value_is_one_line_or_is_refused() {
        let pretty = Record::new("{\r\n \"a b\": \"\\\\\", \"c\\\" d\": [1, 2]\n}");
        for format in [Format::Bytes, Format::Json] {
            let compact = line(Encoding::Value, format, &pretty).unwrap();
            assert_eq!(compact, "{\"a b\":\"\\\\\",\"c\\\" d\":[1,2]}\n");
            assert_eq!(line(Encoding::Value, format, &Record::tombstone("k")).unwrap(), "null\n");
        }
        assert_eq!(
            line(Encoding::Value, Format::Bytes, &Record::new("[1, 2]")).unwrap(),
            "[1, 2]\n"
        );
        assert!(line(Encoding::Value, Format::Bytes, &Record::new("two\nlines")).is_err());
    }
}
