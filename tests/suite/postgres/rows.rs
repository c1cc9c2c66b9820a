//! Which columns a record fills, and what upserts leave behind.

use std::collections::BTreeMap;

use kollector::{Batch, Record};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_field_takes_its_default_and_a_keys_rows_keep_their_order() {
    let database = Database::new(
        "CREATE TABLE t (n serial, a int DEFAULT 7, b int, twice int GENERATED ALWAYS AS (2 * a) STORED);
         CREATE VIEW v AS SELECT n, a, b FROM t",
    )
    .await;
    let rows =
        [r#"{"a":1,"twice":0}"#, r#"{"b":2}"#, r#"{"b":0,"a":null,"\u0062":3}"#, r#"{"b":4}"#];
    Offline::new(storing(database.output("t")))
        .run(rows.map(|it| Record::new(it).with_key("k")))
        .await;
    Offline::new(storing(database.output("v"))).run(values([r#"{"b":5}"#])).await;
    assert_eq!(
        database.rows("TABLE t ORDER BY n").await,
        ["1|1|NULL|2", "2|7|2|14", "3|NULL|3|NULL", "4|7|4|14", "5|7|5|14"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn names_are_only_ever_names() {
    let database = Database::new(
        r#"CREATE TABLE "a.""; DROP" ("Select" int PRIMARY KEY, "x""); --" text, other text)"#,
    )
    .await;
    for upsert_key in [vec![], vec!["Select".to_owned()]] {
        let mut output = database.output("t");
        (output.schema, output.table) = (Some(database.schema.clone()), "a.\"; DROP".into());
        (output.columns, output.upsert_key) =
            (vec!["Select".into(), "x\"); --".into()], upsert_key);
        let value = format!(
            r#"{{"Select":1,"x\"); --":"{}","other":"no","unknown":1}}"#,
            output.upsert_key.len()
        );
        Offline::new(storing(output)).run(values([&value])).await;
    }
    assert_eq!(database.rows(r#"TABLE "a.""; DROP""#).await, ["1|1|NULL"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_row_is_buried_alone() {
    let database = Database::new(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE t (
         id int UNIQUE DEFERRABLE INITIALLY DEFERRED NOT NULL, parent int REFERENCES parent, at timestamptz)",
    )
    .await;
    let mut records: Vec<_> =
        (0..3000).map(|id| Record::new(format!(r#"{{"id":{id}}}"#))).collect();
    let bad = [
        (r#"{"id":5}"#, "23505"),
        (r#"{"id":null}"#, "23502"),
        (r#"{"id":-1,"parent":1}"#, "23503"),
        (r#"{"id":-1,"at":1798884000}"#, "epoch_unit"),
        ("[1]", "no object"),
        (r#"{"id":-1} x"#, "trailing characters"),
        ("{}", "no field"),
        ("null", "upsert_key"),
    ];
    for (index, (value, _)) in bad.iter().enumerate() {
        records.insert(
            300 * (index + 1),
            if *value == "null" { Record::tombstone("k") } else { Record::new(value) },
        );
    }
    let job = Offline::new(storing(database.output("t")));
    job.run(records).await;
    assert_eq!((database.count("t").await, job.dead().len()), (3000, bad.len()));
    for ((value, error), (expected, words)) in job.dead().iter().zip(bad) {
        assert!(value == expected && error.contains(words), "{value}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_table_column_or_partition_is_waited_for() {
    let database = Database::new("").await;
    let job = Offline::new(storing(database.output("t")));
    job.says("\"t\" does not exist").await;
    database.rows("CREATE TABLE t (id int, a int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)").await;
    job.offer(values([r#"{"id":1,"a":1}"#, r#"{"id":1,"b":2}"#, r#"{"id":2,"a":3}"#])).await;
    job.says("has no column `b`").await;
    // Of the same size, so that outdated binary data would be accepted.
    database.rows("ALTER TABLE t ADD b int, ALTER a TYPE real").await;
    job.says("no partition").await;
    eventually("the row before it is written", || status(&job.app).done == 2).await;
    database.rows("CREATE TABLE t2 PARTITION OF t DEFAULT").await;
    job.settled().await;
    assert_eq!(database.rows("TABLE t ORDER BY id, a").await, ["1|1|NULL", "1|NULL|2", "2|3|NULL"]);
    assert_eq!(job.dead(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn upserts_end_as_if_each_change_were_applied_alone() {
    for (seed, max_records) in [(1, 3), (2, 50), (3, 8192)] {
        let database =
            Database::new("CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT -1, b int)").await;
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        let change = |n: i32| {
            let id = random.u8(..30);
            let key = [format!("{id}"), format!("\"{id}\""), format!(r#"{{"id":{id}}}"#)]
                [random.usize(..3)]
            .clone();
            if random.u8(..5) == 0 {
                model.remove(&id);
                return Record::tombstone(key);
            }
            let row = model.entry(id).or_insert(["-1".to_owned(), "NULL".into()]);
            let mut fields = Vec::from_iter(random.bool().then(|| format!(r#""id":{id}"#)));
            for (name, cell) in ["a", "b"].into_iter().zip(row).filter(|_| random.bool()) {
                *cell = n.to_string();
                fields.push(format!(r#""{name}":{n}"#));
            }
            Record::new(format!("{{{}}}", fields.join(","))).with_key(key)
        };
        let records: Vec<_> = (0..400).map(change).collect();
        let mut output = database.output("t");
        output.upsert_key = vec!["id".into()];
        Offline::new(storing(output).batch(Batch { max_records, ..Batch::default() }))
            .run(records)
            .await;
        let expected: Vec<_> = model.iter().map(|(id, [a, b])| format!("{id}|{a}|{b}")).collect();
        assert_eq!(database.rows("TABLE t ORDER BY id").await, expected, "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_change_holds_back_all_later_ones() {
    let database =
        Database::new("CREATE TABLE t (a int, b text, v smallint, PRIMARY KEY (b, a))").await;
    let mut output = database.output("t");
    output.upsert_key = vec!["b".into(), "a".into()];
    let job = Offline::new(storing(output));
    let changes = [r#"{"a":1,"b":"x","v":1}"#, r#"{"a":2,"b":"x","v":100000}"#].map(Record::new);
    job.offer(changes.into_iter().chain([Record::tombstone(r#"{"b":"x","a":1}"#)])).await;
    job.says("the field `v` does not fit the type int2").await;
    assert_eq!(database.rows("TABLE t").await, ["1|x|1"]);
    database.rows("ALTER TABLE t ALTER v TYPE int").await;
    job.settled().await;
    assert_eq!((database.rows("TABLE t").await, job.dead()), (vec!["2|x|100000".into()], vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_cascades_only_after_the_changes_before_it() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t ON DELETE CASCADE);
         INSERT INTO t VALUES (1, NULL), (2, NULL), (3, 1), (4, 3)",
    )
    .await;
    let mut output = database.output("t");
    output.upsert_key = vec!["id".into()];
    Offline::new(storing(output))
        .run([Record::new(r#"{"id":3,"parent":2}"#), Record::tombstone("1")])
        .await;
    assert_eq!(database.rows("TABLE t ORDER BY id").await, ["2|NULL", "3|2", "4|3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trigger_refuses_one_row_and_a_spent_sequence_none() {
    let database = Database::new(
        "CREATE TABLE t (n serial, id int); ALTER SEQUENCE t_n_seq MAXVALUE 2;
         CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
             IF NEW.id = 0 THEN RAISE 'zero' USING errcode = 'X1234'; END IF; RETURN NEW; END$$;
         CREATE TRIGGER judge BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION judge()",
    )
    .await;
    let job = Offline::new(storing(database.output("t")));
    job.run(values([r#"{"id":0}"#])).await;
    job.offer(values([r#"{"id":1}"#, r#"{"id":2}"#])).await;
    job.says("maximum value").await;
    database.rows("ALTER SEQUENCE t_n_seq NO MAXVALUE").await;
    job.settled().await;
    assert_eq!((database.count("t").await, job.dead().len()), (2, 1));
}
