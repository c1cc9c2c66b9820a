//! One file being written.

use std::fs::File;
use std::io::{self, Write};

use super::Compression;
use super::store::Staged;
use crate::record::{Offset, Origin};

/// What direct writes must be aligned to, in memory and in the file.
const BLOCK_BYTES: usize = 4096;
/// A write of this size goes straight to the disk, which spares the kernel most of its work.
/// A smaller one would wait for the disk too often.
const DIRECT_BYTES: usize = 128 * 1024;

pub(super) struct Part {
    pub staged: Staged,
    pub period: i64,
    /// Where its records first were, if they are redriven.
    pub origin: Option<Origin>,
    pub first_offset: Offset,
    /// Some `padding`, and then the lines that are not yet in the file.
    pub buffer: Vec<u8>,
    padding: usize,
    pub file_len: usize,
    is_direct: bool,
    /// In place of lines.
    #[cfg(feature = "parquet")]
    pub rows: Option<super::parquet::Rows>,
}

impl Part {
    pub fn new(staged: Staged, period: i64, origin: Option<Origin>, first_offset: Offset) -> Self {
        Self {
            staged,
            period,
            origin,
            first_offset,
            buffer: Vec::new(),
            padding: 0,
            file_len: 0,
            is_direct: false,
            #[cfg(feature = "parquet")]
            rows: None,
        }
    }

    #[inline]
    pub fn takes(&self, period: i64, origin: Option<&Origin>) -> bool {
        self.period == period && self.origin.as_ref() == origin
    }

    /// The bytes of lines that are not yet in the file.
    #[inline]
    pub fn pending(&self) -> usize {
        self.buffer.len() - self.padding
    }

    /// Moves the lines to the start of a block in memory, with room for this many bytes.
    pub fn make_room(&mut self, bytes: usize) {
        let mut buffer: Vec<u8> = Vec::with_capacity(bytes + BLOCK_BYTES);
        let padding = buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        buffer.resize(padding, 0);
        buffer.extend_from_slice(&self.buffer[self.padding..]);
        (self.buffer, self.padding) = (buffer, padding);
    }

    pub fn release_room(&mut self) {
        (self.buffer, self.padding) = (self.buffer[self.padding..].to_vec(), 0);
    }

    /// Like [`Self::write_all`], but plain lines that do not fill a block stay pending.
    pub fn write_most(&mut self, compression: Compression) -> io::Result<()> {
        let rest = if compression == Compression::None { self.pending() % BLOCK_BYTES } else { 0 };
        self.write(self.pending() - rest, compression)
    }

    pub fn write_all(&mut self, compression: Compression) -> io::Result<()> {
        self.write(self.pending(), compression)
    }

    /// Writes all that is left. After it, `file_len` is zero only if there was no record.
    pub fn finish(&mut self, compression: Compression) -> io::Result<()> {
        #[cfg(feature = "parquet")]
        if let Some(rows) = &mut self.rows {
            self.file_len = rows.finish(&self.staged.file)?;
        }
        self.write_all(compression)
    }

    /// Each write is a whole gzip member or zstd frame, so no encoder is kept for each file.
    fn write(&mut self, len: usize, compression: Compression) -> io::Result<()> {
        let lines = &self.buffer[self.padding..][..len];
        let compressed = match compression {
            _ if lines.is_empty() => return Ok(()),
            Compression::None => None,
            Compression::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(lines)?;
                Some(encoder.finish()?)
            }
            Compression::Zstd => {
                Some(zstd::bulk::compress(lines, zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
        };
        let bytes = compressed.as_deref().unwrap_or(lines);
        let is_aligned =
            (bytes.as_ptr().addr() | bytes.len() | self.file_len).is_multiple_of(BLOCK_BYTES);
        let wants_direct = is_aligned && bytes.len() >= DIRECT_BYTES && !self.staged.is_read_back;
        if wants_direct != self.is_direct && set_direct(&self.staged.file, wants_direct) {
            self.is_direct = wants_direct;
        }
        self.staged.file.write_all(bytes)?;
        self.file_len += bytes.len();
        self.buffer.drain(self.padding..self.padding + len);
        Ok(())
    }
}

/// Returns whether the file system agrees.
#[cfg(target_os = "linux")]
fn set_direct(file: &File, is_direct: bool) -> bool {
    use rustix::fs::{OFlags, fcntl_setfl};
    fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() }).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_: &File, _: bool) -> bool {
    false
}
