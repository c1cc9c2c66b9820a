//! The buffer that the records of one fetch share.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use super::{Header, Note, Offset, Origin, Record, Trail};

/// The length of a key or value that is null.
const NULL: u32 = u32::MAX;

static KEY_HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

pub(super) struct Chunk {
    pub origin: Arc<Origin>,
    pub bytes: Box<[u8]>,
    /// Whether Kollector itself has written the values, as JSON without spaces.
    pub is_compact_json: bool,
    /// For a redriven record, which is alone in its chunk: its offset at the `origin`.
    pub former_offset: Option<Offset>,
    /// Whether the keys have been decoded to compact JSON.
    pub has_json_key: bool,
    /// For a record that is alone in its chunk.
    pub note: Option<Arc<Note>>,
}

impl Chunk {
    pub fn copy_of(&self, layout: Layout) -> (Arc<Self>, Layout) {
        let bytes = self.bytes[layout.start as usize..][..layout.len()].into();
        (
            Arc::new(Self { origin: self.origin.clone(), bytes, note: self.note.clone(), ..*self }),
            Layout { start: 0, ..layout },
        )
    }
}

/// Where a record's key, value and headers lie, one after another, in a chunk.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    start: u32,
    key_len: u32,
    value_len: u32,
    headers_len: u32,
}

#[inline]
fn stored(len: u32) -> usize {
    if len == NULL { 0 } else { len as usize }
}

impl Layout {
    #[inline]
    pub fn len(self) -> usize {
        stored(self.key_len) + stored(self.value_len) + self.headers_len as usize
    }

    #[inline]
    pub fn has_key(self) -> bool {
        self.key_len != NULL
    }

    #[inline]
    pub fn has_headers(self) -> bool {
        self.headers_len > 0
    }

    #[inline]
    pub fn key(self, bytes: &[u8]) -> Option<&[u8]> {
        self.has_key().then(|| &bytes[self.start as usize..][..self.key_len as usize])
    }

    #[inline]
    pub fn value(self, bytes: &[u8]) -> Option<&[u8]> {
        let start = self.start as usize + stored(self.key_len);
        (self.value_len != NULL).then(|| &bytes[start..][..self.value_len as usize])
    }

    pub fn headers(self, bytes: &[u8]) -> &[u8] {
        let start = self.start as usize + stored(self.key_len) + stored(self.value_len);
        &bytes[start..][..self.headers_len as usize]
    }
}

/// A record to copy into a chunk, less its headers.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub offset: Offset,
    /// Negative if there is none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Parts<'_> {
    pub fn len(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

struct Entry {
    layout: Layout,
    offset: Offset,
    timestamp: i64,
    key_hash: u64,
}

/// Copies records of one partition into one buffer.
pub(crate) struct ChunkBuilder {
    origin: Arc<Origin>,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Spares the values a check and a compaction.
    pub is_compact_json: bool,
    pub(super) former_offset: Option<Offset>,
    pub(super) has_json_key: bool,
    pub(super) note: Option<Arc<Note>>,
}

impl ChunkBuilder {
    /// One record pins its whole chunk, so chunks end at about this size at the latest.
    pub const MAX_BYTES: usize = 256 * 1024;

    pub fn new(origin: Arc<Origin>, records: usize, bytes: usize) -> Self {
        Self {
            origin,
            bytes: Vec::with_capacity(bytes),
            entries: Vec::with_capacity(records),
            is_compact_json: false,
            former_offset: None,
            has_json_key: false,
            note: None,
        }
    }

    /// Copies `items` into chunks of about `chunk_bytes`, and appends their records to `out`.
    /// `read` also gets the item that follows.
    pub fn pack<'a, T, H: Iterator<Item = Header<'a>>>(
        origin: &Arc<Origin>,
        chunk_bytes: usize,
        mut items: &'a [T],
        len: impl Fn(&T) -> usize,
        read: impl Fn(&'a T, Option<&'a T>) -> (Parts<'a>, H),
        out: &mut impl Extend<Record>,
    ) {
        let chunk_bytes = chunk_bytes.clamp(1, Self::MAX_BYTES);
        while !items.is_empty() {
            let (mut count, mut bytes) = (0, 0);
            while count < items.len() && bytes < chunk_bytes {
                bytes += len(&items[count]);
                count += 1;
            }
            let mut builder = Self::new(origin.clone(), count, bytes);
            // Headers are not in `len`, so the chunk may fill before `count`.
            while builder.entries.len() < count && builder.bytes.len() < chunk_bytes {
                let index = builder.entries.len();
                let (parts, headers) = read(&items[index], items.get(index + 1));
                builder.push(parts, headers);
            }
            items = &items[builder.entries.len()..];
            out.extend(builder.finish());
        }
    }

    /// Copies records, as those of `origin`.
    pub fn repack(origin: &Arc<Origin>, records: &[Record], out: &mut impl Extend<Record>) {
        let len = |record: &Record| record.parts().len();
        Self::pack(origin, Self::MAX_BYTES, records, len, |it, _| (it.parts(), it.headers()), out);
    }

    pub fn single<'a>(
        origin: Arc<Origin>,
        parts: Parts<'_>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Record {
        Self::moved((origin, None), parts, headers)
    }

    /// A single record that may show another offset than the one that it has in its stream.
    pub fn moved<'a>(
        (origin, former_offset): (Arc<Origin>, Option<Offset>),
        parts: Parts<'_>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Record {
        let mut builder = Self { former_offset, ..Self::new(origin, 1, parts.len()) };
        builder.push(parts, headers);
        builder.finish().next().expect("one record was pushed")
    }

    #[inline]
    pub fn push<'a>(&mut self, parts: Parts<'_>, headers: impl Iterator<Item = Header<'a>>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(parts.key.unwrap_or_default());
        self.bytes.extend_from_slice(parts.value.unwrap_or_default());
        let headers_start = self.bytes.len();
        headers.for_each(|header| header.append_to(&mut self.bytes));
        // Kafka's own lengths are 31 bits, so only a library caller can get here.
        assert!(self.bytes.len() < NULL as usize, "a record must be smaller than 4 GiB");

        let len_of = |field: Option<&[u8]>| field.map_or(NULL, |bytes| bytes.len() as u32);
        let layout = Layout {
            start: start as u32,
            key_len: len_of(parts.key),
            value_len: len_of(parts.value),
            headers_len: (self.bytes.len() - headers_start) as u32,
        };
        let key_hash = parts.key.map_or(0, |key| KEY_HASHER.hash_one(key));
        self.entries.push(Entry {
            layout,
            offset: parts.offset,
            timestamp: parts.timestamp,
            key_hash,
        });
    }

    pub fn finish(self) -> impl Iterator<Item = Record> {
        let chunk = Arc::new(Chunk {
            origin: self.origin,
            bytes: self.bytes.into(),
            is_compact_json: self.is_compact_json,
            former_offset: self.former_offset,
            has_json_key: self.has_json_key,
            note: self.note,
        });
        self.entries.into_iter().map(move |Entry { layout, offset, timestamp, key_hash }| Record {
            chunk: chunk.clone(),
            layout,
            offset,
            timestamp,
            key_hash,
            trail: Trail::default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(records: &[Record]) -> Vec<Record> {
        let mut out = Vec::new();
        ChunkBuilder::repack(&Arc::default(), records, &mut out);
        out
    }

    #[test]
    fn null_and_empty_stay_apart() {
        let out = packed(&[Record::new("").with_header("h", ""), Record::tombstone("")]);
        assert_eq!((out[0].key(), out[0].value()), (None, Some(&b""[..])));
        assert_eq!((out[1].key(), out[1].value()), (Some(&b""[..]), None));
        assert_eq!(out[0].headers().collect::<Vec<_>>(), [Header { name: b"h", value: Some(b"") }]);
    }

    #[test]
    fn a_detached_record_pins_only_itself() {
        let records: Vec<_> =
            (0..1000).map(|n| Record::new([n as u8; 1000]).with_key("k")).collect();
        let mut record = packed(&records).swap_remove(7);
        assert!(record.chunk.bytes.len() < ChunkBuilder::MAX_BYTES + 1001);
        record.detach();
        assert_eq!(record.chunk.bytes.len(), 1001);
        assert_eq!(record.value(), Some(&[7; 1000][..]));
    }
}
