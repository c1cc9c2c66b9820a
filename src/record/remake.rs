//! Copies of records with other keys and values, as a handler gets them after decoding.

use std::sync::Arc;

use super::{ChunkBuilder, Parts, Record};

/// What a handler's own expressions have said of a record.
pub(crate) enum Note {
    /// Its `delete_when` holds.
    Deletion,
    /// The texts for the handler's placeholders.
    Fillings(Vec<String>),
}

/// The copies keep all else, and share buffers where they can.
pub(crate) struct Remaker<'a> {
    /// Whether the values, and the keys, are compact JSON.
    is_json: (bool, bool),
    made: Vec<Record>,
    /// With the originals of its records.
    open: Option<(ChunkBuilder, Vec<&'a Record>)>,
    pub bytes: usize,
    /// The records and bytes that the next buffer has room for.
    room: (usize, usize),
}

impl<'a> Remaker<'a> {
    pub fn new(has_json_values: bool, has_json_keys: bool, originals: &[Record]) -> Self {
        let room = (originals.len(), originals.iter().map(|it| it.parts().len()).sum());
        Self {
            is_json: (has_json_values, has_json_keys),
            made: Vec::new(),
            open: None,
            bytes: 0,
            room,
        }
    }

    pub fn keep(&mut self, record: &Record) {
        self.close();
        self.made.push(record.clone());
    }

    #[inline]
    pub fn push(
        &mut self,
        original: &'a Record,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        note: Option<Note>,
    ) {
        let (chunk, parts) = (&original.chunk, Parts { key, value, ..original.parts() });
        let is_alone = note.is_some() || chunk.former_offset.is_some();
        if is_alone {
            self.close();
        }
        let (builder, originals) = self.open.get_or_insert_with(|| {
            let (records, bytes) =
                if is_alone { (1, parts.len()) } else { std::mem::take(&mut self.room) };
            let mut builder = ChunkBuilder::new(chunk.origin.clone(), records, bytes);
            (builder.is_compact_json, builder.has_json_key) = self.is_json;
            (builder.former_offset, builder.note) = (chunk.former_offset, note.map(Arc::new));
            (builder, Vec::with_capacity(records))
        });
        builder.push(parts, original.headers());
        originals.push(original);
        self.bytes += parts.len();
        if is_alone {
            self.close();
        }
    }

    fn close(&mut self) {
        let Some((builder, originals)) = self.open.take() else { return };
        let copies = builder.finish().zip(originals);
        self.made.extend(copies.map(|(copy, original)| Record { trail: original.trail, ..copy }));
    }

    pub fn finish(mut self) -> Vec<Record> {
        self.close();
        self.made
    }
}
