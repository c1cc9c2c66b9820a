//! Parquet files. Rows wait for their group in a spool on disk, so that memory does not grow with
//! the partitions.

mod cells;

use std::fs::File;
use std::io::{self, IoSlice, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, LazyLock};

use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;
use parquet::basic::{Compression, Repetition, ZstdLevel};
use parquet::errors::Result as Written;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::store::Staged;
use crate::record::{BadValue, Column, ColumnType, Record, split_object};

/// Before encoding. Readers take a group at a time, and like them large.
pub(super) const GROUP_BYTES: usize = 16 << 20;
/// Past this a column is taken to have no repeats worth a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;
const PAGE_BYTES: usize = 128 << 10;

/// Encoding a group takes memory and a core, so only so many threads do it at once.
static TURNS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| {
    crossbeam_channel::bounded(std::thread::available_parallelism().map_or(1, usize::from).min(4))
});

struct Turn;

impl Turn {
    fn take() -> Self {
        _ = TURNS.0.send(());
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        _ = TURNS.1.recv();
    }
}

/// The columns of all of a job's files.
pub(super) struct Table {
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
    /// Columns from a schema stand for all fields, so one that they lack must not vanish.
    is_whole: bool,
    schema: Arc<Type>,
    properties: Arc<WriterProperties>,
}

impl Table {
    pub fn new(columns: Vec<Column>, is_whole: bool) -> Written<Self> {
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
            is_whole,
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
    pub fn preview(&self, record: &Record) -> Result<String, BadValue> {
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

/// The rows of one file.
pub(super) struct Rows {
    table: Arc<Table>,
    /// For each column, the cells that are in memory.
    buffers: Vec<Vec<u8>>,
    pub buffered: usize,
    spool: Staged,
    pub spooled: usize,
    /// For each column, where its pieces start in the spool, and their lengths.
    pieces: Vec<Vec<(u32, u32)>>,
    writer: Option<SerializedFileWriter<File>>,
}

impl Rows {
    pub fn new(table: &Arc<Table>, spool: Staged) -> Self {
        let count = table.columns.len();
        let (buffers, pieces) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        Self { table: table.clone(), buffers, buffered: 0, spool, spooled: 0, pieces, writer: None }
    }

    #[inline]
    pub fn append(&mut self, record: &Record) -> Result<(), BadValue> {
        if self.buffered == 0 {
            // Calls are of a size, and a buffer that grows is copied.
            for (buffer, pieces) in self.buffers.iter_mut().zip(&self.pieces) {
                buffer.reserve(pieces.last().map_or(0, |(_, len)| *len as usize * 9 / 8));
            }
        }
        self.table.append(record, &mut self.buffers).map(|grown| self.buffered += grown)
    }

    pub fn memory(&self) -> usize {
        self.buffers.iter().map(Vec::capacity).sum()
    }

    /// Moves what is in memory to the spool.
    pub fn spill(&mut self) -> io::Result<()> {
        for (buffer, pieces) in self.buffers.iter().zip(&mut self.pieces) {
            pieces.push((self.spooled as u32, buffer.len() as u32));
            self.spooled += buffer.len();
        }
        let mut slices = Vec::from_iter(self.buffers.iter().map(|it| IoSlice::new(it)));
        let mut rest = &mut slices[..];
        while self.buffered > 0 {
            let written = self.spool.file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
            self.buffered -= written;
        }
        self.buffers.fill(Vec::new());
        Ok(())
    }

    fn encode_group(&mut self, file: &File) -> io::Result<()> {
        let Table { schema, properties, .. } = &*self.table;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(SerializedFileWriter::new(
                file.try_clone()?,
                schema.clone(),
                properties.clone(),
            )?),
        };
        let mut group = writer.next_row_group()?;
        for (buffer, pieces) in self.buffers.iter_mut().zip(&mut self.pieces) {
            let mut column = group.next_column()?.ok_or(io::ErrorKind::InvalidData)?;
            for (start, len) in pieces.drain(..) {
                let mut piece = vec![0; len as usize];
                self.spool.file.read_exact_at(&mut piece, start.into())?;
                cells::write(column.untyped(), piece.into())?;
            }
            cells::write(column.untyped(), std::mem::take(buffer).into())?;
            column.close()?;
        }
        group.close()?;
        (self.buffered, self.spooled) = (0, 0);
        self.spool.file.rewind()
    }

    /// Writes all rows so far as one group. Returns the file's length.
    pub fn write_group(&mut self, file: &File) -> io::Result<usize> {
        if self.buffered + self.spooled > 0 {
            let _turn = Turn::take();
            self.encode_group(file)?;
        }
        Ok(self.writer.as_ref().map_or(0, SerializedFileWriter::bytes_written))
    }

    /// Completes the file, unless it has no row. Returns its length.
    pub fn finish(&mut self, file: &File) -> io::Result<usize> {
        let len = self.write_group(file)?;
        self.writer.take().map_or(Ok(()), |writer| writer.into_inner()?.flush()).map(|()| len)
    }
}
