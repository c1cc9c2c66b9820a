//! What reading needs to know of each message, worked out once.

use std::collections::HashMap;

use prost_reflect::{DescriptorPool, Kind, MessageDescriptor};
use serde_json::json;

pub(super) enum Type {
    /// Any that is no enum and no message.
    Scalar(Kind),
    /// Each name as JSON.
    Enum(foldhash::HashMap<i32, String>),
    /// By its place in [`Plans::messages`].
    Message(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Count {
    /// If it is not set, it has its default.
    One,
    Optional,
    List,
    Map,
}

pub(super) struct Field {
    pub number: u32,
    pub name: String,
    /// What comes before its value in JSON.
    pub opening: String,
    pub kind: Type,
    pub count: Count,
    /// The numbers of the other fields of its `oneof`.
    pub rivals: Vec<u32>,
}

/// The well-known types have JSON of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Object,
    /// The value of the one field that it has, or that is set.
    Bare,
    Timestamp,
    Any,
    /// As the library writes it.
    Text,
}

pub(super) struct Plan {
    pub descriptor: MessageDescriptor,
    pub form: Form,
    /// By rising number.
    pub fields: Vec<Field>,
}

pub(super) struct Plans {
    pub messages: Vec<Plan>,
    pub by_name: foldhash::HashMap<String, usize>,
}

fn form_of(message: &MessageDescriptor) -> Form {
    match message.parent_file().name().strip_prefix("google/protobuf/") {
        Some("wrappers.proto" | "struct.proto") if !message.is_map_entry() => Form::Bare,
        Some("timestamp.proto") => Form::Timestamp,
        Some("any.proto") => Form::Any,
        Some("duration.proto" | "field_mask.proto") => Form::Text,
        _ => Form::Object,
    }
}

/// Fields and extensions have the same methods, and no trait in common.
macro_rules! count_of {
    ($field:expr) => {
        match () {
            () if $field.is_map() => Count::Map,
            () if $field.is_list() => Count::List,
            () if $field.supports_presence() => Count::Optional,
            () => Count::One,
        }
    };
}

impl Plans {
    pub fn new(pool: &DescriptorPool) -> Self {
        let names = pool.all_messages().map(|it| it.full_name().to_owned());
        let by_name: HashMap<_, _, _> = names.zip(0..).collect();
        let type_of = |kind| match kind {
            Kind::Message(message) => Type::Message(by_name[message.full_name()]),
            Kind::Enum(names) => {
                let is_null = names.full_name() == "google.protobuf.NullValue";
                let name = |number| {
                    names.get_value(number).filter(|_| !is_null).map(|it| it.name().to_owned())
                };
                Type::Enum(
                    names
                        .values()
                        .map(|it| (it.number(), json!(name(it.number())).to_string()))
                        .collect(),
                )
            }
            scalar => Type::Scalar(scalar),
        };
        let field = |number, name: &str, kind, count, rivals| Field {
            number,
            name: name.into(),
            opening: format!("{}:", json!(name)),
            kind: type_of(kind),
            count,
            rivals,
        };
        let plan = |descriptor: MessageDescriptor| {
            let mut fields = Vec::from_iter(descriptor.fields().map(|it| {
                let oneof = it
                    .containing_oneof()
                    .map(|oneof| Vec::from_iter(oneof.fields().map(|it| it.number())));
                let rivals = oneof.into_iter().flatten().filter(|number| *number != it.number());
                field(it.number(), it.name(), it.kind(), count_of!(it), rivals.collect())
            }));
            fields.extend(descriptor.extensions().map(|it| {
                field(it.number(), it.json_name(), it.kind(), count_of!(it), Vec::new())
            }));
            fields.sort_by_key(|it| it.number);
            Plan { form: form_of(&descriptor), descriptor, fields }
        };
        Self { messages: pool.all_messages().map(plan).collect(), by_name }
    }
}
