//! Sorts one stream's records into files, and decides when to seal them.

use std::time::Instant;

use super::manifests::{CommitError, Manifests};
use super::part::Part;
use super::{Archive, Compression};
use crate::config::LONGEST;
use crate::handler::sequential::Writer;
use crate::model::{Ack, Acks, Problem, Stream};
use crate::record::{BadValue, LineEncoder, Offset, Record};

/// Lines gather up to this size during a call. Large writes cost the kernel less for each byte.
const WRITE_BYTES: usize = 1 << 20;
/// Between calls a stream keeps at most this much, so that a trickle still compresses well.
const KEPT_BYTES: usize = 32 * 1024;
/// The most files open for one stream. Only records whose times are far apart need several.
const MAX_PARTS: usize = 128;

/// A stream's files are sealed together, so that one offset says what they hold.
pub(super) struct Roller {
    archive: Archive,
    stream: Stream,
    acks: Acks,
    manifests: Manifests,
    encoder: LineEncoder,
    /// The one written last is at the end.
    parts: Vec<Part>,
    next: Offset,
    seal_at: Option<Instant>,
}

fn problem(archive: &Archive, stream: &Stream, error: CommitError) -> Problem {
    match error {
        CommitError::Io(error) => archive.cannot_write(&error),
        CommitError::Fenced => {
            Problem::passing(format!("{}/{}: {error}", stream.topic, stream.partition))
        }
    }
}

impl Roller {
    pub fn open(
        archive: Archive,
        stream: Stream,
        acks: Acks,
    ) -> Result<(Self, Option<Offset>), Problem> {
        let Archive { output, store, .. } = &archive;
        let label = format!("{} {}/{}", stream.group, stream.topic, stream.partition);
        let opened = Manifests::open(
            store.clone(),
            output.layout.root(),
            output.layout.state_folder(&stream),
            label,
        );
        let (manifests, next_offset) = opened.map_err(|error| problem(&archive, &stream, error))?;
        let encoder = LineEncoder::new(output.encoding, stream.format);
        let roller = Self {
            archive,
            stream,
            acks,
            manifests,
            encoder,
            parts: Vec::new(),
            next: 0,
            seal_at: None,
        };
        Ok((roller, next_offset))
    }

    fn turn_to(&mut self, period: i64, record: &Record) -> Result<(), CommitError> {
        let origin = record.former_origin();
        if let Some(index) = self.parts.iter().position(|part| part.takes(period, origin)) {
            self.parts[index..].rotate_left(1);
            return Ok(());
        }
        if self.parts.len() == MAX_PARTS {
            self.seal_parts()?;
        }
        self.parts.push(Part::new(self.manifests.stage()?, period, origin.cloned(), record.offset));
        #[cfg(feature = "parquet")]
        if let Some((table, part)) = self.archive.table.as_ref().zip(self.parts.last_mut()) {
            part.rows = Some(super::parquet::Rows::new(table, self.manifests.stage()?));
        }
        self.seal_at
            .get_or_insert_with(|| Instant::now() + self.archive.output.max_age.min(LONGEST));
        Ok(())
    }

    #[inline]
    fn append_line(&mut self, record: &Record) -> Result<Result<(), BadValue>, CommitError> {
        let period = self.archive.output.layout.period_of(record.timestamp());
        if self.parts.last().is_none_or(|part| !part.takes(period, record.former_origin())) {
            self.turn_to(period, record)?;
        }
        let only_part = self.parts.len() == 1;
        let part = self.parts.last_mut().expect("there is a part for the period");
        #[cfg(feature = "parquet")]
        if let Some(rows) = &mut part.rows {
            if let Err(bad) = rows.append(record) {
                return Ok(Err(bad));
            }
            self.next = record.offset + 1;
            let max_bytes = self.archive.output.max_bytes;
            if rows.buffered + rows.spooled >= super::parquet::GROUP_BYTES.min(max_bytes)
                && rows.write_group(&part.staged.file)? >= max_bytes
            {
                self.seal_parts()?;
            }
            return Ok(Ok(()));
        }
        if only_part && part.buffer.capacity() < WRITE_BYTES {
            part.make_room(WRITE_BYTES + KEPT_BYTES);
        }
        if let Err(bad) = self.encoder.append(record, &mut part.buffer) {
            return Ok(Err(bad));
        }
        self.next = record.offset + 1;
        let room = self.archive.output.max_bytes.saturating_sub(part.file_len);
        if part.pending() >= room {
            part.write_all(self.archive.output.compression)?;
        } else if part.pending() >= WRITE_BYTES {
            part.write_most(self.archive.output.compression)?;
        }
        if part.file_len >= self.archive.output.max_bytes {
            self.seal_parts()?;
        }
        Ok(Ok(()))
    }

    fn release_buffers(&mut self) -> Result<(), CommitError> {
        let compression = self.archive.output.compression;
        #[cfg(feature = "parquet")]
        if self
            .parts
            .iter()
            .flat_map(|part| &part.rows)
            .map(super::parquet::Rows::memory)
            .sum::<usize>()
            > KEPT_BYTES
        {
            self.parts
                .iter_mut()
                .flat_map(|part| &mut part.rows)
                .try_for_each(|rows| rows.spill())?;
        }
        let pending: usize = self.parts.iter().map(Part::pending).sum();
        for part in &mut self.parts {
            if compression == Compression::None || pending > KEPT_BYTES {
                part.write_most(compression)?;
            }
            part.release_room();
        }
        Ok(())
    }

    fn seal_parts(&mut self) -> Result<(), CommitError> {
        self.seal_at = None;
        let output = &self.archive.output;
        let mut files = Vec::new();
        for mut part in self.parts.drain(..) {
            part.finish(output.compression)?;
            if part.file_len > 0 {
                let path = output.layout.sealed_path(
                    &self.stream,
                    (part.period, part.origin.as_ref()),
                    part.first_offset,
                    output.extension(),
                );
                files.push((part.staged, path));
            }
        }
        if !files.is_empty() {
            self.manifests.commit(Some(self.next), files)?;
            self.acks.send(Ack::Durable(self.next));
        }
        Ok(())
    }
}

impl Writer for Roller {
    #[inline]
    fn append(&mut self, record: &Record) -> Result<Result<(), BadValue>, Problem> {
        self.append_line(record).map_err(|error| problem(&self.archive, &self.stream, error))
    }

    fn end_call(&mut self) -> Result<(), Problem> {
        self.release_buffers().map_err(|error| problem(&self.archive, &self.stream, error))
    }

    fn seal(&mut self) -> Result<(), Problem> {
        self.seal_parts().map_err(|error| problem(&self.archive, &self.stream, error))
    }

    fn seal_at(&self) -> Option<Instant> {
        self.seal_at
    }
}
