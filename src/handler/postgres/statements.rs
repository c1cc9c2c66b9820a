//! Writing a group of rows: straight into the table if `COPY` can, and else through a temporary one.

use std::hash::BuildHasher;
use std::pin::pin;

use futures_util::SinkExt;
use tokio_postgres::types::Type;

use super::connection::Connection;
use super::errors::Trouble;
use super::plan::{Action, Group};
use super::schema::{Column, Schema};
use super::settings::quoted;

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// Without a length or a precision, so that those are checked when the row is inserted.
fn type_name(base: &Type) -> String {
    format!("{}.{}", quoted(base.schema()), quoted(base.name()))
}

fn staged_value(column: &Column) -> String {
    let cast = if column.kind.is_binary() {
        String::new()
    } else {
        format!("::{}", type_name(&column.base))
    };
    format!("staged.{}{cast}", quoted(&column.name))
}

/// The statement that creates the temporary table, and its name.
fn stage(schema: &Schema) -> (String, String) {
    let columns = list(&schema.columns, |column| {
        format!(
            "{} {}",
            quoted(&column.name),
            type_name(column.kind.text_type().as_ref().unwrap_or(&column.base))
        )
    });
    let name = format!(
        "pg_temp.kollector_{:x}",
        foldhash::quality::FixedState::default().hash_one(&columns)
    );
    (format!("CREATE TEMPORARY TABLE IF NOT EXISTS {name} ({columns}) ON COMMIT DELETE ROWS"), name)
}

fn from_stage(schema: &Schema, action: Action, columns: &[usize], stage: &str) -> String {
    let name = |index: &usize| quoted(&schema.columns[*index].name);
    let (table, values) =
        (&schema.table, list(columns, |index| staged_value(&schema.columns[*index])));
    let insert = format!(
        "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {stage} AS staged",
        list(columns, name)
    );
    match action {
        Action::Append => insert,
        Action::Upsert => {
            let others = columns.iter().filter(|index| !schema.key.contains(index));
            let changes = list(others, |index| format!("{0} = excluded.{0}", name(index)));
            let verb = if changes.is_empty() { "NOTHING" } else { "UPDATE SET" };
            format!("{insert} ON CONFLICT ({}) DO {verb} {changes}", list(&schema.key, name))
        }
        Action::Delete => {
            let key = list(columns, |index| format!("kept.{}", name(index)));
            format!(
                "DELETE FROM {table} AS kept USING {stage} AS staged WHERE ({key}) = ({values})"
            )
        }
    }
}

async fn copy(
    connection: &mut Connection,
    schema: &Schema,
    table: &str,
    group: Group,
) -> Result<(), Trouble> {
    let columns = list(&group.columns, |index| quoted(&schema.columns[*index].name));
    let statement = connection
        .prepared(&format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary)"))
        .await?;
    let mut sink = pin!(connection.client.copy_in(&statement).await?);
    for piece in group.into_pieces() {
        sink.feed(bytes::Bytes::from(piece)).await?;
    }
    sink.finish().await?;
    Ok(())
}

pub(super) async fn write(
    connection: &mut Connection,
    schema: &Schema,
    groups: Vec<Group>,
) -> Result<(), Trouble> {
    let mut is_stage_used = false;
    for group in groups {
        let is_binary = group.columns.iter().all(|index| schema.columns[*index].kind.is_binary());
        if group.action == Action::Append && is_binary && !schema.needs_insert {
            copy(connection, schema, &schema.table, group).await?;
            continue;
        }
        let (create, stage) = stage(schema);
        let apply = from_stage(schema, group.action, &group.columns, &stage);
        let was_used = std::mem::replace(&mut is_stage_used, true);
        connection
            .client
            .batch_execute(&if was_used { format!("TRUNCATE {stage}") } else { create })
            .await?;
        copy(connection, schema, &stage, group).await?;
        connection.client.batch_execute(&apply).await?;
    }
    Ok(())
}

/// Has the server judge the rights and the index that writing needs, without running a trigger.
pub(super) async fn rehearse(connection: &Connection, schema: &Schema) -> Result<(), Trouble> {
    let (create, stage) = stage(schema);
    let sql = if schema.key.is_empty() {
        format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", schema.table)
    } else {
        let is_plain =
            |index: &usize| schema.key.contains(index) || schema.columns[*index].defaults_to_null;
        let columns: Vec<usize> = (0..schema.columns.len()).filter(is_plain).collect();
        let upsert = from_stage(schema, Action::Upsert, &columns, &stage);
        let delete = from_stage(schema, Action::Delete, &schema.key, &stage);
        format!("{create}; EXPLAIN {upsert}; EXPLAIN {delete}")
    };
    Ok(connection.client.batch_execute(&sql).await?)
}
