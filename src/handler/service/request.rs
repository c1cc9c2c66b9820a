//! What a program or a server is sent, and the names that it is known by.

use sha2::{Digest, Sha256};

use crate::model::Stream;
use crate::record::{BadValue, Encoding, Format, LineEncoder, Record, append_as_json};

/// What all requests of one stream have in common.
pub(super) struct Framing {
    tag: String,
    format: Format,
    is_batch: bool,
    wants_values: bool,
}

/// Half of a hash, in hex. Standard Webhooks allows no dot in an id, so names cannot be used.
fn short_hex(hash: Sha256) -> String {
    let hash = hash.finalize();
    format!("{:032x}", u128::from_be_bytes(*hash.first_chunk().expect("it has 32 bytes")))
}

impl Framing {
    pub fn new(stream: &Stream, is_batch: bool, wants_values: bool) -> Self {
        let Stream { group, topic, partition, incarnation, format } = stream;
        let name = format!("{group}/{topic}/{partition}/{incarnation:x}");
        Self {
            tag: short_hex(Sha256::new_with_prefix(name)),
            format: *format,
            is_batch,
            wants_values,
        }
    }

    pub fn request<'a>(&'a self, records: &'a [Record]) -> Request<'a> {
        Request { framing: self, records }
    }
}

/// One call's records. A job with `batch` sends even a lone record as a batch.
#[derive(Clone, Copy)]
pub(in crate::handler) struct Request<'a> {
    framing: &'a Framing,
    pub records: &'a [Record],
}

impl<'a> Request<'a> {
    pub fn format(self) -> Format {
        self.framing.format
    }

    /// Whether the job has an `output`.
    pub fn wants_values(self) -> bool {
        self.framing.wants_values
    }

    /// The record, unless this is a batch.
    pub fn single(self) -> Option<&'a Record> {
        self.records.first().filter(|_| !self.framing.is_batch)
    }

    /// What an answer must name.
    pub fn id(self) -> String {
        self.single().map_or_else(|| self.idempotency_key(), Record::id)
    }

    /// The same whenever these records of this stream are sent, and for no others.
    pub fn idempotency_key(self) -> String {
        if let Some(record) = self.single() {
            return [&self.framing.tag, "-", itoa::Buffer::new().format(record.offset)].concat();
        }
        let mut offsets: Vec<_> = self.records.iter().map(|it| it.offset.to_be_bytes()).collect();
        offsets.sort_unstable();
        let hash = Sha256::new_with_prefix(&self.framing.tag).chain_update(offsets.as_flattened());
        format!("batch-{}", short_hex(hash))
    }

    /// One line of JSON without its line feed, or a lone value as it is.
    pub fn body(self, encoding: Encoding) -> Result<Vec<u8>, BadValue> {
        if let (Some(record), Encoding::Value) = (self.single(), encoding) {
            return Ok(record.value().unwrap_or(b"null").to_vec());
        }
        let mut envelopes = LineEncoder::for_calls(self.format());
        let mut body = Vec::with_capacity(self.records.iter().map(|it| it.size() + 192).sum());
        if let Some(record) = self.single() {
            envelopes.append_envelope(record, &mut body);
            return Ok(body);
        }
        body.extend_from_slice(format!("{{\"id\":\"{}\",\"records\":[", self.id()).as_bytes());
        for record in self.records {
            match encoding {
                Encoding::Envelope => envelopes.append_envelope(record, &mut body),
                Encoding::Value => append_as_json(record.value(), self.format(), &mut body)?,
            }
            body.push(b',');
        }
        body.pop();
        body.extend_from_slice(b"]}");
        Ok(body)
    }
}
