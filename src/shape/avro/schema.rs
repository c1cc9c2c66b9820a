//! An Avro schema, as nodes that name each other by index.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::record::ColumnType;
use crate::shape::scalars::Clock;

pub(super) struct Field {
    pub name: String,
    /// What comes before its value in JSON.
    pub opening: String,
    pub node: usize,
}

pub(super) enum Node {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// With its size, if that is fixed.
    Bytes(Option<usize>),
    /// Each symbol as JSON.
    Enum(Vec<String>),
    Union(Vec<usize>),
    Array(usize),
    Map(usize),
    Record(Vec<Field>),
    /// With how many of its units make a second.
    Time(Clock, i64),
    Decimal {
        size: Option<usize>,
        precision: u64,
        scale: u16,
    },
    BigDecimal,
    Uuid,
    Duration,
}

#[derive(Default)]
pub(super) struct Avro {
    pub nodes: Vec<Node>,
    pub root: usize,
    names: HashMap<String, usize>,
}

fn primitive(name: &str) -> Option<Node> {
    Some(match name {
        "null" => Node::Null,
        "boolean" => Node::Boolean,
        "int" => Node::Int,
        "long" => Node::Long,
        "float" => Node::Float,
        "double" => Node::Double,
        "string" => Node::String,
        "bytes" => Node::Bytes(None),
        _ => return None,
    })
}

/// The specification has readers ignore a logical type that is unknown or does not fit.
fn logical(plain: Node, schema: &Map<String, Value>) -> Node {
    let name = schema.get("logicalType").and_then(Value::as_str).unwrap_or_default();
    let number = |key| schema.get(key).and_then(Value::as_u64);
    let (kind, unit) = name.rsplit_once('-').unwrap_or((name, ""));
    let per_second = [("millis", 1000), ("micros", 1_000_000), ("nanos", 1_000_000_000)]
        .into_iter()
        .find(|it| it.0 == unit);
    match (&plain, name, per_second.map(|(_, count)| count)) {
        (Node::Int, "date", _) => Node::Time(Clock::Date, 1),
        (Node::Int, "time-millis", Some(count)) | (Node::Long, "time-micros", Some(count)) => {
            Node::Time(Clock::TimeOfDay, count)
        }
        (Node::Long, _, Some(count)) if kind == "timestamp" => Node::Time(Clock::Instant, count),
        (Node::Long, _, Some(count)) if kind == "local-timestamp" => {
            Node::Time(Clock::Local, count)
        }
        (Node::Bytes(size), "decimal", _) => {
            match (number("precision"), u16::try_from(number("scale").unwrap_or(0))) {
                (Some(precision @ 1..), Ok(scale)) if u64::from(scale) <= precision => {
                    Node::Decimal { size: *size, precision, scale }
                }
                _ => plain,
            }
        }
        (Node::Bytes(None), "big-decimal", _) => Node::BigDecimal,
        (Node::Bytes(Some(16)), "uuid", _) => Node::Uuid,
        (Node::Bytes(Some(12)), "duration", _) => Node::Duration,
        _ => plain,
    }
}

fn full_name(name: &str, space: &str) -> String {
    if name.contains('.') || space.is_empty() { name.to_owned() } else { format!("{space}.{name}") }
}

impl Avro {
    /// The last text is the schema, and the others define names that it uses.
    pub fn parse<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut this = Self::default();
        for text in texts {
            let schema =
                serde_json::from_str(text).map_err(|error| format!("it is no JSON: {error}"))?;
            this.root = this.add(&schema, "")?;
        }
        Ok(this)
    }

    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn add(&mut self, schema: &Value, space: &str) -> Result<usize, String> {
        let node = match schema {
            Value::String(name) => match primitive(name) {
                Some(node) => node,
                None => {
                    let known = self.names.get(&full_name(name, space)).or(self.names.get(name));
                    return known
                        .copied()
                        .ok_or_else(|| format!("the type `{name}` is not defined"));
                }
            },
            Value::Array(branches) => Node::Union(
                branches.iter().map(|it| self.add(it, space)).collect::<Result<_, _>>()?,
            ),
            Value::Object(schema) => return self.add_object(schema, space),
            _ => return Err("it has a type that is no name, list or object".into()),
        };
        Ok(self.push(node))
    }

    fn add_object(&mut self, schema: &Map<String, Value>, space: &str) -> Result<usize, String> {
        let part =
            |key: &str| schema.get(key).ok_or_else(|| format!("one of its types lacks `{key}`"));
        let list = |key: &str| part(key)?.as_array().ok_or_else(|| format!("`{key}` is no list"));
        let kind = part("type")?.as_str().unwrap_or_default();
        let node = match kind {
            "array" => Node::Array(self.add(part("items")?, space)?),
            "map" => Node::Map(self.add(part("values")?, space)?),
            "record" | "error" | "enum" | "fixed" => {
                let own_space = schema.get("namespace").and_then(Value::as_str).unwrap_or(space);
                let name =
                    full_name(part("name")?.as_str().ok_or("a `name` is no text")?, own_space);
                // Its fields may name it.
                let index = self.push(Node::Null);
                self.names.insert(name.clone(), index);
                self.nodes[index] = match kind {
                    "enum" => Node::Enum(list("symbols")?.iter().map(Value::to_string).collect()),
                    "fixed" => logical(
                        Node::Bytes(Some(
                            part("size")?.as_u64().ok_or("a `size` is no count")? as usize
                        )),
                        schema,
                    ),
                    _ => Node::Record(
                        self.fields(list("fields")?, name.rsplit_once('.').map_or("", |it| it.0))?,
                    ),
                };
                return Ok(index);
            }
            _ if let Some(plain) = primitive(kind) => logical(plain, schema),
            _ => return self.add(part("type")?, space),
        };
        Ok(self.push(node))
    }

    fn fields(&mut self, fields: &[Value], space: &str) -> Result<Vec<Field>, String> {
        let field = |(index, field): (usize, &Value)| {
            let name = field["name"].as_str().ok_or("a field has no `name`")?;
            let opening = format!("{}{}:", if index > 0 { "," } else { "" }, json!(name));
            Ok(Field { name: name.into(), opening, node: self.add(&field["type"], space)? })
        };
        fields.iter().enumerate().map(field).collect()
    }

    pub fn column_type(&self, node: usize) -> ColumnType {
        match &self.nodes[node] {
            Node::Boolean => ColumnType::Boolean,
            Node::Int => ColumnType::Int32,
            Node::Long => ColumnType::Int64,
            Node::Float => ColumnType::Float,
            Node::Double => ColumnType::Double,
            Node::String | Node::Enum(_) | Node::Uuid | Node::BigDecimal => ColumnType::String,
            Node::Bytes(_) => ColumnType::Bytes,
            Node::Time(Clock::Date, _) => ColumnType::Date,
            Node::Time(Clock::TimeOfDay, _) => ColumnType::Time,
            Node::Time(Clock::Instant, 1_000_000_000) => ColumnType::TimestampNanos,
            Node::Time(Clock::Instant, _) => ColumnType::Timestamp,
            Node::Time(Clock::Local, _) => ColumnType::LocalTimestamp,
            Node::Decimal { precision, scale, .. } => {
                ColumnType::decimal(*precision, (*scale).into()).unwrap_or(ColumnType::String)
            }
            Node::Union(branches) => {
                match Vec::from_iter(
                    branches.iter().filter(|it| !matches!(self.nodes[**it], Node::Null)),
                )[..]
                {
                    [only] => self.column_type(*only),
                    _ => ColumnType::Json,
                }
            }
            Node::Null | Node::Array(_) | Node::Map(_) | Node::Record(_) | Node::Duration => {
                ColumnType::Json
            }
        }
    }
}
