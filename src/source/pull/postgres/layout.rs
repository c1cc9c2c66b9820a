//! A table's columns, and the queries and records that follow from them.

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::json::{Cell, Form};
use super::{Place, PostgresInput};
use crate::handler::postgres::{Cause, Connection, Trouble, qualified, quoted};
use crate::source::Fetch;

/// A domain counts as the type under it.
const DESCRIBE: &str = "\
    SELECT attname::text, coalesce(nullif(typbasetype, 0), atttypid), \
        format_type(coalesce(nullif(typbasetype, 0), atttypid), -1), attnotnull, \
        (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p'), \
        seqrelid, seqcache > 1 OR seqincrement < 0 OR seqcycle \
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
        LEFT JOIN pg_sequence ON seqrelid = (SELECT min(objid) FROM pg_depend JOIN pg_sequence ON seqrelid = objid \
            WHERE classid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum) \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

#[derive(Clone)]
struct Column {
    name: String,
    type_id: u32,
    type_name: String,
    is_required: bool,
    /// Its place in the primary key.
    rank: Option<i32>,
    /// Its own sequence, and whether that hands out numbers in no rising order.
    sequence: Option<(u32, bool)>,
}

impl Column {
    /// Why it may not rise with each write.
    fn doubt(&self) -> Option<String> {
        let numbers = [Type::INT2, Type::INT4, Type::INT8, Type::NUMERIC, Type::FLOAT8];
        let mut usual = numbers.into_iter().chain([Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE]);
        if !usual.any(|it| it.oid() == self.type_id) {
            Some(format!("is of the type {}", self.type_name))
        } else {
            self.sequence
                .filter(|it| it.1)
                .map(|_| "has a sequence that caches, falls or cycles".into())
        }
    }

    fn sql(&self) -> String {
        format!("source.{}", quoted(&self.name))
    }
}

/// Each list of numbers holds indices into `selected`.
pub(super) struct Layout {
    table: String,
    selected: Vec<(Column, Form)>,
    /// Each with the JSON that comes before its value.
    fields: Vec<(usize, Vec<u8>)>,
    cursor: Vec<usize>,
    key: Vec<usize>,
    /// The cursor's, unless that is trusted.
    sequence: Option<u32>,
}

fn refused(why: String) -> Trouble {
    Trouble::new(Cause::Setup, why)
}

impl Layout {
    pub async fn of(connection: &mut Connection, input: &PostgresInput) -> Result<Self, Trouble> {
        let (table, statement) = (
            qualified(input.schema.as_deref(), &input.table),
            connection.prepared(DESCRIBE).await?,
        );
        let rows = connection.client.query(&statement, &[&table]).await?;
        let all = Vec::from_iter(rows.iter().map(|row| Column {
            name: row.get(0),
            type_id: row.get(1),
            type_name: row.get(2),
            is_required: row.get(3),
            rank: row.get(4),
            sequence: row.get::<_, Option<u32>>(5).zip(row.get(6)),
        }));
        if all.is_empty() || input.cursor.is_empty() {
            return Err(refused(format!(
                "there is no table or view {table}, or no `cursor` for it"
            )));
        }
        let mut primary = Vec::from_iter(all.iter().filter(|it| it.rank.is_some()));
        primary.sort_by_key(|column| column.rank);
        let primary = Vec::from_iter(primary.into_iter().map(|column| column.name.clone()));
        let mut selected = Vec::<(Column, Form)>::new();
        let mut select = |names: &mut dyn Iterator<Item = &String>| {
            let mut indices = Vec::new();
            for name in names {
                let column = all.iter().find(|column| column.name == *name);
                let column =
                    column.ok_or_else(|| refused(format!("{table} has no column `{name}`")))?;
                let index =
                    selected.iter().position(|it| it.0.name == *name).unwrap_or(selected.len());
                selected.extend(
                    (index == selected.len()).then(|| (column.clone(), Form::of(column.type_id))),
                );
                indices.extend((!indices.contains(&index)).then_some(index));
            }
            Ok::<_, Trouble>(indices)
        };
        let unlisted = all.iter().map(|column| &column.name).filter(|_| input.columns.is_empty());
        let fields = select(&mut input.columns.iter().chain(unlisted))?;
        // With the primary key no two rows tie.
        let cursor = select(&mut input.cursor.iter().chain(&primary))?;
        let key = select(&mut if input.key.is_empty() { &primary } else { &input.key }.iter())?;
        let field = |(place, index): (usize, usize)| {
            let name = serde_json::Value::from(selected[index].0.name.as_str());
            (index, format!("{}{name}:", if place == 0 { '{' } else { ',' }).into_bytes())
        };
        let fields = fields.into_iter().enumerate().map(field).collect();
        let first = (!input.trust_cursor).then_some(&selected[cursor[0]].0);
        if let Some((name, doubt)) = first.and_then(|it| Some((&it.name, it.doubt()?))) {
            return Err(refused(format!(
                "the cursor `{name}` {doubt}, so new rows could be missed; name a time or a plain sequence, or if it does rise or is read only once, set `trust_cursor = true`"
            )));
        }
        let sequence = first.and_then(|it| Some(it.sequence?.0));
        Ok(Self { table, selected, fields, cursor, key, sequence })
    }

    fn list(&self, indices: &[usize], each: impl Fn(usize, &Column) -> String) -> String {
        let items =
            indices.iter().enumerate().map(|(place, index)| each(place, &self.selected[*index].0));
        Vec::from_iter(items).join(", ")
    }

    /// A checkpoint means nothing in another order, nor if rows go to other shards.
    fn order(&self, shards: u32) -> String {
        let names = |indices| self.list(indices, |_, column| quoted(&column.name));
        let split =
            if shards > 1 { format!(", split by ({})", names(&self.key)) } else { String::new() };
        format!("{} by ({}){split}", self.table, names(&self.cursor))
    }

    /// Empty at the start.
    pub fn place_in(&self, checkpoint: Option<&str>, shards: u32) -> Result<Vec<String>, Trouble> {
        let (Some(checkpoint), order) = (checkpoint, self.order(shards)) else {
            return Ok(Vec::new());
        };
        match serde_json::from_str::<Place>(checkpoint) {
            Ok(place) if place.order == order && place.after.len() == self.cursor.len() => {
                Ok(place.after)
            }
            other => Err(refused(format!(
                "its checkpoint is of {}, not of {order}; change that back, or start over with `kollector seek JOB --to earliest`",
                other.map_or("another source".into(), |place| place.order)
            ))),
        }
    }

    pub fn checkpoint(&self, row: &Row, shards: u32) -> Result<String, Trouble> {
        let text = |index: &usize| {
            let mut text = Vec::new();
            let is_set = self.append_plain(row, *index, &mut text)?;
            let null = || {
                refused(format!(
                    "`{}` is in `cursor`, and is null in a row",
                    self.selected[*index].0.name
                ))
            };
            is_set.then(|| String::from_utf8_lossy(&text).into_owned()).ok_or_else(null)
        };
        let after = self.cursor.iter().map(text).collect::<Result<_, _>>()?;
        Ok(serde_json::json!(Place { order: self.order(shards), after }).to_string())
    }

    /// Its parameters, from `first` on, are the place.
    fn is_after(&self, first: usize) -> String {
        let place = self.list(&self.cursor, |at, column| {
            format!("${}::text::{}", first + at, column.type_name)
        });
        format!("({}) > ({place})", self.list(&self.cursor, |_, column| column.sql()))
    }

    /// Gives the newest cursor, and whether this is a standby, any cursor is null, its sequence has
    /// been set back, and any is in the future.
    pub fn horizon_query(&self, has_place: bool) -> String {
        let (Self { table, .. }, first) = (self, &self.selected[self.cursor[0]].0);
        let column = first.sql();
        // A row stamped next year waits for its time, or all until then would be passed.
        let is_past = match Type::from_oid(first.type_id) {
            Some(Type::TIMESTAMPTZ) => "<= now()",
            Some(Type::TIMESTAMP) => "<= localtimestamp",
            Some(Type::DATE) => "< current_date",
            _ => "IS NOT NULL",
        };
        let is_new = if has_place { self.is_after(1) } else { "true".into() };
        // Only among the rows that are yet to be read, so that the index can find them.
        let is_unread = match has_place {
            true => format!("{column} >= $1::text::{}", first.type_name),
            false => "true".into(),
        };
        let cursor = self.cursor.iter().map(|index| &self.selected[*index].0).enumerate();
        let has_nulls = cursor.filter(|(_, it)| !it.is_required).map(|(place, it)| {
            let rows = if place == 0 { "true" } else { &is_unread };
            format!(" OR EXISTS (SELECT FROM {table} source WHERE {rows} AND {} IS NULL)", it.sql())
        });
        let is_set_back = self.sequence.filter(|_| has_place).map_or("false".into(), |id| {
            let last = format!("CASE WHEN has_sequence_privilege({id}, 'SELECT, USAGE') THEN pg_sequence_last_value({id}) END");
            format!("coalesce({last} < $1::text::numeric, false)")
        });
        format!(
            "SELECT (SELECT {column}::text FROM {table} source WHERE {column} {is_past} AND {is_new} \
             ORDER BY {column} DESC LIMIT 1), pg_is_in_recovery(), false{}, {is_set_back}, \
             coalesce((SELECT NOT {column} {is_past} FROM {table} source WHERE {column} IS NOT NULL \
             ORDER BY {column} DESC LIMIT 1), false)",
            String::from_iter(has_nulls)
        )
    }

    /// Its parameters are the horizon, and then the place.
    pub fn page_query(&self, Fetch { shard, shards, size, .. }: &Fetch, has_place: bool) -> String {
        let columns =
            Vec::from_iter(self.selected.iter().map(|(column, form)| form.select(&column.sql())));
        let first = &self.selected[self.cursor[0]].0;
        let mut filter = format!("{} <= $1::text::{}", first.sql(), first.type_name);
        if has_place {
            filter += &format!(" AND {}", self.is_after(2));
        }
        if *shards > 1 {
            let split = self
                .list(if self.key.is_empty() { &self.cursor } else { &self.key }, |_, it| it.sql());
            filter += &format!(
                " AND abs(hashtextextended(concat_ws('|', {split}), 0) % {shards}) = {shard}"
            );
        }
        let (order, table) = (self.list(&self.cursor, |_, column| column.sql()), &self.table);
        let columns = columns.join(", ");
        format!(
            "SELECT {columns} FROM {table} source WHERE {filter} ORDER BY {order} FETCH FIRST {size} ROWS WITH TIES"
        )
    }

    /// Binary data of another type could be misread without an error.
    pub fn check_types(&self, columns: &[tokio_postgres::Column]) -> Result<(), Trouble> {
        let mut pairs = self.selected.iter().zip(columns);
        if pairs
            .all(|((own, form), sent)| *form == Form::Other || own.type_id == sent.type_().oid())
        {
            return Ok(());
        }
        Err(Trouble::new(Cause::Outage, format!("the columns of {} have just changed", self.table)))
    }

    /// Whether none comes from the server, whose own may have line breaks and any depth.
    pub fn writes_all_json(&self) -> bool {
        self.selected.iter().all(|(_, form)| *form != Form::Other)
    }

    pub fn ties(&self, a: &Row, b: &Row) -> bool {
        self.cursor.iter().all(|index| Cell::of(a, *index) == Cell::of(b, *index))
    }

    #[inline]
    fn append(&self, row: &Row, index: usize, out: &mut Vec<u8>) -> Result<(), Trouble> {
        let (column, form) = &self.selected[index];
        form.append(Cell::of(row, index), out)
            .ok_or_else(|| refused(format!("`{}` cannot be read", column.name)))
    }

    /// A string without its quotes, and anything else as its JSON. Returns `false` for a null.
    fn append_plain(&self, row: &Row, index: usize, out: &mut Vec<u8>) -> Result<bool, Trouble> {
        let (start, Some(bytes)) = (out.len(), Cell::of(row, index)) else { return Ok(false) };
        if self.selected[index].1 == Form::Text {
            out.extend_from_slice(bytes);
            return Ok(true);
        }
        self.append(row, index, out)?;
        if let Some(text) = (out[start] == b'"')
            .then(|| serde_json::from_slice::<String>(&out[start..]).ok())
            .flatten()
        {
            out.splice(start.., text.into_bytes());
        }
        Ok(true)
    }

    /// One column as plain text, and several as a JSON array. Returns whether there is a key.
    pub fn append_key(&self, row: &Row, out: &mut Vec<u8>) -> Result<bool, Trouble> {
        if let [only] = self.key[..] {
            return self.append_plain(row, only, out);
        }
        for (place, index) in self.key.iter().enumerate() {
            out.push(if place == 0 { b'[' } else { b',' });
            self.append(row, *index, out)?;
        }
        out.extend((!self.key.is_empty()).then_some(b']'));
        Ok(!self.key.is_empty())
    }

    pub fn append_value(&self, row: &Row, out: &mut Vec<u8>) -> Result<(), Trouble> {
        for (index, opening) in &self.fields {
            out.extend_from_slice(opening);
            self.append(row, *index, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}
