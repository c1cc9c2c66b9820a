//! From a key or a value to compact JSON, by way of the Confluent wire format: a zero, a schema's
//! id in four bytes, and the payload.

use std::sync::Arc;

use super::registry::Schemas;
use super::schema::Schema;
use super::{Mistake, SchemaFile};
use crate::model::Unshaped;
use crate::record::{BadValue, Column, Format, append_compact, check_json};

/// The last schema used, which spares most records the cache's lock.
pub(super) type Recent = Option<(u32, Arc<dyn Schema>)>;

pub(super) struct Decoder {
    /// "key" or "value".
    name: &'static str,
    pub format: Format,
    file: Option<Arc<dyn Schema>>,
    is_framed: bool,
    /// Those that the file stands for; if empty, all.
    ids: Vec<u32>,
    has_registry: bool,
}

/// No JSON starts with a zero.
pub(super) fn is_framed(bytes: &[u8]) -> bool {
    matches!(bytes, [0, _, _, _, _, ..])
}

pub(super) fn unframed_json(bytes: &[u8]) -> &[u8] {
    if is_framed(bytes) { &bytes[5..] } else { bytes }
}

impl Decoder {
    pub fn new(
        name: &'static str,
        (format, file): (Format, Option<&SchemaFile>),
        has_registry: bool,
    ) -> Result<Self, Mistake> {
        let [schema, of_format] = ["schema", "format"]
            .map(|it| if name == "key" { format!("`key_{it}`") } else { format!("`{it}`") });
        let loaded = match (file, matches!(format, Format::Bytes | Format::Json)) {
            (Some(_), true) => {
                return Err((
                    format!("has a {schema} that it would not use"),
                    format!("set {of_format} to \"avro\" or \"protobuf\""),
                ));
            }
            (None, false) if !has_registry => {
                return Err((
                    format!("has no schemas for its {of_format}"),
                    format!("add a `[registry]` with a `url`, or give the source a {schema} file"),
                ));
            }
            (Some(file), _) if !file.framed && !file.ids.is_empty() => {
                return Err((
                    format!("has a {schema} with `ids`, but for payloads that name none"),
                    "remove `ids`, or `framed = false`".into(),
                ));
            }
            #[cfg(feature = "avro")]
            (Some(file), _)
                if format == Format::Avro
                    && file.framed
                    && file.ids.is_empty()
                    && !has_registry =>
            {
                return Err((
                    format!("has a {schema} that would misread records of any other Avro schema"),
                    "name the ids that it stands for, as in `{ file = \"order.avsc\", ids = [1] }`; `kollector try` names a record's if it is another. Or add a `[registry]`".into(),
                ));
            }
            (file, _) => file.map(|file| file.load(format)).transpose(),
        };
        let unusable = |why| {
            (
                format!("has a {schema} that cannot be used: {why}"),
                "name an .avsc or .proto file, from this file's folder".into(),
            )
        };
        Ok(Self {
            name,
            format,
            file: loaded.map_err(unusable)?,
            is_framed: file.is_none_or(|it| it.framed),
            ids: file.map(|it| it.ids.clone()).unwrap_or_default(),
            has_registry,
        })
    }

    pub fn is_used(&self) -> bool {
        self.format != Format::Bytes
    }

    pub fn asks_registry(&self) -> bool {
        self.has_registry && self.is_framed && !matches!(self.format, Format::Bytes | Format::Json)
    }

    pub fn columns(&self) -> Option<Vec<Column>> {
        self.file.as_ref()?.columns()
    }

    fn bad(&self, why: impl std::fmt::Display) -> BadValue {
        BadValue::new(format_args!(
            "the {} is not the expected {:?}: {why}",
            self.name, self.format
        ))
    }

    #[inline]
    fn schema_of<'a>(
        &'a self,
        id: u32,
        schemas: Option<&Schemas>,
        recent: &'a mut Recent,
    ) -> Result<&'a Arc<dyn Schema>, Unshaped> {
        if let Some(file) = self.file.as_ref().filter(|_| !self.has_registry) {
            if !self.ids.is_empty() && !self.ids.contains(&id) {
                Err(self.bad(format_args!("its schema's id {id} is not among the file's `ids`")))?;
            }
            return Ok(file);
        }
        if recent.as_ref().is_none_or(|(last, _)| *last != id) {
            let schema = schemas.and_then(|it| it.get(id)).ok_or(Unshaped::Unknown(id))?;
            let schema = schema.map_err(|why| self.bad(why))?;
            if schema.format() != self.format {
                Err(self.bad(format_args!("its schema {id} is {:?}", schema.format())))?;
            }
            *recent = Some((id, schema));
        }
        Ok(&recent.as_ref().expect("it was just set").1)
    }

    #[inline]
    #[cfg_attr(not(any(feature = "avro", feature = "protobuf")), expect(unreachable_patterns))]
    pub fn decode<'a>(
        &self,
        bytes: &'a [u8],
        schemas: Option<&Schemas>,
        recent: &mut Recent,
        out: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Unshaped> {
        out.clear();
        let (schema, payload) = match (self.format, &self.file, bytes) {
            (Format::Bytes, ..) => return Ok(bytes),
            (Format::Json, ..) => {
                let named = |bad: BadValue| BadValue::new(bad.to_string().replacen("value", self.name, 1));
                check_json(unframed_json(bytes)).map_err(named)?;
                append_compact(unframed_json(bytes), out);
                return Ok(out);
            }
            (_, Some(file), _) if !self.is_framed => (file, bytes),
            (_, _, &[0, a, b, c, d, ref payload @ ..]) => {
                (self.schema_of(u32::from_be_bytes([a, b, c, d]), schemas, recent)?, payload)
            }
            _ => Err(self.bad("it does not start with a zero and a schema's id; for bare values, give a schema file with `framed = false`"))?,
        };
        schema.decode(payload, self.is_framed, out).map_err(|why| self.bad(why))?;
        Ok(out)
    }
}
