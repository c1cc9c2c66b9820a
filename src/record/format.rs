//! What a source's values are.

use super::{BadValue, Record, check_json};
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
}

impl Format {
    /// The first record that does not decode, and why.
    pub(crate) fn first_bad(self, records: &[Record]) -> Option<(usize, BadValue)> {
        match self {
            Self::Bytes => None,
            Self::Json => records
                .iter()
                .enumerate()
                .find_map(|(index, record)| Some((index, check_json(record.value()?).err()?))),
        }
    }
}

impl Setting for Format {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("bytes", Self::Bytes), ("json", Self::Json)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_admits_null_values_and_any_depth() {
        let deep = "[".repeat(500_000) + &"]".repeat(500_000);
        let records = [Record::new("{}"), Record::tombstone("k"), Record::new(deep)];
        assert_eq!(Format::Json.first_bad(&records), None);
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
