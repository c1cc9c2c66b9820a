//! A call's records as binary `COPY` data, in groups that have the same columns.

use foldhash::HashMap;

use super::errors::Trouble;
use super::row::{Cell, RowReader, is_deletion, keep_last_of_each};
use super::schema::Schema;
use crate::record::Record;

/// The signature, no flags, and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// The server takes in each piece whole before it parses any, so small ones stay in its cache.
const PIECE_BYTES: usize = 60 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Append,
    Upsert,
    Delete,
}

/// A column that a row leaves out takes its default, which `COPY` can do only for all its rows.
pub(super) struct Group {
    pub action: Action,
    pub columns: Vec<usize>,
    full: Vec<Vec<u8>>,
    data: Vec<u8>,
}

impl Group {
    pub fn new(action: Action, columns: &[usize]) -> Self {
        Self { action, columns: columns.to_vec(), full: Vec::new(), data: COPY_HEADER.to_vec() }
    }

    /// Its columns that the cells lack are null.
    #[inline]
    fn add(&mut self, cells: &[Cell], bytes: &[u8]) {
        if self.data.len() >= PIECE_BYTES {
            self.full
                .push(std::mem::replace(&mut self.data, Vec::with_capacity(PIECE_BYTES + 4096)));
        }
        self.data.extend_from_slice(&(self.columns.len() as i16).to_be_bytes());
        // Cells that lie next to each other are copied together.
        let (mut cells, mut run) = (cells.iter().peekable(), 0..0);
        for column in &self.columns {
            match cells.next_if(|cell| cell.0 == *column) {
                Some((_, at)) if at.start == run.end => run.end = at.end,
                cell => {
                    self.data.extend_from_slice(&bytes[run]);
                    self.data.extend(cell.is_none().then_some([0xff; 4]).iter().flatten());
                    run = cell.map_or(0..0, |(_, at)| at.clone());
                }
            }
        }
        self.data.extend_from_slice(&bytes[run]);
    }

    pub fn into_pieces(mut self) -> impl Iterator<Item = Vec<u8>> {
        self.data.extend_from_slice(&[0xff; 2]);
        self.full.into_iter().chain([self.data])
    }
}

/// Covers the records before the first that cannot be written.
pub(super) struct Plan {
    pub groups: Vec<Group>,
    pub done: usize,
    pub trouble: Option<Trouble>,
}

impl Plan {
    pub fn new(schema: &Schema, records: &[Record]) -> Self {
        let mut plan = Self { groups: Vec::new(), done: 0, trouble: None };
        // Within a part, deletes go first, which must not take other rows along too early.
        let cascades = schema.deletes_may_cascade();
        let mut parts = records.chunk_by(|a, b| !cascades || is_deletion(a) || !is_deletion(b));
        let planned = if schema.key.is_empty() {
            plan.append(schema, records)
        } else {
            parts.try_for_each(|part| plan.upsert(schema, part))
        };
        plan.trouble = planned.err();
        plan
    }

    fn append(&mut self, schema: &Schema, records: &[Record]) -> Result<(), Trouble> {
        let (mut reader, mut columns) = (RowReader::new(schema), Vec::new());
        let is_filled = |index: &usize| {
            let column = &schema.columns[*index];
            column.defaults_to_null && column.kind.is_binary()
        };
        let filled: Vec<usize> = (0..schema.columns.len()).filter(is_filled).collect();
        // The last group of each shape, and of each key that is not in the first.
        let (mut by_shape, mut by_key) =
            (HashMap::<Vec<usize>, usize>::default(), HashMap::default());
        let mut index = 0;
        for record in records {
            reader.bytes.clear();
            reader.read(record)?;
            let shape = reader.cells.iter().map(|cell| cell.0);
            if !matches!(&self.groups[..], [only] if shape.clone().eq(only.columns.iter().copied()))
            {
                columns.clear();
                columns.extend(shape.chain(filled.iter().copied()));
                columns.sort();
                columns.dedup();
                // A key's rows are inserted in order, as a serial column or a trigger would show.
                let earliest = by_key.get(&record.key()).copied().unwrap_or(0);
                index = by_shape
                    .get(&columns)
                    .copied()
                    .filter(|it| *it >= earliest)
                    .unwrap_or(self.groups.len());
                by_key.extend(record.key().filter(|_| index > 0).map(|key| (Some(key), index)));
            }
            if index == self.groups.len() {
                by_shape.insert(columns.clone(), index);
                self.groups.push(Group::new(Action::Append, &columns));
            }
            self.groups[index].add(&reader.cells, &reader.bytes);
            self.done += 1;
        }
        Ok(())
    }

    /// Each key's changes are merged, so that the result does not depend on where batches end.
    fn upsert(&mut self, schema: &Schema, records: &[Record]) -> Result<(), Trouble> {
        let (mut reader, mut deletes) = (RowReader::new(schema), None);
        let (mut rows, mut by_key) = (Vec::<Vec<Cell>>::new(), HashMap::default());
        let read = records.iter().try_for_each(|record| {
            reader.read(record)?;
            let mut key = Vec::new();
            for (_, at) in reader.cells.iter().filter(|cell| schema.key.contains(&cell.0)) {
                key.extend_from_slice(&reader.bytes[at.clone()]);
            }
            let index = *by_key.entry(key).or_insert(rows.len());
            rows.resize(rows.len().max(index + 1), Vec::new());
            if !is_deletion(record) {
                rows[index].extend_from_slice(&reader.cells);
                keep_last_of_each(&mut rows[index]);
            } else {
                rows[index].clear();
                deletes
                    .get_or_insert_with(|| Group::new(Action::Delete, &schema.key))
                    .add(&reader.cells, &reader.bytes);
            }
            self.done += 1;
            Ok(())
        });
        self.groups.extend(deletes);
        let mut by_shape = HashMap::default();
        for cells in rows.iter().filter(|cells| !cells.is_empty()) {
            let columns: Vec<usize> = cells.iter().map(|cell| cell.0).collect();
            let index = *by_shape.entry(columns).or_insert_with_key(|columns| {
                self.groups.push(Group::new(Action::Upsert, columns));
                self.groups.len() - 1
            });
            self.groups[index].add(cells, &reader.bytes);
        }
        read
    }
}
