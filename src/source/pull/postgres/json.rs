//! PostgreSQL's binary values as JSON. The server's own `to_json` takes several times as long, so
//! it is left only the rarer types.

use jiff::SignedDuration;
use jiff::fmt::temporal::DateTimePrinter;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};

use crate::handler::postgres::MICROS_SINCE_1970;
use crate::record::append_string;

/// A value's bytes, whatever its type.
pub(super) struct Cell<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(
        _: &Type,
        bytes: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn of(row: &'a Row, index: usize) -> Option<&'a [u8]> {
        row.get::<_, Option<Self>>(index).map(|cell| cell.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Bool,
    Integer,
    Numeric,
    Text,
    Uuid,
    Time {
        is_utc: bool,
    },
    /// The server sends its JSON.
    Other,
}

impl Form {
    pub fn of(type_id: u32) -> Self {
        match Type::from_oid(type_id) {
            Some(Type::BOOL) => Self::Bool,
            Some(Type::INT2 | Type::INT4 | Type::INT8) => Self::Integer,
            Some(Type::NUMERIC) => Self::Numeric,
            Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR) => Self::Text,
            Some(Type::UUID) => Self::Uuid,
            Some(Type::TIMESTAMPTZ) => Self::Time { is_utc: true },
            Some(Type::TIMESTAMP) => Self::Time { is_utc: false },
            _ => Self::Other,
        }
    }

    pub fn select(self, column: &str) -> String {
        if self == Self::Other { format!("to_json({column})::text") } else { column.to_owned() }
    }

    /// `None` if the bytes are not of this form.
    #[inline]
    pub fn append(self, cell: Option<&[u8]>, out: &mut Vec<u8>) -> Option<()> {
        let Some(bytes) = cell else { return Self::Other.append(Some(b"null"), out) };
        match self {
            Self::Bool => out.extend_from_slice(if bytes == [0] { b"false" } else { b"true" }),
            Self::Integer => {
                out.extend_from_slice(itoa::Buffer::new().format(integer(bytes)?).as_bytes())
            }
            Self::Numeric => numeric(bytes, out)?,
            Self::Text => append_string(bytes, out).then_some(())?,
            Self::Uuid => {
                let uuid = uuid::Uuid::from_slice(bytes).ok()?.hyphenated();
                append_string(uuid.encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes(), out);
            }
            Self::Time { is_utc } => {
                out.push(b'"');
                time(integer(bytes)?, is_utc, out)?;
                out.push(b'"');
            }
            Self::Other => out.extend_from_slice(bytes),
        }
        Some(())
    }
}

#[inline]
fn integer(bytes: &[u8]) -> Option<i64> {
    let (first, rest) = bytes.split_first()?;
    Some(rest.iter().fold(i64::from(*first as i8), |number, byte| number << 8 | i64::from(*byte)))
}

/// PostgreSQL counts microseconds from the year 2000. Years past 9999 count as endless.
fn time(micros: i64, is_utc: bool, out: &mut Vec<u8>) -> Option<()> {
    let since_1970 = SignedDuration::from_micros(micros.saturating_add(MICROS_SINCE_1970));
    match jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since_1970) {
        Ok(time) => {
            DateTimePrinter::new().print_datetime(&time, &mut *out).ok()?;
            out.extend(is_utc.then_some(b'Z'));
        }
        Err(_) => out.extend_from_slice(if micros < 0 { b"-infinity" } else { b"infinity" }),
    }
    Some(())
}

/// The count of digits, the weight of the first, the sign and the scale; then digits to base 10,000.
fn numeric(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let words = bytes.as_chunks::<2>().0;
    let word = |index: usize| words.get(index).copied().map(u16::from_be_bytes);
    let (weight, scale) = (isize::from(word(1)? as i16), usize::from(word(3)?));
    match word(2)? {
        0 => {}
        0x4000 => out.push(b'-'),
        0xd000 => return Form::Text.append(Some(b"Infinity"), out),
        0xf000 => return Form::Text.append(Some(b"-Infinity"), out),
        _ => return Form::Text.append(Some(b"NaN"), out),
    }
    let group = |power: isize| {
        usize::try_from(weight - power).ok().and_then(|it| word(4 + it)).unwrap_or(0)
    };
    let digits = |power| [1000, 100, 10, 1].map(|unit| b'0' + (group(power) / unit % 10) as u8);
    out.extend_from_slice(itoa::Buffer::new().format(group(weight.max(0))).as_bytes());
    out.extend((0..weight).rev().flat_map(digits));
    out.extend((scale > 0).then_some(b'.'));
    out.extend((1..).flat_map(|place| digits(-place)).take(scale));
    Some(())
}
