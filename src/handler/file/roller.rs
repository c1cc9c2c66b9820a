//! Sorts one stream's records into files, and decides when to seal them.

use std::sync::Arc;
use std::time::Instant;

use super::Archive;
use super::body::{Body, Form};
use super::manifests::{CommitError, Manifests};
use crate::config::LONGEST;
use crate::handler::sequential::Writer;
use crate::model::{Ack, Acks, Problem, Stream};
use crate::record::{BadValue, Offset, Origin, Record};

/// Between calls a stream keeps at most this much in memory.
const KEPT_BYTES: usize = 32 * 1024;
/// The most files open for one stream. Only records whose times are far apart need several.
const MAX_PARTS: usize = 128;

/// An open file.
struct Part {
    period: i64,
    /// Where its records first were, if they are redriven.
    origin: Option<Origin>,
    first_offset: Offset,
    body: Box<dyn Body>,
}

impl Part {
    #[inline]
    fn takes(&self, period: i64, origin: Option<&Origin>) -> bool {
        self.period == period && self.origin.as_ref() == origin
    }
}

/// A stream's files are sealed together, so that one offset says what they hold.
pub(super) struct Roller {
    archive: Archive,
    stream: Stream,
    acks: Acks,
    manifests: Manifests,
    form: Arc<dyn Form>,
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
        let form = archive.form.clone()?;
        let roller = Self {
            archive,
            stream,
            acks,
            manifests,
            form,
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
        let body = self.form.clone().start(&self.stream, &self.manifests)?;
        self.parts.push(Part {
            period,
            origin: origin.cloned(),
            first_offset: record.offset,
            body,
        });
        self.seal_at
            .get_or_insert_with(|| Instant::now() + self.archive.output.max_age.min(LONGEST));
        Ok(())
    }

    #[inline]
    fn append_to_part(&mut self, record: &Record) -> Result<Result<(), BadValue>, CommitError> {
        let period = self.archive.output.layout.period_of(record.timestamp());
        if self.parts.last().is_none_or(|part| !part.takes(period, record.former_origin())) {
            self.turn_to(period, record)?;
        }
        let part = self.parts.last_mut().expect("there is a part for the period");
        let file_len = match part.body.append(record)? {
            Ok(len) => len,
            Err(bad) => return Ok(Err(bad)),
        };
        self.next = record.offset + 1;
        if file_len >= self.archive.output.max_bytes {
            self.seal_parts()?;
        }
        Ok(Ok(()))
    }

    fn rest(&mut self) -> Result<(), CommitError> {
        let is_short = self.parts.iter().map(|it| it.body.memory()).sum::<usize>() > KEPT_BYTES;
        Ok(self.parts.iter_mut().try_for_each(|part| part.body.rest(is_short))?)
    }

    fn seal_parts(&mut self) -> Result<(), CommitError> {
        self.seal_at = None;
        let output = &self.archive.output;
        let mut files = Vec::new();
        for part in self.parts.drain(..) {
            if let Some(staged) = part.body.finish()? {
                let path = output.layout.sealed_path(
                    &self.stream,
                    (part.period, part.origin.as_ref()),
                    part.first_offset,
                    output.extension(),
                );
                files.push((staged, path));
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
        self.append_to_part(record).map_err(|error| problem(&self.archive, &self.stream, error))
    }

    fn end_call(&mut self) -> Result<(), Problem> {
        self.rest().map_err(|error| problem(&self.archive, &self.stream, error))
    }

    fn seal(&mut self) -> Result<(), Problem> {
        self.seal_parts().map_err(|error| problem(&self.archive, &self.stream, error))
    }

    fn seal_at(&self) -> Option<Instant> {
        self.seal_at
    }
}
