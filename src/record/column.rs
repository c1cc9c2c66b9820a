//! Typed columns, which a schema describes and a Parquet file holds.

use crate::config::{Setting, Value};

/// What a [`Column`] holds. Each may also be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// `true` or `false`.
    Boolean,
    /// A whole number of 32 bits.
    Int32,
    /// A whole number of 64 bits.
    Int64,
    /// The same, from zero up.
    Uint64,
    /// A floating-point number of 32 bits.
    Float,
    /// One of 64 bits.
    Double,
    /// An exact number.
    Decimal {
        /// Its digits in all, up to 38.
        precision: u8,
        /// Those of them after the point.
        scale: u8,
    },
    /// Text.
    String,
    /// Bytes, which JSON holds in base64.
    Bytes,
    /// Any value, as its JSON.
    Json,
    /// A day.
    Date,
    /// A time of day, in microseconds.
    Time,
    /// An instant, in microseconds.
    Timestamp,
    /// An instant, in nanoseconds.
    TimestampNanos,
    /// A date and a time in no zone, in microseconds.
    LocalTimestamp,
}

/// A field of the value, and its type in a Parquet file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// The name of both.
    pub name: String,
    /// The type.
    pub kind: ColumnType,
}

impl ColumnType {
    pub(crate) const NAMES: [(&str, Self); 14] = [
        ("boolean", Self::Boolean),
        ("int32", Self::Int32),
        ("int64", Self::Int64),
        ("uint64", Self::Uint64),
        ("float", Self::Float),
        ("double", Self::Double),
        ("string", Self::String),
        ("bytes", Self::Bytes),
        ("json", Self::Json),
        ("date", Self::Date),
        ("time", Self::Time),
        ("timestamp", Self::Timestamp),
        ("timestamp_ns", Self::TimestampNanos),
        ("local_timestamp", Self::LocalTimestamp),
    ];

    pub(crate) fn decimal(precision: u64, scale: u64) -> Option<Self> {
        let fits = (1..=38).contains(&precision) && scale <= precision;
        fits.then_some(Self::Decimal { precision: precision as u8, scale: scale as u8 })
    }
}

impl Setting for ColumnType {
    fn read(value: &Value<'_>) -> Option<Self> {
        if !value.text()?.trim().to_lowercase().starts_with("decimal") {
            return value.choice(&Self::NAMES);
        }
        value.parse("a decimal with up to 38 digits, and its scale", "\"decimal(10, 2)\"", |text| {
            let (precision, scale) = text.split_once('(')?.1.strip_suffix(')')?.split_once(',')?;
            Self::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        })
    }
}
