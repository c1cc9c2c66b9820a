//! JSON values in the binary form of PostgreSQL's types.

mod array;
mod numeric;
mod time;

pub(crate) use time::MICROS_SINCE_1970;

use std::borrow::Cow;

use tokio_postgres::types::{Kind as Family, Type};

use super::EpochUnit;
use crate::record::scalar::{self, Misfit, OUT_OF_RANGE, float};

pub(super) enum Kind {
    Boolean,
    /// Of this many bytes.
    Integer(usize),
    Real,
    Double,
    Numeric,
    Text,
    Json,
    Jsonb,
    Uuid,
    Bytes,
    Date,
    Time,
    Timestamp(Option<EpochUnit>),
    /// Of elements with this type id.
    Array(Box<Self>, u32),
    /// Sent as text, for the server to read.
    Other,
}

impl Kind {
    pub fn of(column: &Type, unit: Option<EpochUnit>) -> Self {
        match (column, column.kind()) {
            (&Type::BOOL, _) => Self::Boolean,
            (&Type::INT2, _) => Self::Integer(2),
            (&Type::INT4, _) => Self::Integer(4),
            (&Type::INT8, _) => Self::Integer(8),
            (&Type::FLOAT4, _) => Self::Real,
            (&Type::FLOAT8, _) => Self::Double,
            (&Type::NUMERIC, _) => Self::Numeric,
            (&Type::TEXT | &Type::VARCHAR | &Type::BPCHAR, _) | (_, Family::Enum(_)) => Self::Text,
            (&Type::JSON, _) => Self::Json,
            (&Type::JSONB, _) => Self::Jsonb,
            (&Type::UUID, _) => Self::Uuid,
            (&Type::BYTEA, _) => Self::Bytes,
            (&Type::DATE, _) => Self::Date,
            (&Type::TIME, _) => Self::Time,
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => Self::Timestamp(unit),
            (_, Family::Domain(base)) => Self::of(base, unit),
            (_, Family::Array(element)) => match Self::of(element, unit) {
                kind if kind.is_binary() => Self::Array(kind.into(), element.oid()),
                _ => Self::Array(Self::Other.into(), Type::TEXT.oid()),
            },
            _ => Self::Other,
        }
    }

    /// The type that it is sent as, unless that is the column's own.
    pub fn text_type(&self) -> Option<Type> {
        match self {
            Self::Other => Some(Type::TEXT),
            Self::Array(element, _) => element.text_type().map(|_| Type::TEXT_ARRAY),
            _ => None,
        }
    }

    pub fn is_binary(&self) -> bool {
        self.text_type().is_none()
    }

    /// Appends one valid JSON value, behind its length.
    #[inline]
    pub fn encode(&self, json: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
        let start = out.len();
        out.extend_from_slice(&[0xff; 4]);
        if json != "null" {
            self.encode_body(json, out)?;
            let len = i32::try_from(out.len() - start - 4).map_err(|_| "it is too large")?;
            out[start..][..4].copy_from_slice(&len.to_be_bytes());
        }
        Ok(())
    }

    #[inline]
    fn encode_body(&self, json: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
        let text = || text_of(json);
        match self {
            Self::Boolean => out.push(match &*text()? {
                "true" | "1" => 1,
                "false" | "0" => 0,
                _ => return Err("it is neither true nor false"),
            }),
            Self::Integer(bytes) => {
                let (number, unused) = (scalar::integer(&text()?)?, 64 - 8 * bytes);
                if number << unused >> unused != number {
                    return Err(OUT_OF_RANGE);
                }
                out.extend_from_slice(&(number << unused).to_be_bytes());
                out.truncate(out.len() - unused / 8);
            }
            Self::Real => out.extend_from_slice(&float::<f32>(&text()?)?.to_be_bytes()),
            Self::Double => out.extend_from_slice(&float::<f64>(&text()?)?.to_be_bytes()),
            Self::Numeric => numeric::encode(&text()?, out)?,
            Self::Text | Self::Other => out.extend_from_slice(text()?.as_bytes()),
            Self::Json => out.extend_from_slice(json.as_bytes()),
            Self::Jsonb => {
                const VERSION: u8 = 1;
                out.push(VERSION);
                out.extend_from_slice(json.as_bytes());
            }
            Self::Uuid => out.extend_from_slice(
                uuid::Uuid::try_parse(&text()?).map_err(|_| "it is no UUID")?.as_bytes(),
            ),
            Self::Bytes => scalar::append_bytes(json, out)?,
            Self::Date | Self::Time if !json.starts_with('"') => return Err("it is not text"),
            Self::Date => out.extend_from_slice(&time::date(&text()?)?.to_be_bytes()),
            Self::Time => {
                out.extend_from_slice(&time::micros(scalar::time_of_day(&text()?)?).to_be_bytes())
            }
            Self::Timestamp(unit) => {
                let micros = if json.starts_with('"') {
                    time::timestamp(&text()?)
                } else {
                    time::epoch(json, *unit)
                };
                out.extend_from_slice(&micros?.to_be_bytes());
            }
            Self::Array(element, type_id) => array::encode(json, element, *type_id, out)?,
        }
        Ok(())
    }
}

#[inline]
fn text_of(json: &str) -> Result<Cow<'_, str>, Misfit> {
    match scalar::text_of(json)? {
        Cow::Owned(text) if text.contains('\0') => Err("it holds a NUL character"),
        text => Ok(text),
    }
}
