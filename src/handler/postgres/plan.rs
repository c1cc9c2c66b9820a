//! A call's records as binary `COPY` data, in groups that have the same columns.

use foldhash::HashMap;

use super::errors::Trouble;
use super::row::{Cell, RowReader, keep_last_of_each};
use super::schema::Schema;
use crate::record::Record;

/// The signature, no flags, and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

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
    data: Vec<u8>,
}

impl Group {
    pub fn new(action: Action, columns: &[usize]) -> Self {
        Self { action, columns: columns.to_vec(), data: COPY_HEADER.to_vec() }
    }

    /// Its columns that the cells lack are null.
    #[inline]
    fn add(&mut self, mut cells: &[Cell], bytes: &[u8]) {
        self.data.extend_from_slice(&(self.columns.len() as i16).to_be_bytes());
        for column in &self.columns {
            match cells.split_first().filter(|(cell, _)| cell.0 == *column) {
                Some(((_, at), rest)) => {
                    self.data.extend_from_slice(&bytes[at.clone()]);
                    cells = rest;
                }
                None => self.data.extend_from_slice(&[0xff; 4]),
            }
        }
    }

    pub fn into_data(mut self) -> Vec<u8> {
        self.data.extend_from_slice(&[0xff; 2]);
        self.data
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
        let planned = if schema.key.is_empty() {
            plan.append(schema, records)
        } else {
            plan.upsert(schema, records)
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
            columns.clear();
            columns.extend(reader.cells.iter().map(|cell| cell.0));
            if self.groups.get(index).is_none_or(|group| group.columns != columns) {
                columns.extend(&filled);
                columns.sort();
                columns.dedup();
            }
            if self.groups.len() != 1 || self.groups[0].columns != columns {
                // A key's rows are inserted in order, as a serial column or a trigger would show.
                let earliest = by_key.get(&record.key()).copied().unwrap_or(0);
                index = by_shape
                    .get(&columns)
                    .copied()
                    .filter(|it| *it >= earliest)
                    .unwrap_or(self.groups.len());
                by_key.extend(record.key().map(|key| (Some(key), index)));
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
            if record.value().is_some() {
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
