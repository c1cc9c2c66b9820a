//! The `postgres` source.

use std::collections::BTreeSet;
use std::time::Duration;

use kollector::{Job, PostgresInput, PullSource};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn reading(database: &Database, table: &str, cursor: &str) -> PullSource {
    let mut input = PostgresInput::new(&database.url(), table, cursor.split(',')).unwrap();
    input.settle = Duration::ZERO;
    let mut source = PullSource::postgres(input);
    (source.fetch, source.idle_delay) = (7, millis(50));
    source
}

fn ids(seen: &Seen) -> Vec<i64> {
    let mut ids = Vec::from_iter(
        seen.records().iter().map(|it| it.json::<Value>().unwrap()["id"].as_i64().unwrap()),
    );
    ids.sort();
    ids
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_whose_cursors_tie_come_once_from_tables_and_views_in_any_shards() {
    let database = Database::alone(
        "CREATE TABLE t (id int PRIMARY KEY, \"At\" timestamptz NOT NULL);
         INSERT INTO t SELECT n, '2020-01-01'::timestamptz + n % 3 * interval '1.5 us' FROM generate_series(1, 100) n;
         CREATE VIEW v AS SELECT * FROM t",
    )
    .await;
    for (table, shards) in [("t", 1), ("v", 1), ("t", 3), ("v", 2)] {
        let (topic, seen, mut source) =
            (Topic::new(1).await, Seen::default(), reading(&database, table, "At"));
        source.shards = shards;
        for _ in 0..2 {
            drain(topic.config(), Job::new("job").pull(source.clone()).handler(seen.handler()))
                .await
                .unwrap();
        }
        assert_eq!(ids(&seen), Vec::from_iter(1..=100), "{table}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_late_commit_nor_a_row_of_next_year_makes_it_skip_one() {
    let database = Database::alone(
        "CREATE TABLE t (id int, at timestamptz DEFAULT now());
         INSERT INTO t VALUES (0, now() + interval '1 year'), (1, now())",
    )
    .await;
    let (topic, seen, late) = (Topic::new(1).await, Seen::default(), database.another().await);
    let app = started(
        topic.config(),
        Job::new("job").pull(reading(&database, "t", "at")).handler(seen.handler()),
    );
    eventually("the first row has run", || seen.len() == 1).await;
    // It has its time, but no transaction id yet.
    late.rows("BEGIN; SELECT now()").await;
    database.rows("INSERT INTO t VALUES (3)").await;
    eventually("it says what it waits for", || says(&app, "an open transaction")).await;
    late.rows("INSERT INTO t VALUES (2); COMMIT").await;
    eventually("both have run", || seen.len() == 3).await;
    assert_eq!(ids(&seen), [1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn values_are_those_of_the_servers_own_json() {
    let database = Database::alone(
        r#"CREATE DOMAIN amount AS numeric; CREATE TYPE mood AS ENUM ('ok');
           CREATE TABLE t (id int8 PRIMARY KEY, small int2, n amount, f float8, b bool, s varchar(9), c char(3), u uuid,
                           plain timestamp, zoned timestamptz, day date, j jsonb, list int[], m mood, bytes bytea);
           INSERT INTO t VALUES (-9223372036854775808, -32768, 'NaN', 1e100, true, E'"\\\né', 'a', gen_random_uuid(),
               '1969-12-31 23:59:59.5', '2027-01-02 11:00:00.000001+01', '2027-01-02', '{"a": [1.10]}', '{1,2}', 'ok', '\x00ff');
           INSERT INTO t (id, plain, zoned) VALUES (0, '-infinity', 'infinity');
           SELECT setseed(0);
           INSERT INTO t (id, n) SELECT i, round(((random() - 0.5) * 10 ^ (i % 40 - 20))::numeric, i % 23 - 3) FROM generate_series(1, 900) i"#,
    )
    .await;
    let (topic, seen, mut source) =
        (Topic::new(1).await, Seen::default(), reading(&database, "t", "id"));
    source.fetch = 400;
    drain(topic.config(), Job::new("job").pull(source).handler(seen.handler())).await.unwrap();
    let ours = BTreeSet::from_iter(
        seen.records().iter().map(|it| format!("{}|{}", text(it.key()), text(it.value()))),
    );
    let theirs =
        database.rows("SELECT id, replace(row_to_json(t)::text, '+00:00', 'Z') FROM t").await;
    assert_eq!(
        ours.symmetric_difference(&BTreeSet::from_iter(theirs)).take(4).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_cannot_be_followed_safely_is_refused() {
    let (topic, database) = (
        Topic::new(1).await,
        Database::alone(
            "CREATE TABLE t (id serial, n int, other int DEFAULT 0, u uuid, cached int GENERATED ALWAYS AS IDENTITY (CACHE 9)); INSERT INTO t VALUES (DEFAULT), (DEFAULT)",
        )
        .await,
    );
    let source = format!(
        "type = 'postgres', url = '{}', table = 't', cursor = 'id', settle = '0s'",
        database.url()
    );
    let site =
        Site::of(&topic, &format!("[jobs.job]\nhandler.type = 'stdout'\nsource = {{ {source} }}"));
    site.run("run --until-drained").await.assert(0, r#""value":{"id":1,"n":null,"other":0"#);
    for (from, to, command, words) in [
        ("table = 't'", "table = 't\"; --'", "check", "there is no table or view"),
        ("'id'", "'u'", "check", "is of the type uuid"),
        ("'id'", "'cached'", "check", "a sequence that caches"),
        ("'id'", "'ID'", "check", "has no column `ID`"),
        ("'id'", "'n'", "check", "is null in some rows"),
        ("'id'", "['id', 'n']", "check", "is null in some rows"),
        ("'id'", "['id', 'other']", "run --until-drained", "start over with `kollector seek"),
    ] {
        site.edit(from, to);
        assert!(!site.run(command).await.assert(1, words).stderr.contains("secret"));
        site.edit(to, from);
    }
    database.rows("TRUNCATE t RESTART IDENTITY; INSERT INTO t DEFAULT VALUES").await;
    site.run("run --until-drained").await.assert(1, "sequence is behind the checkpoint");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sharded_table_that_is_being_written_reaches_a_topic_while_copies_are_killed() {
    let database = Database::alone("CREATE TABLE t (id serial PRIMARY KEY)").await;
    let (topic, url) = (Topic::new(1).await, database.url());
    let site = Site::of(
        &topic,
        &format!(
            "[jobs.job]\nhandler = {{ type = 'kafka', topic = 'TOPIC' }}
             source = {{ type = 'postgres', url = '{url}', table = 't', cursor = 'id', shards = 4, settle = '0s', idle_delay = '20ms' }}"
        ),
    );
    let (mut copies, late) =
        (Vec::from_iter((0..3).map(|_| site.spawn("run"))), database.another().await);
    for round in 0..60 {
        late.rows("BEGIN; INSERT INTO t SELECT FROM generate_series(1, 10)").await;
        database
            .rows("INSERT INTO t SELECT FROM generate_series(1, 90); SELECT pg_sleep(0.1)")
            .await;
        late.rows("COMMIT").await;
        if round % 20 == 19 {
            eventually("rows flow", || topic.ends()[0] > round * 10).await;
            copies.remove(0).stop(Signal::KILL).await;
            copies.push(site.spawn("run"));
        }
    }
    let keys =
        || BTreeSet::from_iter(topic.messages().iter().map(|it| text(rdkafka::Message::key(it))));
    eventually("no row is missing", || topic.ends()[0] >= 6000 && keys().len() == 6000).await;
}
