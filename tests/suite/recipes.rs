//! Runs the recipes as they stand in the docs.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::examples::{blocks, site_of};
use crate::support::*;

/// Changes a row, and returns the records that Debezium would write for that.
async fn change(database: &Database, random: &mut fastrand::Rng) -> Vec<(i32, Option<String>)> {
    let (id, number) = (random.i32(0..40), random.u16(..));
    let story = format!("repeat(md5('{number}'), 9), '\\x{number:04x}'");
    let (op, sql) = match (database.count(&format!("source WHERE id = {id}")).await, random.u8(..4))
    {
        (0, _) => ("c", format!("INSERT INTO source VALUES ({id}, 'new', 0.10, {story})")),
        (_, 0) => ("d", format!("DELETE FROM source WHERE id = {id}")),
        (_, 1) => (
            "u",
            format!("UPDATE source SET (name, story, photo) = (NULL, {story}) WHERE id = {id}"),
        ),
        _ => (
            "toast",
            format!("UPDATE source SET name = 'é{number}', credit = credit + 1.10 WHERE id = {id}"),
        ),
    };
    let row = "json_build_object('id', id, 'name', name, 'credit', credit::text, 'story', story, 'photo', encode(photo, 'base64'))";
    let mut after: Value =
        serde_json::from_str(&database.rows(&format!("{sql} RETURNING {row}")).await[0]).unwrap();
    let event = |op, before, after| {
        (id, Some(json!({ "before": before, "after": after, "op": op }).to_string()))
    };
    match op {
        "d" => vec![event(op, json!({ "id": id, "name": null }), Value::Null), (id, None)],
        "toast" => {
            after["story"] = "__debezium_unavailable_value".into();
            after["photo"] = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==".into();
            vec![event("u", Value::Null, after)]
        }
        _ => vec![event(op, Value::Null, after)],
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_equals_its_source_after_kills() {
    let setup = blocks("recipes", "sql").remove(0) + "CREATE TABLE source (LIKE customers)";
    let (database, topic) = (Database::new(&setup).await, Topic::new(3).await);
    let site = site_of(
        "recipes",
        0,
        &topic,
        &[("\"shop.public.customers\"", "'TOPIC'"), ("${DATABASE_URL}", &database.url())],
    );
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..4 {
        let service = site.spawn("run");
        service.logs("assigned").await;
        for _ in 0..300 {
            for (id, value) in change(&database, &mut random).await {
                let key = json!({ "id": id }).to_string();
                let mut record =
                    rdkafka::producer::BaseRecord::to(&topic.name).partition(id % 3).key(&key);
                record.payload = value.as_deref();
                topic.writer.send(record).unwrap();
            }
        }
        service.stop(Signal::KILL).await;
    }
    flush(&topic.writer);
    site.run("run --until-drained").await.assert(0, "");
    let rows = async |table| database.rows(&format!("SELECT * FROM {table} ORDER BY id")).await;
    assert!(rows("source").await.len() > 20);
    assert_eq!(rows("customers").await, rows("source").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn avro_becomes_a_lake_that_duckdb_queries() {
    let (topic, bucket) = (Topic::new(2).await, Bucket::new());
    let registry = Registry::after_writing(&topic, "avro_orders").await;
    let url = registry.url.replace("//", "//reader:open-sesame@");
    let changes = [
        ("http://127.0.0.1:8081", &*url),
        ("s3://kollector", &bucket.url),
        ("http://127.0.0.1:8333", &bucket.endpoint),
        ("${S3_SECRET}", "kollector-secret"),
    ];
    let site = site_of("recipes", 1, &topic, &changes);
    site.run("check").await.assert(0, "ok");
    site.run("run --until-drained").await.assert(0, "");
    let query = blocks("recipes", "sql").remove(1).replace("s3://kollector", &bucket.url);
    assert_eq!(
        read_with("duckdb", query.trim_end().trim_end_matches(';')).await,
        ["2027-01-02|DE|750|7537.50", "2027-01-02|NO|250|2512.50"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_topic_feeds_several_webhooks() {
    let (topic, web) = (Topic::new(1).await, Web::new(|_| 200).await);
    let orders = [
        r#"{"order_id": 1, "total": 1200.50, "country": "DE", "status": "new"}"#,
        r#"{"order_id": 2, "total": 5, "country": "NO", "status": "paid"}"#,
        r#"{"order_id": 3, "total": 5, "country": "NO", "status": "new"}"#,
    ];
    topic.send(orders.map(|order| (0, "user-7".into(), order.into())));
    let site = site_of("recipes", 2, &topic, &[("8080", &web.port.to_string())]);
    site.run("run --until-drained").await.assert(0, "");
    let show = |hit: &Hit| format!("{} {:?} {}", hit.head.uri, hit.header("x-customer"), hit.body);
    let mut hits = Vec::from_iter(web.hits().iter().map(show));
    hits.sort();
    assert_eq!(
        hits,
        [
            r#"/review None {"id":1,"total":1200.50}"#.into(),
            format!(r#"/shipping/NO/2 Some("user-7") {}"#, orders[1].replace(' ', ""))
        ]
    );
}
