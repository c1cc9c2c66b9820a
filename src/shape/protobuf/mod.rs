//! Protobuf, to the JSON that its own specification lays down, but with the schema's field names,
//! with default values shown, and with 64-bit integers as numbers.

mod plan;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use plan::Plans;
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use protox::file::{
    ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver,
};

use super::SchemaFile;
use super::schema::Schema;
use crate::record::{Column, ColumnType, Format};

const ROOT: &str = "kollector-root.proto";

/// A registry has these built in, and so lists no reference for them.
#[rustfmt::skip]
const BUILT_IN: [(&str, &str); 7] = [
    ("confluent/meta.proto", "package confluent; import 'google/protobuf/descriptor.proto';
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"),
    ("confluent/type/decimal.proto", "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "package google.type; message Decimal { string value = 1; }"),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/money.proto", "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"),
    ("google/type/timeofday.proto", "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"),
];

struct Texts(BTreeMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        File::from_source(
            name,
            self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?,
        )
    }
}

struct Protobuf {
    file: FileDescriptor,
    /// That of a payload that names none.
    usual: MessageDescriptor,
    plans: Plans,
    /// The plan of the file's first message.
    first: usize,
}

fn compile(
    text: &str,
    references: &[(String, String)],
    folder: Option<&Path>,
) -> Result<Protobuf, String> {
    let mut files = ChainFileResolver::new();
    files.add(GoogleFileResolver::new());
    files.add(Texts(references.iter().cloned().chain([(ROOT.into(), text.into())]).collect()));
    folder.into_iter().for_each(|folder| files.add(IncludeFileResolver::new(folder.to_owned())));
    files.add(Texts(
        BUILT_IN.map(|(name, text)| (name.into(), format!("syntax = 'proto3'; {text}"))).into(),
    ));
    let mut compiler = protox::Compiler::with_file_resolver(files);
    // Only the `Debug` form has the line.
    compiler
        .open_file(ROOT)
        .map_err(|error| format!("{error:?}").replace(&format!("{ROOT}:"), "at line "))?;
    let file = compiler.descriptor_pool().get_file_by_name(ROOT).ok_or("it is empty")?;
    let usual = file.messages().next().ok_or("it has no message")?;
    let plans = Plans::new(file.parent_pool());
    Ok(Protobuf { first: plans.by_name[usual.full_name()], plans, file, usual })
}

pub(super) fn parse(
    text: &str,
    references: &[(String, String)],
) -> Result<Arc<dyn Schema>, String> {
    Ok(Arc::new(compile(text, references, None)?))
}

pub(super) fn parse_file(text: &str, file: &SchemaFile) -> Result<Arc<dyn Schema>, String> {
    let mut schema = compile(text, &[], file.path.parent())?;
    if let Some(name) = &file.message {
        let named = schema.file.parent_pool().get_message_by_name(name);
        schema.usual = named
            .ok_or_else(|| format!("it has no message `{name}`; give the name with its package"))?;
    }
    Ok(Arc::new(schema))
}

impl Protobuf {
    /// Reads the path of indices to the payload's message. An empty one stands for the first.
    fn message_of(&self, payload: &mut &[u8]) -> Result<MessageDescriptor, &'static str> {
        const LACKING: &str = "it names a message that its schema lacks";
        let mut next = || {
            let zigzag = decode_varint(payload).ok().filter(|it| it % 2 == 0);
            zigzag.map(|it| (it / 2) as usize).ok_or(LACKING)
        };
        let depth = next()?;
        let outer = self.file.messages().nth(if depth == 0 { 0 } else { next()? });
        (1..depth).try_fold(outer.ok_or(LACKING)?, |outer, _| {
            // Some serializers count the hidden message of each map, and some do not.
            let (maps, own): (Vec<_>, Vec<_>) = outer.child_messages().partition(MessageDescriptor::is_map_entry);
            let index = next()?;
            let is_usual = |it: &&MessageDescriptor| std::iter::successors(Some(self.usual.clone()), MessageDescriptor::parent_message).any(|usual| usual == **it);
            match own.get(index.saturating_sub(maps.len())..own.len().min(index + 1)).unwrap_or_default() {
                [] => Err(LACKING),
                [only] => Ok(only.clone()),
                several => several.iter().find(is_usual).cloned().ok_or(
                    "its message is nested beside a map, which serializers number differently; use a schema file with its `message`, and no registry"),
            }
        })
    }
}

fn column_type(kind: Kind) -> ColumnType {
    match kind {
        Kind::Bool => ColumnType::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => ColumnType::Int32,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
            ColumnType::Int64
        }
        Kind::Uint64 | Kind::Fixed64 => ColumnType::Uint64,
        Kind::Float => ColumnType::Float,
        Kind::Double => ColumnType::Double,
        Kind::String | Kind::Enum(_) => ColumnType::String,
        Kind::Bytes => ColumnType::Bytes,
        Kind::Message(message) => match (message.parent_file().name(), message.get_field(1)) {
            ("google/protobuf/timestamp.proto", _) => ColumnType::Timestamp,
            ("google/protobuf/duration.proto" | "google/protobuf/field_mask.proto", _) => {
                ColumnType::String
            }
            ("google/protobuf/wrappers.proto", Some(wrapped)) => column_type(wrapped.kind()),
            _ => ColumnType::Json,
        },
    }
}

impl Schema for Protobuf {
    fn format(&self) -> Format {
        Format::Protobuf
    }

    fn decode(&self, mut payload: &[u8], is_framed: bool, out: &mut Vec<u8>) -> Result<(), String> {
        let index = match payload {
            _ if !is_framed => self.plans.by_name[self.usual.full_name()],
            [0, rest @ ..] => {
                payload = rest;
                self.first
            }
            _ => self.plans.by_name[self.message_of(&mut payload)?.full_name()],
        };
        reader::append_json(&self.plans, index, payload, out)
    }

    fn columns(&self) -> Option<Vec<Column>> {
        let column = |field: prost_reflect::FieldDescriptor| {
            let kind = if field.is_list() || field.is_map() {
                ColumnType::Json
            } else {
                column_type(field.kind())
            };
            Column { name: field.name().into(), kind }
        };
        Some(self.usual.fields().map(column).collect())
    }
}
