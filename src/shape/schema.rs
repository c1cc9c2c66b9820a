//! Schemas of any kind, and those that come from a file.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::{Setting, Value};
use crate::record::{Column, Format};

/// Errors name the field at fault, and quote no data.
pub(super) trait Schema: Send + Sync {
    fn format(&self) -> Format;

    /// Appends compact JSON. `is_framed` says whether a schema's id came before the payload.
    fn decode(&self, payload: &[u8], is_framed: bool, out: &mut Vec<u8>) -> Result<(), String>;

    /// If it describes a record.
    fn columns(&self) -> Option<Vec<Column>>;
}

/// An Avro schema (`.avsc`), or a `.proto` file whose imports lie beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaFile {
    /// The file.
    pub path: PathBuf,
    /// For Protobuf, the message's full name, if it is not the file's first.
    pub message: Option<String>,
    /// Whether payloads follow a zero and a schema's id, as Confluent's serializers write them.
    pub framed: bool,
    /// The schema ids that the file stands for, where there is no registry; a record with another
    /// is rejected. Framed Avro needs them, since another schema's bytes can be misread unnoticed.
    pub ids: Vec<u32>,
}

impl SchemaFile {
    /// For framed payloads.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), message: None, framed: true, ids: Vec::new() }
    }

    pub(super) fn load(&self, format: Format) -> Result<Arc<dyn Schema>, String> {
        let text = std::fs::read_to_string(&self.path)
            .map_err(|error| format!("cannot read {}: {error}", self.path.display()))?;
        #[cfg_attr(not(any(feature = "avro", feature = "protobuf")), expect(unused_variables))]
        let text = text.trim_start_matches('\u{feff}');
        let schema = match format {
            #[cfg(feature = "avro")]
            Format::Avro => super::avro::parse(text, &[]),
            #[cfg(feature = "protobuf")]
            Format::Protobuf => super::protobuf::parse_file(text, self),
            _ => Err(format!("{format:?} has no schemas")),
        };
        schema.map_err(|why: String| format!("{}, read as {format:?}: {why}", self.path.display()))
    }
}

impl Setting for SchemaFile {
    fn read(value: &Value<'_>) -> Option<Self> {
        if !value.is_table() {
            return value.read::<PathBuf>().map(Self::new);
        }
        let mut table = value.table()?;
        let path = table.required("file", "\"order.avsc\"").and_then(|it| it.read());
        let (message, framed) = (table.get("message"), table.get("framed").unwrap_or(true));
        let read_id = |id: &Value<'_>| id.parse("a schema's id", "[7]", |text| text.parse().ok());
        let ids = table.value("ids").and_then(|it| it.list(read_id)).unwrap_or_default();
        Some(Self { path: path?, message, framed, ids })
    }
}
