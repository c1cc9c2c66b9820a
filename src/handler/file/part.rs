//! One file being written.

use std::io::{self, Write};

use super::Compression;
use super::manifests::Staged;
use crate::record::Offset;

/// The disk is told to start on each this many bytes, so that sealing has little left to sync.
const WRITEBACK_BYTES: usize = 4 << 20;

pub(super) struct Part {
    pub staged: Staged,
    pub period: i64,
    pub first_offset: Offset,
    /// Whole lines that are not yet in the file.
    pub pending: Vec<u8>,
    pub file_len: usize,
    written_back: usize,
}

impl Part {
    pub fn new(staged: Staged, period: i64, first_offset: Offset) -> Self {
        Self { staged, period, first_offset, pending: Vec::new(), file_len: 0, written_back: 0 }
    }

    /// Each write is a whole gzip member or zstd frame, so no encoder is kept for each file.
    pub fn write_pending(&mut self, compression: Compression) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let compressed = match compression {
            Compression::None => None,
            Compression::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(&self.pending)?;
                Some(encoder.finish()?)
            }
            Compression::Zstd => {
                Some(zstd::bulk::compress(&self.pending, zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
        };
        let bytes = compressed.as_deref().unwrap_or(&self.pending);
        self.staged.file.write_all(bytes)?;
        self.file_len += bytes.len();
        self.pending.clear();
        if self.file_len - self.written_back >= WRITEBACK_BYTES {
            self.written_back = self.file_len;
            // On Linux this starts writing, and drops the pages that are written. It is a hint.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.staged.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        Ok(())
    }
}
