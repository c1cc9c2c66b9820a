//! The `stdout` handler.

use std::io::Write;
use std::time::Instant;

use super::sequential::{self, Threads, Writer};
use crate::model::{Ack, Acks, BoxFuture, Destination, Failure, Limits, Opened, Problem, Stream};
use crate::record::{BadValue, Encoding, LineEncoder, Offset, Record};

pub(super) struct Stdout(pub Encoding);

impl Destination for Stdout {
    fn limits(&self) -> Limits {
        sequential::limits()
    }

    fn open(&self, stream: &Stream, acks: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        let encoder = LineEncoder::new(self.0, stream.format);
        let printer = Printer { encoder, acks: acks.clone(), lines: Vec::new(), next: 0 };
        Box::pin(async { Ok(sequential::opened(printer, Threads::new(0), acks, None)) })
    }

    fn preview(&self, stream: &Stream, records: &[Record]) -> Result<String, Failure> {
        Ok(LineEncoder::new(self.0, stream.format).preview(records)?)
    }
}

struct Printer {
    encoder: LineEncoder,
    acks: Acks,
    lines: Vec<u8>,
    next: Offset,
}

impl Writer for Printer {
    fn append(&mut self, record: &Record) -> Result<Result<(), BadValue>, Problem> {
        Ok(self.encoder.append(record, &mut self.lines).map(|()| self.next = record.offset + 1))
    }

    fn end_call(&mut self) -> Result<(), Problem> {
        let mut out = std::io::stdout().lock();
        let written = out.write_all(&std::mem::take(&mut self.lines)).and_then(|()| out.flush());
        // Standard output cannot be opened again, and its last line may be torn.
        written
            .map_err(|error| Problem::fatal(format!("cannot write to standard output: {error}")))?;
        self.acks.send(Ack::Durable(self.next));
        Ok(())
    }

    fn seal(&mut self) -> Result<(), Problem> {
        Ok(())
    }

    fn seal_at(&self) -> Option<Instant> {
        None
    }
}
