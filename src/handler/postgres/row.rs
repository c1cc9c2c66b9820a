//! A record as the cells of one row.

use std::ops::Range;

use super::errors::{Cause, Trouble};
use super::schema::{Column, Schema, Use};
use crate::record::{Fields, Note, Record, split_object};

/// A column's index, and where its value lies in binary, behind its length.
pub(super) type Cell = (usize, Range<usize>);

pub(super) struct RowReader<'a> {
    schema: &'a Schema,
    fields: Fields<'a>,
    /// Of the last record, by rising column.
    pub cells: Vec<Cell>,
    /// What cells point into.
    pub bytes: Vec<u8>,
}

fn bad_row(message: String) -> Trouble {
    Trouble::new(Cause::BadRow, message)
}

pub(super) const NULL_VALUE: &str = "the value is null, which deletes only with `upsert_key`";

pub(super) fn is_deletion(record: &Record) -> bool {
    record.value().is_none() || matches!(record.note(), Some(Note::Deletion))
}

impl<'a> RowReader<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, fields: Vec::new(), cells: Vec::new(), bytes: Vec::new() }
    }

    /// Of a deletion, only the key is read.
    pub fn read(&mut self, record: &'a Record) -> Result<(), Trouble> {
        self.cells.clear();
        match record.value() {
            Some(value) if is_deletion(record) => self.read_key_in(value)?,
            Some(value) => self.read_value(value)?,
            None if self.schema.key.is_empty() => {
                return Err(bad_row(NULL_VALUE.into()));
            }
            None => {}
        }
        self.schema.key.iter().try_for_each(|column| self.complete_key(*column, record))
    }

    #[inline]
    fn encode(&mut self, column: usize, json: &str) -> Result<Cell, Trouble> {
        let (Column { name, base, kind, .. }, start) =
            (&self.schema.columns[column], self.bytes.len());
        let misfit = |why| {
            bad_row(format!("the field `{name}` does not fit the type {}: {why}", base.name()))
        };
        kind.encode(json, &mut self.bytes).map_err(misfit)?;
        Ok((column, start..self.bytes.len()))
    }

    /// What the value lacks, or all if it is no object, is left to the record's key.
    fn read_key_in(&mut self, value: &'a [u8]) -> Result<(), Trouble> {
        if split_object(value, &mut self.fields).is_ok() {
            for &column in &self.schema.key {
                let name = &self.schema.columns[column].name;
                if let Some(&(_, json)) =
                    self.fields.iter().rfind(|it| it.0 == *name && it.1 != "null")
                {
                    let cell = self.encode(column, json)?;
                    self.cells.push(cell);
                }
            }
        }
        keep_last_of_each(&mut self.cells);
        Ok(())
    }

    fn read_value(&mut self, value: &'a [u8]) -> Result<(), Trouble> {
        split_object(value, &mut self.fields).map_err(|bad| bad_row(bad.to_string()))?;
        for index in 0..self.fields.len() {
            let ((name, json), likely) =
                (&self.fields[index], self.cells.last().map_or(0, |cell| cell.0 + 1));
            match self.schema.use_of(name, likely) {
                Use::Column(column) => {
                    let cell = self.encode(column, json)?;
                    self.cells.push(cell);
                }
                Use::Ignored => {}
                Use::Missing => {
                    let (table, name) = (&self.schema.table, name.escape_debug());
                    let fix = "add it, or list the fields to write in `columns`";
                    return Err(Trouble::new(
                        Cause::Setup,
                        format!("the table {table} has no column `{name}`; {fix}"),
                    ));
                }
            }
        }
        if self.cells.is_empty() && self.schema.key.is_empty() {
            return Err(bad_row("the value has no field to write".into()));
        }
        keep_last_of_each(&mut self.cells);
        Ok(())
    }

    /// Takes a key column that the value lacks from the record's key.
    fn complete_key(&mut self, column: usize, record: &'a Record) -> Result<(), Trouble> {
        let name = &self.schema.columns[column].name;
        let lacking = || bad_row(format!("neither the value nor the record's key holds `{name}`"));
        match self.cells.binary_search_by_key(&column, |cell| cell.0) {
            // A null has the length -1.
            Ok(index) if self.bytes[self.cells[index].1.start] == 0xff => {
                Err(bad_row(format!("`{name}` is null, and is part of `upsert_key`")))
            }
            Ok(_) => Ok(()),
            Err(index) => {
                let key = record.key().ok_or_else(lacking)?;
                let json = match split_object(key, &mut self.fields) {
                    Ok(_) => self
                        .fields
                        .iter()
                        .rfind(|it| it.0 == *name && it.1 != "null")
                        .map(|it| it.1.to_owned()),
                    Err(_) if self.schema.key.len() > 1 => None,
                    Err(_) => str::from_utf8(key).ok().map(as_json_string),
                };
                let cell = self.encode(column, &json.ok_or_else(lacking)?)?;
                self.cells.insert(index, cell);
                Ok(())
            }
        }
    }
}

/// A key may be bare text, or already a JSON string.
fn as_json_string(text: &str) -> String {
    let is_json = serde_json::from_str::<String>(text).is_ok();
    if is_json { text.trim().to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// Sorts by column. Cells that lie later in their bytes are the newer ones.
#[inline]
pub(super) fn keep_last_of_each(cells: &mut Vec<Cell>) {
    if !cells.is_sorted_by(|a, b| a.0 < b.0) {
        cells.sort_unstable_by_key(|(column, at)| (*column, std::cmp::Reverse(at.start)));
        cells.dedup_by_key(|cell| cell.0);
    }
}
