//! What a source's values are.

use super::{BadValue, Record, check_json, limits};
use crate::config::{Setting, Value};

/// What a source's values are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Anything.
    #[default]
    Bytes,
    /// JSON or null. Any other value goes to dead letters without reaching the handler.
    Json,
    /// Avro, which the handler gets as JSON.
    #[cfg(feature = "avro")]
    Avro,
    /// Protobuf, which the handler gets as JSON.
    #[cfg(feature = "protobuf")]
    Protobuf,
}

impl Format {
    /// The first record that is past a limit or is not the JSON that it should be, and why.
    pub(crate) fn first_bad(self, records: &[Record]) -> Option<(usize, BadValue)> {
        let check = |record: &Record| {
            limits::check(record)?;
            let needs_check = self == Self::Json && !record.chunk.is_compact_json;
            record.value().filter(|_| needs_check).map_or(Ok(()), check_json)
        };
        records.iter().enumerate().find_map(|(index, record)| Some((index, check(record).err()?)))
    }
}

impl Setting for Format {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[
            ("bytes", Self::Bytes),
            ("json", Self::Json),
            #[cfg(feature = "avro")]
            ("avro", Self::Avro),
            #[cfg(feature = "protobuf")]
            ("protobuf", Self::Protobuf),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_admits_null_values_and_512_levels() {
        for (opener, closer) in [("[", "]"), (r#"{"a":"#, "}")] {
            let deep = |depth| Record::new(opener.repeat(depth) + "0" + &closer.repeat(depth));
            let records = [Record::tombstone("k"), deep(512), deep(513)];
            let (index, why) = Format::Json.first_bad(&records).unwrap();
            assert!(index == 2 && why.to_string().contains("limit of 512"), "{why}");
        }
    }

    #[test]
    fn json_finds_the_first_bad_value() {
        for bad in [&b""[..], b"{", b"{} x", b"\"\xff\"", b"\"a\nb\""] {
            let records = [Record::new("1"), Record::new(bad), Record::new("}")];
            assert_eq!(Format::Json.first_bad(&records).unwrap().0, 1);
            assert_eq!(Format::Bytes.first_bad(&records), None);
        }
    }
}
