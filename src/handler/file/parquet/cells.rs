//! A column's values in a plain form, in which they wait for their row group: for each row a zero
//! for null, or a one and the value's bytes.

use bytes::{Buf, Bytes};
use jiff::SignedDuration;
use jiff::civil::Date;
use parquet::basic::{LogicalType, TimeUnit, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result as Written;

use crate::record::scalar::{self, Misfit, NO_TIMESTAMP, OUT_OF_RANGE, float};
use crate::record::{ColumnType, append_compact};

const EPOCH: Date = jiff::civil::date(1970, 1, 1);
pub(super) const WIDE_DECIMAL_BYTES: usize = 16;
const MOST_DIGITS_IN_INT64: u8 = 18;

pub(super) fn types_of(kind: ColumnType) -> (Physical, Option<LogicalType>) {
    let logical = |physical, logical| (physical, Some(logical));
    match kind {
        ColumnType::Boolean => (Physical::BOOLEAN, None),
        ColumnType::Int32 => (Physical::INT32, None),
        ColumnType::Int64 => (Physical::INT64, None),
        ColumnType::Uint64 => logical(Physical::INT64, LogicalType::integer(64, false)),
        ColumnType::Float => (Physical::FLOAT, None),
        ColumnType::Double => (Physical::DOUBLE, None),
        ColumnType::Decimal { precision, scale } => {
            let physical = if precision <= MOST_DIGITS_IN_INT64 {
                Physical::INT64
            } else {
                Physical::FIXED_LEN_BYTE_ARRAY
            };
            logical(physical, LogicalType::decimal(scale.into(), precision.into()))
        }
        ColumnType::String => logical(Physical::BYTE_ARRAY, LogicalType::String),
        ColumnType::Bytes => (Physical::BYTE_ARRAY, None),
        ColumnType::Json => logical(Physical::BYTE_ARRAY, LogicalType::Json),
        ColumnType::Date => logical(Physical::INT32, LogicalType::Date),
        ColumnType::Time => logical(Physical::INT64, LogicalType::time(false, TimeUnit::MICROS)),
        ColumnType::Timestamp => {
            logical(Physical::INT64, LogicalType::timestamp(true, TimeUnit::MICROS))
        }
        ColumnType::TimestampNanos => {
            logical(Physical::INT64, LogicalType::timestamp(true, TimeUnit::NANOS))
        }
        ColumnType::LocalTimestamp => {
            logical(Physical::INT64, LogicalType::timestamp(false, TimeUnit::MICROS))
        }
    }
}

/// Rounded down, since rounding up could reach the next day.
fn micros(time: SignedDuration) -> [u8; 8] {
    (time.as_secs() * 1_000_000 + i64::from(time.subsec_nanos()).div_euclid(1000)).to_le_bytes()
}

fn exact(text: &str, scale: u8, why_not: Misfit) -> Result<i128, Misfit> {
    let (number, is_exact) = scalar::scaled(text, scale.into())?;
    is_exact.then_some(number).ok_or(why_not)
}

fn append_sized<T>(out: &mut Vec<u8>, append: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let result = append(out);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
    result
}

/// After an error, `out` may hold a part of it.
#[inline]
pub(super) fn append(kind: ColumnType, json: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
    out.push((json != "null").into());
    let text = match kind {
        _ if json == "null" => return Ok(()),
        ColumnType::Json => {
            append_sized(out, |out| append_compact(json.as_bytes(), out));
            return Ok(());
        }
        _ if json.starts_with(['{', '[']) => {
            return Err("it is an object or a list, which needs the type `json`");
        }
        _ => &*scalar::text_of(json)?,
    };
    // A number could count anything, and one of eight digits would pass for a date.
    let time = || {
        json.starts_with('"')
            .then_some(text)
            .ok_or("it is no text; `select` a timestamp for a number, as docs/expressions.md shows")
    };
    let since_epoch = || scalar::time_since(EPOCH, time()?).ok_or(NO_TIMESTAMP);
    let mut put = |bytes: &[u8]| out.extend_from_slice(bytes);
    match kind {
        ColumnType::Boolean => {
            put(&[json.parse::<bool>().map_err(|_| "it is neither true nor false")?.into()])
        }
        ColumnType::Int32 => {
            put(&i32::try_from(scalar::integer(text)?).map_err(|_| OUT_OF_RANGE)?.to_le_bytes())
        }
        ColumnType::Int64 => put(&scalar::integer(text)?.to_le_bytes()),
        ColumnType::Uint64 => put(&u64::try_from(exact(text, 0, "it is no whole number")?)
            .map_err(|_| OUT_OF_RANGE)?
            .to_le_bytes()),
        ColumnType::Float => put(&float::<f32>(text)?.to_le_bytes()),
        ColumnType::Double => put(&float::<f64>(text)?.to_le_bytes()),
        ColumnType::Decimal { precision, scale } => {
            match exact(text, scale, "it has more digits after the point than the decimal's scale")?
            {
                number if number.unsigned_abs() >= 10u128.saturating_pow(precision.into()) => {
                    return Err(OUT_OF_RANGE);
                }
                number if precision <= MOST_DIGITS_IN_INT64 => put(&(number as i64).to_le_bytes()),
                number => put(&number.to_be_bytes()),
            }
        }
        ColumnType::Date => put(&scalar::days_since(EPOCH, time()?)?.to_le_bytes()),
        ColumnType::Time => put(&micros(scalar::time_of_day(time()?)?)),
        ColumnType::Timestamp | ColumnType::LocalTimestamp => put(&micros(since_epoch()?)),
        ColumnType::TimestampNanos => {
            put(&i64::try_from(since_epoch()?.as_nanos()).map_err(|_| OUT_OF_RANGE)?.to_le_bytes())
        }
        ColumnType::String | ColumnType::Json => {
            append_sized(out, |out| out.extend_from_slice(text.as_bytes()))
        }
        ColumnType::Bytes => append_sized(out, |out| scalar::append_bytes(json, out))?,
    }
    Ok(())
}

fn write_as<T: DataType>(
    writer: &mut ColumnWriterImpl<'_, T>,
    mut cells: Bytes,
    take: impl Fn(&mut Bytes) -> T::T,
) -> Written<()> {
    let (mut values, mut levels) = (Vec::new(), Vec::new());
    while let Ok(level) = cells.try_get_u8() {
        levels.push(level.into());
        values.extend((level == 1).then(|| take(&mut cells)));
    }
    writer.write_batch(&values, Some(&levels), None).map(drop)
}

pub(super) fn write(writer: &mut ColumnWriter<'_>, cells: Bytes) -> Written<()> {
    let sized = |cells: &mut Bytes| {
        let len = cells.get_u32_le();
        cells.split_to(len as usize).into()
    };
    match writer {
        ColumnWriter::BoolColumnWriter(it) => write_as(it, cells, |cells| cells.get_u8() == 1),
        ColumnWriter::Int32ColumnWriter(it) => write_as(it, cells, Bytes::get_i32_le),
        ColumnWriter::Int64ColumnWriter(it) => write_as(it, cells, Bytes::get_i64_le),
        ColumnWriter::FloatColumnWriter(it) => write_as(it, cells, Bytes::get_f32_le),
        ColumnWriter::DoubleColumnWriter(it) => write_as(it, cells, Bytes::get_f64_le),
        ColumnWriter::ByteArrayColumnWriter(it) => write_as(it, cells, sized),
        ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
            write_as(it, cells, |cells| ByteArray::from(cells.split_to(WIDE_DECIMAL_BYTES)).into())
        }
        ColumnWriter::Int96ColumnWriter(_) => unreachable!("no column has that type"),
    }
}
