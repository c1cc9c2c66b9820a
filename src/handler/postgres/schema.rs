//! The table's columns, as the server describes them.

use foldhash::HashMap;
use tokio_postgres::types::Type;

use super::PostgresOutput;
use super::connection::Connection;
use super::errors::{Cause, Trouble};
use super::values::Kind;

const DESCRIBE: &str = "\
    SELECT attname::text, atttypid, attgenerated <> '', \
        atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL OR relkind = 'v', \
        relrowsecurity OR relhasrules, relhastriggers \
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid JOIN pg_type ON pg_type.oid = atttypid \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

#[derive(PartialEq, Eq)]
struct Facts {
    name: String,
    type_id: u32,
    is_generated: bool,
    has_default: bool,
    /// Of the table: `COPY` knows nothing of views, rules and row security.
    needs_insert: bool,
    /// Of the table, foreign keys included.
    has_triggers: bool,
}

/// Cheap enough to fetch for each transaction. Binary data written for an outdated type could be
/// misread without an error.
#[derive(PartialEq, Eq)]
pub(super) struct Description(Vec<Facts>);

impl Description {
    pub async fn fetch(connection: &mut Connection, table: &str) -> Result<Self, Trouble> {
        let statement = connection.prepared(DESCRIBE).await?;
        let rows = connection.client.query(&statement, &[&table]).await?;
        let facts = rows.iter().map(|row| Facts {
            name: row.get(0),
            type_id: row.get(1),
            is_generated: row.get(2),
            has_default: row.get(3),
            needs_insert: row.get(4),
            has_triggers: row.get(5),
        });
        Ok(Self(facts.collect()))
    }
}

pub(super) struct Column {
    pub name: String,
    /// For a domain, the type under it.
    pub base: Type,
    pub kind: Kind,
    /// Whether writing a null is the same as leaving it out.
    pub defaults_to_null: bool,
}

/// What a record's field is for.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Column(usize),
    Ignored,
    Missing,
}

pub(super) struct Schema {
    pub description: Description,
    /// Quoted for SQL.
    pub table: String,
    /// Those that may be written, in the table's order.
    pub columns: Vec<Column>,
    /// The rising indices of `upsert_key`.
    pub key: Vec<usize>,
    pub needs_insert: bool,
    uses: HashMap<String, Use>,
    of_other_fields: Use,
}

impl Schema {
    /// The table must be locked against changes since it was described.
    pub async fn load(
        connection: &Connection,
        description: Description,
        output: &PostgresOutput,
    ) -> Result<Self, Trouble> {
        let table = output.qualified(&output.table);
        // Only running it would need the right to read.
        let all = connection.client.prepare(&format!("SELECT * FROM {table}")).await?;
        let listed: Vec<&String> = output.columns.iter().chain(&output.upsert_key).collect();
        let (mut columns, mut uses) = (Vec::new(), HashMap::default());
        for (facts, typed) in description.0.iter().zip(all.columns()) {
            let is_written =
                !facts.is_generated && (output.columns.is_empty() || listed.contains(&&facts.name));
            uses.insert(
                facts.name.clone(),
                if is_written { Use::Column(columns.len()) } else { Use::Ignored },
            );
            if is_written {
                let (name, base) = (facts.name.clone(), typed.type_().clone());
                let kind = Kind::of(&base, output.epoch_unit);
                columns.push(Column { name, base, kind, defaults_to_null: !facts.has_default });
            }
        }
        let index_of = |name: &String| match uses.get(name) {
            Some(Use::Column(index)) => Ok(*index),
            _ => Err(Trouble::new(
                Cause::Setup,
                format!("the table {table} has no column `{name}` that can be written"),
            )),
        };
        output.columns.iter().try_for_each(|name| index_of(name).map(drop))?;
        let mut key = output.upsert_key.iter().map(index_of).collect::<Result<Vec<_>, _>>()?;
        key.sort_unstable();
        key.dedup();
        let needs_insert = description.0.iter().any(|facts| facts.needs_insert);
        let of_other_fields = if output.columns.is_empty() { Use::Missing } else { Use::Ignored };
        Ok(Self { description, table, columns, key, needs_insert, uses, of_other_fields })
    }

    /// Whether deleting one row can touch others.
    pub fn deletes_may_cascade(&self) -> bool {
        self.description.0.iter().any(|facts| facts.has_triggers)
    }

    /// Fields mostly come in the table's order, so the `likely` column is tried first.
    #[inline]
    pub fn use_of(&self, field: &str, likely: usize) -> Use {
        if self.columns.get(likely).is_some_and(|column| column.name == field) {
            return Use::Column(likely);
        }
        self.uses.get(field).copied().unwrap_or(self.of_other_fields)
    }
}
