//! Splitting a JSON object into its fields, whose values stay text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(super) type Fields<'a> = Vec<(Cow<'a, str>, &'a str)>;

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Splitter<'a, 'b>(&'b mut Fields<'a>);

impl<'a> Visitor<'a> for Splitter<'a, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(())
    }
}

/// Replaces `fields` with those of `json`. The error quotes nothing of it.
pub(super) fn split<'a>(json: &'a [u8], fields: &mut Fields<'a>) -> Result<(), String> {
    fields.clear();
    let text = simdutf8::basic::from_utf8(json).map_err(|_| "it is not UTF-8")?;
    if !text.trim_ascii_start().starts_with('{') {
        return Err("it does not start with `{`".into());
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let split = parser.deserialize_map(Splitter(fields)).and_then(|()| parser.end());
    split.map_err(|error| error.to_string())
}
