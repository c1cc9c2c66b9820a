//! Records: their bytes, formats and the JSON envelope.

mod chunk;
mod column;
mod encoding;
mod format;
mod headers;
mod json;
mod limits;
mod remake;
#[cfg(any(feature = "parquet", feature = "postgres"))]
pub(crate) mod scalar;

use std::fmt;
use std::sync::Arc;

use chunk::{Chunk, Layout};
pub(crate) use chunk::{ChunkBuilder, Parts};
pub use column::{Column, ColumnType};
pub use encoding::Encoding;
pub(crate) use encoding::append_string;
pub(crate) use encoding::{LineEncoder, append_as_json};
pub use format::Format;
pub use headers::Header;
use headers::Headers;
pub(crate) use json::{Fields, append_compact, check_json, split_object};
pub(crate) use limits::{MAX_BYTES, UNREADABLE_HEADERS};
pub(crate) use remake::{Note, Remaker};

/// A record's position in its partition. Offsets rise, and may have gaps.
pub type Offset = i64;

/// The partition that records came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Origin {
    pub topic: String,
    pub partition: i32,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.topic, self.partition)
    }
}

/// One record. A clone shares the bytes.
///
/// Records of one fetch share a buffer, so copy out what you keep beyond the call.
///
/// ```
/// let record = kollector::Record::new(r#"{"total":120}"#).with_key("user-7");
/// assert_eq!(record.key(), Some(&b"user-7"[..]));
/// assert_eq!(record.json::<serde_json::Value>()?["total"], 120);
/// # Ok::<(), kollector::Failure>(())
/// ```
#[derive(Clone)]
pub struct Record {
    chunk: Arc<Chunk>,
    layout: Layout,
    /// Its place in its stream. Only for a redriven record does [`Self::offset`] differ.
    pub(crate) offset: Offset,
    pub(crate) timestamp: i64,
    /// Names the key's lane. Two keys that collide merely take turns.
    pub(crate) key_hash: u64,
    pub(crate) trail: Trail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    None,
    /// It has failed alone under this claim.
    Failed,
    /// The job's `filter` leaves it out.
    Filtered,
}

/// What the queue knows about a record's way through it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trail {
    /// Attempts spent.
    pub failures: u32,
    /// The offsets that finish with the record: its own and the gap after it.
    pub span: u32,
    /// The largest call that it may be part of; halved when a batch fails.
    pub batch_limit: u16,
    /// How often it has met an unavailable destination.
    pub outages: u8,
    pub mark: Mark,
    /// Under a `delay`, the seconds of its job's life by which it had arrived.
    pub arrival: u32,
}

impl Default for Trail {
    fn default() -> Self {
        Self {
            failures: 0,
            span: 1,
            batch_limit: u16::MAX,
            outages: 0,
            mark: Mark::None,
            arrival: 0,
        }
    }
}

impl Record {
    /// A record to [`offer`](crate::AppManager::offer), stamped with the present time.
    ///
    /// # Panics
    /// If the record, here or in a `with_` call, reaches 4 GiB.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self::fresh(Some(value.as_ref()))
    }

    /// A record whose value is null.
    pub fn tombstone(key: impl AsRef<[u8]>) -> Self {
        Self::fresh(None).with_key(key)
    }

    fn fresh(value: Option<&[u8]>) -> Self {
        let timestamp = jiff::Timestamp::now().as_millisecond();
        let parts = Parts { offset: 0, timestamp, key: None, value };
        ChunkBuilder::single(Arc::default(), parts, std::iter::empty())
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(self, key: impl AsRef<[u8]>) -> Self {
        let parts = Parts { key: Some(key.as_ref()), ..self.parts() };
        self.rebuilt(parts, self.headers())
    }

    /// Adds a header after the others.
    #[must_use]
    pub fn with_header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let added = Header { name: name.as_bytes(), value: Some(value.as_ref()) };
        self.with_headers(self.headers().chain([added]))
    }

    /// A copy, in a buffer of its own, with these headers in place of the present ones.
    pub(crate) fn with_headers<'a>(&self, headers: impl Iterator<Item = Header<'a>>) -> Self {
        let copy = self.rebuilt(self.parts(), headers);
        Self { trail: self.trail, ..copy }
    }

    /// A copy, in a buffer of its own, with another value.
    pub(crate) fn with_value(&self, value: Option<&[u8]>) -> Self {
        let parts = Parts { value, ..self.parts() };
        self.rebuilt(parts, self.headers())
    }

    pub(crate) fn rebuilt<'a>(
        &self,
        parts: Parts<'_>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Self {
        ChunkBuilder::moved((self.chunk.origin.clone(), self.chunk.former_offset), parts, headers)
    }

    /// Where a redriven record first was.
    #[inline]
    pub(crate) fn former_origin(&self) -> Option<&Origin> {
        self.chunk.former_offset.map(|_| &*self.chunk.origin)
    }

    /// `topic/partition/offset`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.chunk.origin, self.offset())
    }

    /// The topic; for an offered record, the job's id.
    pub fn topic(&self) -> &str {
        &self.chunk.origin.topic
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.chunk.origin.partition
    }

    /// The offset; offered records are numbered from 0 in each run.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.chunk.former_offset.unwrap_or(self.offset)
    }

    /// Milliseconds since the Unix epoch, if the record has a time.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        (self.timestamp >= 0).then_some(self.timestamp)
    }

    /// The key. Null differs from empty.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.layout.key(&self.chunk.bytes)
    }

    /// The value. Null differs from empty.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.layout.value(&self.chunk.bytes)
    }

    /// The headers, in order, with their repeats.
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        Headers::new(self.layout.headers(&self.chunk.bytes))
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.trail.failures.saturating_add(1)
    }

    /// Parses the value as JSON.
    ///
    /// # Errors
    /// A value that does not fit `T` is a rejection, so `?` sends the record to dead letters.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, BadValue> {
        serde_json::from_slice(self.value().unwrap_or(b"null")).map_err(BadValue::not_json)
    }

    pub(crate) fn note(&self) -> Option<&Note> {
        self.chunk.note.as_deref()
    }

    #[inline]
    pub(crate) fn is_filtered(&self) -> bool {
        self.trail.mark == Mark::Filtered
    }

    pub(crate) fn is_from(&self, origin: &Arc<Origin>) -> bool {
        Arc::ptr_eq(&self.chunk.origin, origin)
    }

    pub(crate) fn parts(&self) -> Parts<'_> {
        Parts {
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key(),
            value: self.value(),
        }
    }

    #[inline]
    pub(crate) fn has_key(&self) -> bool {
        self.layout.has_key()
    }

    /// The bytes that the record counts for in a budget or a batch.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.layout.len() + size_of::<Self>()
    }

    /// Moves a record that may be held long out of a shared buffer, so that it pins nothing else.
    pub(crate) fn detach(&mut self) {
        if self.chunk.bytes.len() > 2 * self.layout.len() {
            (self.chunk, self.layout) = self.chunk.copy_of(self.layout);
        }
    }
}

/// Leaves out the key and value, which may be private.
impl fmt::Debug for Record {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Record({})", self.id())
    }
}

/// A value that can never be handled as it is. It converts to a rejecting
/// [`Failure`](crate::Failure).
// Not an `Error`: any `Error` converts to a failure that retries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadValue(String);

impl BadValue {
    pub(crate) fn new(why: impl fmt::Display) -> Self {
        Self(why.to_string())
    }

    fn not_json(error: impl fmt::Display) -> Self {
        Self(format!("the value is not the expected JSON: {error}"))
    }
}

impl fmt::Display for BadValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[cfg(test)]
impl Record {
    pub(crate) fn at(offset: Offset, key: Option<&str>) -> Self {
        let parts = Parts { offset, timestamp: 0, key: key.map(str::as_bytes), value: Some(b"v") };
        ChunkBuilder::single(Arc::default(), parts, std::iter::empty())
    }
}
