//! Protobuf, to the JSON that its own specification lays down, but with the schema's field names,
//! with default values shown, and with 64-bit integers as numbers.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use prost_reflect::prost::encoding::{DecodeContext, decode_key, decode_varint, skip_field};
use prost_reflect::{DynamicMessage, FileDescriptor, Kind, MessageDescriptor, SerializeOptions};
use protox::file::{
    ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver,
};

use super::SchemaFile;
use super::schema::Schema;
use crate::record::{Column, ColumnType, Format, MAX_BYTES};

const ROOT: &str = "kollector-root.proto";
const OPTIONS: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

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
    compiler.open_file(ROOT).map_err(|error| format!("{error:?}").replace(ROOT, "line"))?;
    let file = compiler.descriptor_pool().get_file_by_name(ROOT).ok_or("it is empty")?;
    let usual = file.messages().next().ok_or("it has no message")?;
    Ok(Protobuf { file, usual })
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

/// Defaults can make JSON far larger than its payload.
struct Bounded<'a>(&'a mut Vec<u8>);

impl Write for Bounded<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() > MAX_BYTES {
            Err(io::Error::other("as JSON it is over the limit of 32 MiB"))
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append_json(
    message: &MessageDescriptor,
    payload: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let message =
        DynamicMessage::decode(message.clone(), payload).map_err(|error| error.to_string())?;
    let written =
        message.serialize_with_options(&mut serde_json::Serializer::new(Bounded(out)), &OPTIONS);
    written.map_err(|error| error.to_string())
}

/// The library does not say, so each field is tried alone.
#[cold]
fn faulty_field(message: &MessageDescriptor, mut rest: &[u8]) -> Option<String> {
    loop {
        let start = rest;
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let is_whole = skip_field(wire_type, number, &mut rest, DecodeContext::default()).is_ok();
        if !is_whole
            || append_json(message, &start[..start.len() - rest.len()], &mut Vec::new()).is_err()
        {
            return Some(
                message.get_field(number).map_or(number.to_string(), |field| field.name().into()),
            );
        }
    }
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
        let message = if is_framed { self.message_of(&mut payload)? } else { self.usual.clone() };
        append_json(&message, payload, out).map_err(|why| match faulty_field(&message, payload) {
            Some(field) => format!("at the field `{field}`, {why}"),
            None => why,
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_name_their_field() {
        let text = "syntax = 'proto3'; import 'confluent/meta.proto'; import 'google/type/date.proto';
            message A { int32 n = 1 [(confluent.field_meta) = { doc: 'x' }]; string s = 2; A a = 3; google.type.Date d = 4; }";
        let schema = parse(text, &[]).unwrap();
        let nested = (0..120).fold(Vec::new(), |inner: Vec<u8>, _| {
            [&[0x1a, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8][..], &inner].concat()
        });
        for (payload, words) in [
            (&[0, 8, 1, 0x12, 0xff, 0xff, 0xff, 0xff, 0x0f][..], "`s`"),
            (&[0, 0x12, 1, 0xff], "`s`"),
            (&[0, 0x0a, 0], "`n`"),
            (&[&[0][..], &nested].concat(), "`a`"),
            (&[2, 2], "names a message"),
        ] {
            let error = schema.decode(payload, true, &mut Vec::new()).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
        assert!(
            parse("syntax = 'proto3';\nmessage A { nothing n = 1; }", &[])
                .err()
                .unwrap()
                .contains("line:2")
        );
    }

    fn decoded(schema: &dyn Schema, payload: &[u8]) -> Result<String, String> {
        let mut json = Vec::new();
        schema.decode(payload, true, &mut json).map(|()| String::from_utf8(json).unwrap())
    }

    #[test]
    fn a_nested_message_that_serializers_number_differently_is_never_guessed() {
        let text = "syntax = 'proto3'; message Outer { map<int32, int32> m = 1; message A { int32 a = 1; } message B { int32 b = 1; } }";
        let [first, second, third] = [0, 2, 4].map(|index| [4, 0, index, 8, 7]);
        let schema = parse(text, &[]).unwrap();
        assert_eq!(decoded(&*schema, &first).unwrap(), r#"{"a":7}"#);
        assert_eq!(decoded(&*schema, &third).unwrap(), r#"{"b":7}"#);
        assert!(decoded(&*schema, &second).unwrap_err().contains("number differently"));
        let file = SchemaFile { message: Some("Outer.B".into()), ..SchemaFile::new("") };
        assert_eq!(decoded(&*parse_file(text, &file).unwrap(), &second).unwrap(), r#"{"b":7}"#);
    }

    #[test]
    fn maps_are_read_as_older_registries_spell_them() {
        let text = "syntax = 'proto3'; message Outer { repeated .Outer.MEntry m = 1;
            message MEntry { option map_entry = true; int32 key = 1; int32 value = 2; } }";
        assert_eq!(
            decoded(&*parse(text, &[]).unwrap(), &[0, 10, 4, 8, 1, 16, 2]).unwrap(),
            r#"{"m":{"1":2}}"#
        );
    }
}
