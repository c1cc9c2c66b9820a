//! Files of lines, plain or compressed.

use std::io::{self, Write};
use std::sync::Arc;

use super::body::{Body, Form};
use super::manifests::Manifests;
use super::store::Staged;
use super::{Compression, FileOutput};
use crate::model::Stream;
use crate::record::{BadValue, Encoding, LineEncoder, Record};

/// Plain lines gather up to this size during a call, which the processor's cache holds.
const PLAIN_BYTES: usize = 96 << 10;
/// Each write is a whole gzip member or zstd frame, so that no encoder is kept for each file.
const FRAME_BYTES: usize = 1 << 20;
const WRITE_BACK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct LineForm {
    encoding: Encoding,
    compression: Compression,
    max_bytes: usize,
}

impl LineForm {
    pub fn of(&FileOutput { encoding, compression, max_bytes, .. }: &FileOutput) -> Self {
        Self { encoding, compression, max_bytes }
    }
}

impl Form for LineForm {
    fn start(self: Arc<Self>, stream: &Stream, folder: &Manifests) -> io::Result<Box<dyn Body>> {
        Ok(Box::new(Lines {
            form: *self,
            encoder: LineEncoder::new(self.encoding, stream.format),
            staged: folder.stage()?,
            pending: Vec::new(),
            file_len: 0,
        }))
    }

    fn preview(&self, stream: &Stream, records: &[Record]) -> Result<String, BadValue> {
        LineEncoder::new(self.encoding, stream.format).preview(records)
    }
}

struct Lines {
    form: LineForm,
    encoder: LineEncoder,
    staged: Staged,
    /// Not yet in the file.
    pending: Vec<u8>,
    file_len: usize,
}

impl Body for Lines {
    fn append(&mut self, record: &Record) -> io::Result<Result<usize, BadValue>> {
        if let Err(bad) = self.encoder.append(record, &mut self.pending) {
            return Ok(Err(bad));
        }
        let enough = if self.is_plain() { PLAIN_BYTES } else { FRAME_BYTES };
        if self.pending.len() >= enough.min(self.form.max_bytes.saturating_sub(self.file_len)) {
            self.write()?;
        }
        Ok(Ok(self.file_len))
    }

    fn memory(&self) -> usize {
        self.pending.len()
    }

    /// A trickle is kept, so that it still compresses well.
    fn rest(&mut self, is_short: bool) -> io::Result<()> {
        if is_short || self.is_plain() {
            self.write()?;
        }
        self.pending.shrink_to_fit();
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<Option<Staged>> {
        self.write()?;
        Ok((self.file_len > 0).then_some(self.staged))
    }
}

impl Lines {
    fn is_plain(&self) -> bool {
        self.form.compression == Compression::None
    }

    fn write(&mut self) -> io::Result<()> {
        let lines = &self.pending;
        let compressed = match self.form.compression {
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
        let (bytes, before) = (compressed.as_ref().unwrap_or(lines), self.file_len);
        self.staged.file.write_all(bytes)?;
        self.file_len += bytes.len();
        self.pending.clear();
        if before / WRITE_BACK_BYTES < self.file_len / WRITE_BACK_BYTES {
            self.staged.start_writing_back();
        }
        Ok(())
    }
}
