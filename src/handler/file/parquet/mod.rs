//! Parquet files: their columns, and how a record becomes a row.

mod cells;
mod rows;

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parquet::basic::{Compression, Repetition, ZstdLevel};
use parquet::errors::Result as Written;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::Type;

use super::FileOutput;
use super::body::{Body, Form};
use super::manifests::Manifests;
use crate::model::Stream;
use crate::record::{BadValue, Column, ColumnType, Record, split_object};

/// Before encoding. Readers take a group at a time, and like them large.
const GROUP_BYTES: usize = 16 << 20;
/// Past this a column is taken to have no repeats worth a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;
const PAGE_BYTES: usize = 128 << 10;

/// The columns of all of a job's files.
pub(super) struct Table {
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// Columns from a schema stand for all fields, so one that they lack must not vanish.
    is_whole: bool,
    group_bytes: usize,
    schema: Arc<Type>,
    properties: Arc<WriterProperties>,
}

impl Table {
    pub fn new(columns: Vec<Column>, output: &FileOutput) -> Written<Self> {
        let field = |Column { name, kind }: &Column| {
            let (physical, logical) = cells::types_of(*kind);
            let mut field = Type::primitive_type_builder(name, physical)
                .with_repetition(Repetition::OPTIONAL)
                .with_logical_type(logical);
            if let ColumnType::Decimal { precision, scale } = *kind {
                field = field.with_precision(precision.into()).with_scale(scale.into());
            }
            if physical == parquet::basic::Type::FIXED_LEN_BYTE_ARRAY {
                field = field.with_length(cells::WIDE_DECIMAL_BYTES as i32);
            }
            field.build().map(Arc::new)
        };
        let schema = Type::group_type_builder("record")
            .with_fields(columns.iter().map(field).collect::<Written<_>>()?);
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let by_name =
            columns.iter().enumerate().map(|(index, it)| (it.name.clone(), index)).collect();
        Ok(Self {
            schema: schema.build()?.into(),
            properties: properties.build().into(),
            columns,
            by_name,
            is_whole: output.needs_columns(),
            group_bytes: GROUP_BYTES.min(output.max_bytes),
        })
    }

    /// Appends a cell to each column's buffer, or nothing. Returns by how much they have grown.
    #[inline]
    fn append(&self, record: &Record, buffers: &mut [Vec<u8>]) -> Result<usize, BadValue> {
        let null = || {
            BadValue::new(
                "the value is null, which is no row; `filter = \"value != null\"` leaves those out",
            )
        };
        let mut fields = Vec::with_capacity(self.columns.len());
        split_object(record.value().ok_or_else(null)?, &mut fields)?;
        // Each column's JSON, and its buffer's length before.
        let (mut row, mut likely) =
            (Vec::from_iter(buffers.iter().map(|it| ("null", it.len()))), 0);
        for (name, json) in &fields {
            let is_next = self.columns.get(likely).is_some_and(|it| it.name == *name);
            match is_next.then_some(likely).or_else(|| self.by_name.get(&**name).copied()) {
                Some(index) => (row[index].0, likely) = (json, index + 1),
                None if self.is_whole => {
                    let name = name.escape_debug();
                    return Err(BadValue::new(format_args!(
                        "the field `{name}` is not in the `schema` file; update that, or list the `columns` to keep"
                    )));
                }
                None => {}
            }
        }
        let mut grown = 0;
        for (index, (Column { name, kind }, (json, before))) in
            self.columns.iter().zip(&row).enumerate()
        {
            if let Err(why) = cells::append(*kind, json, &mut buffers[index]) {
                buffers
                    .iter_mut()
                    .zip(&row)
                    .for_each(|(buffer, (_, before))| buffer.truncate(*before));
                return Err(BadValue::new(format_args!(
                    "the field `{name}` does not fit its column's type: {why}"
                )));
            }
            grown += buffers[index].len() - before;
        }
        Ok(grown)
    }

    /// The record's row, as a line of JSON.
    fn preview_row(&self, record: &Record) -> Result<String, BadValue> {
        self.append(record, &mut vec![Vec::new(); self.columns.len()])?;
        let mut fields = Vec::new();
        split_object(record.value().unwrap_or_default(), &mut fields)?;
        let cell = |Column { name, .. }: &Column| {
            let json = fields.iter().rfind(|it| it.0 == **name).map_or("null", |it| it.1);
            format!("{}:{json}", serde_json::json!(name))
        };
        Ok(format!("{{{}}}\n", Vec::from_iter(self.columns.iter().map(cell)).join(",")))
    }
}

impl Form for Table {
    fn start(self: Arc<Self>, _: &Stream, folder: &Manifests) -> io::Result<Box<dyn Body>> {
        Ok(Box::new(rows::Rows::new(self, folder.stage()?, folder.stage()?)))
    }

    fn preview(&self, _: &Stream, records: &[Record]) -> Result<String, BadValue> {
        records.iter().map(|record| self.preview_row(record)).collect()
    }
}
