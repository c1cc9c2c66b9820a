//! The rows of one file. They wait for their group in a spool on disk, so that memory does not grow
//! with the partitions.

use std::fs::File;
use std::io::{self, IoSlice, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, LazyLock};

use crossbeam_channel::{Receiver, Sender};
use parquet::file::writer::SerializedFileWriter;

use super::{Table, cells};
use crate::handler::file::body::Body;
use crate::handler::file::store::Staged;
use crate::record::{BadValue, Record};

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

pub(super) struct Rows {
    table: Arc<Table>,
    staged: Staged,
    /// For each column, the cells that are in memory.
    buffers: Vec<Vec<u8>>,
    buffered: usize,
    spool: Staged,
    spooled: usize,
    /// For each column, where its pieces start in the spool, and their lengths.
    pieces: Vec<Vec<(u32, u32)>>,
    writer: Option<SerializedFileWriter<File>>,
}

impl Rows {
    pub fn new(table: Arc<Table>, staged: Staged, spool: Staged) -> Self {
        let count = table.columns.len();
        let (buffers, pieces) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        Self { table, staged, buffers, buffered: 0, spool, spooled: 0, pieces, writer: None }
    }

    /// Moves what is in memory to the spool.
    fn spill(&mut self) -> io::Result<()> {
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

    /// Writes all rows so far as one group.
    fn write_group(&mut self) -> io::Result<()> {
        let _turn = Turn::take();
        let Table { schema, properties, .. } = &*self.table;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(SerializedFileWriter::new(
                self.staged.file.try_clone()?,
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
}

impl Body for Rows {
    fn append(&mut self, record: &Record) -> io::Result<Result<usize, BadValue>> {
        if self.buffered == 0 {
            // Calls are of a size, and a buffer that grows is copied.
            for (buffer, pieces) in self.buffers.iter_mut().zip(&self.pieces) {
                buffer.reserve(pieces.last().map_or(0, |(_, len)| *len as usize * 9 / 8));
            }
        }
        match self.table.append(record, &mut self.buffers) {
            Ok(grown) => self.buffered += grown,
            Err(bad) => return Ok(Err(bad)),
        }
        if self.buffered + self.spooled >= self.table.group_bytes {
            self.write_group()?;
        }
        Ok(Ok(self.writer.as_ref().map_or(0, SerializedFileWriter::bytes_written)))
    }

    fn memory(&self) -> usize {
        self.buffers.iter().map(Vec::capacity).sum()
    }

    fn rest(&mut self, is_short: bool) -> io::Result<()> {
        if is_short { self.spill() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> io::Result<Option<Staged>> {
        if self.buffered + self.spooled > 0 {
            self.write_group()?;
        }
        let Some(writer) = self.writer else { return Ok(None) };
        writer.into_inner()?.flush()?;
        Ok(Some(self.staged))
    }
}
