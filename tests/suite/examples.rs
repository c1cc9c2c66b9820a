//! Runs the examples on the pages of the docs, as they stand there.

use std::fs;

use rdkafka::Message;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ORDERS: [&str; 2] = [r#"{"order_id":1,"total":120}"#, r#"{"order_id":2}"#];

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap();
    let opened = text.split(&format!("```{language}\n")).skip(1).collect::<Vec<_>>();
    opened.iter().map(|block| block.split("```").next().unwrap().to_owned()).collect()
}

struct Outcome {
    log: String,
    receipts: Vec<String>,
    dead: usize,
}

/// Runs each example on two orders, with topics of its own.
async fn run_examples<const N: usize>(page: &str, url: &str) -> [Outcome; N] {
    let mut outcomes = Vec::new();
    for example in blocks(page, "toml") {
        let (orders, receipts) = (Topic::new(1).await, Topic::new(1).await);
        orders.send(ORDERS.map(|order| (0, "k".into(), order.into())));
        let example = example
            .replace("[\"orders\"]", &format!("['{}']", orders.name))
            .replace("\"receipts\"", &format!("'{}'", receipts.name))
            .replace("http://127.0.0.1:8080/orders", url);
        let site = Site::new(&format!(
            "app = '{}'\nadmin.listen = '127.0.0.1:0'\nkafka.brokers = ['{}']\n{example}",
            orders.name,
            brokers()
        ));
        std::os::unix::fs::symlink(format!("{ROOT}/examples"), site.path("examples")).unwrap();
        let run = async |arguments| {
            let variables =
                [("DATABASE_URL", url), ("HOOK_TOKEN", "token"), ("HOOK_SECRET", "whsec_c2VjcmV0")];
            Process::spawn(site.command(arguments).envs(variables), None).ended().await
        };
        run("check").await.assert(0, "ok");
        let log = run("run --until-drained").await.assert(0, "").stderr.clone();
        let dead = log.rsplit("dead=").next().unwrap().trim().parse().unwrap();
        outcomes.push(Outcome {
            log,
            receipts: receipts.messages().iter().map(|it| text(it.payload())).collect(),
            dead,
        });
    }
    outcomes.try_into().ok().expect("each example is expected")
}

fn assert_shows(page: &str, language: &str, script: &str) {
    assert_eq!(
        blocks(page, language),
        [fs::read_to_string(format!("{ROOT}/examples/scripts/{script}")).unwrap()]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn exec() {
    assert_shows("exec", "sh", "receipt.sh");
    let [shell] = run_examples("exec", "").await;
    assert_eq!(shell.receipts, ["receipt for order 1", "receipt for order 2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn pipe() {
    assert_shows("pipe", "python", "notify.py");
    let [python, node, enrich] = run_examples("pipe", "").await;
    for Outcome { log, dead, .. } in [python, node] {
        assert!(
            log.contains("order 1 is in") && log.contains("order 2 is in") && dead == 0,
            "{log}"
        );
    }
    assert_eq!(
        (enrich.receipts, enrich.dead),
        (vec![r#"{"order_id": 1, "total": 120, "large": true}"#.into()], 1)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn http() {
    let web = Web::new(|hit| if hit.body.contains("total") { 200 } else { 422 }).await;
    let [hook] = run_examples("http", &web.url()).await;
    assert_eq!(
        (web.hits().iter().map(|hit| &*hit.body).collect::<Vec<_>>(), hook.dead),
        (ORDERS.into(), 1)
    );
    assert!(
        web.hits()[0].header("authorization") == Some("Bearer token")
            && web.hits()[0].header("webhook-signature").is_some()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka() {
    let [copy] = run_examples("kafka", "").await;
    assert_eq!(copy.receipts, ORDERS);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres() {
    let database = Database::new(&blocks("postgres", "sql")[0]).await;
    let [store, mirror] = run_examples("postgres", &database.url()).await;
    assert_eq!(
        database.rows("SELECT order_id, total FROM orders ORDER BY 1").await,
        ["1|120.00", "2|NULL"]
    );
    assert_eq!((store.dead, mirror.dead), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn pull() {
    assert_shows("pull", "sh", "count.sh");
    let setup =
        blocks("pull", "sql").remove(0) + "INSERT INTO orders VALUES (1, 1.50, '2020-01-02')";
    let database = Database::alone(&setup).await;
    let [table, command] = run_examples("pull", &database.url()).await;
    assert_eq!(
        table.receipts,
        [r#"{"order_id":1,"total":1.50,"updated_at":"2020-01-02T00:00:00Z"}"#]
    );
    assert_eq!(command.receipts, ["1", "2", "3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn time() {
    for example in blocks("time", "toml") {
        Site::new(&format!("app = 'a'\n{example}")).run("check --offline").await.assert(0, ": ok");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn triggers() {
    let orders = Topic::new(1).await;
    orders.fill(0..2, 1);
    let example = blocks("triggers", "toml").remove(0).replace("[\"orders\"]", "['TOPIC']");
    let site = Site::of(&orders, &example.replace("path =", "roll.max_age = '3s', path ="));
    site.run("fire nightly").await.assert(0, "");
    let _copy = site.spawn("run");
    eventually("the report is written", || !site.lines("count").is_empty()).await;
    assert_eq!(site.lines("count")[0].trim(), "2");
}

/// A page's example, on this topic.
pub fn site_of(page: &str, index: usize, topic: &Topic, changes: &[(&str, &str)]) -> Site {
    let example = blocks(page, "toml").remove(index).replace("\"orders\"]", "'TOPIC']");
    let change = |example: String, (old, new): &(&str, &str)| {
        assert!(example.contains(old), "{old}");
        example.replace(old, new)
    };
    Site::of(topic, &changes.iter().fold(example, change))
}

async fn one_order() -> Topic {
    let topic = Topic::new(1).await;
    topic.send([(0, "k".into(), ORDERS[0].into())]);
    topic
}

#[tokio::test(flavor = "multi_thread")]
async fn formats() {
    let topic = Topic::new(1).await;
    let registry = Registry::after_writing(&topic, "avro_orders").await;
    let url = registry.url.replace("//", "//reader:open-sesame@");
    let site = site_of("formats", 0, &topic, &[("http://127.0.0.1:8081", &url)]);
    let ended = site.run("run --until-drained").await;
    assert_eq!(ended.assert(0, "").stdout.matches(r#""country":"NO""#).count(), 250);
}

#[tokio::test(flavor = "multi_thread")]
async fn expressions() {
    let topic = one_order().await;
    let ended = site_of("expressions", 0, &topic, &[]).run("run --until-drained").await;
    assert!(ended.assert(0, "").stdout.contains(r#""value":{"id":1,"total":120,"seen":"2"#));
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet() {
    let topic = one_order().await;
    let site = site_of("parquet", 0, &topic, &[]);
    site.run("run --until-drained").await.assert(0, "");
    let query =
        format!("SELECT order_id, total FROM '{}/*/*.parquet'", site.path("lake").display());
    assert_eq!(read_with("duckdb", &query).await, ["1|120.00"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn s3() {
    let (topic, bucket) = (one_order().await, Bucket::new());
    let changes = [
        ("s3://kollector", &*bucket.url),
        ("http://127.0.0.1:8333", &bucket.endpoint),
        ("${S3_SECRET}", "kollector-secret"),
    ];
    site_of("s3", 0, &topic, &changes).run("run --until-drained").await.assert(0, "");
    let query = format!("SELECT value FROM read_json('{}/*/*/*/*.jsonl.zst')", bucket.url);
    assert_eq!(read_with("duckdb", &query).await, [ORDERS[0]]);
}

/// They need servers of the reader's own, and `security` and `admin` test what they stand for.
#[tokio::test(flavor = "multi_thread")]
async fn the_fragments_for_access_are_valid() {
    for fragment in [blocks("configuration", "toml"), blocks("admin", "toml")].concat() {
        let site = Site::new(&format!("app = 'a'\njobs.j.handler.type = 'stdout'\n{fragment}"));
        fs::write(site.path("ca.pem"), "").unwrap();
        let variables =
            ["KAFKA_PASSWORD", "KOLLECTOR_TOKEN"].map(|it| (it, "sixteen-letters-long"));
        let check = Process::spawn(site.command("check --offline").envs(variables), None);
        check.ended().await.assert(0, ": ok");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn readme() {
    let [archive, table, hook] = blocks("../README", "toml").try_into().unwrap();
    let (database, web) =
        (Database::new(&blocks("postgres", "sql")[0]).await, Web::new(|_| 200).await);
    let stored = archive.replace("type = \"file\"\npath = \"data/{topic}/{date}\"\n", &table);
    let stored = stored.replace("postgres://shop@localhost/shop", &database.url());
    let hook = hook.replace("http://127.0.0.1:8080/orders", &web.url());
    let (topic, mut files) = (one_order().await, 0);
    for (index, text) in [archive + &hook, stored].iter().enumerate() {
        let text = text.replace("\"shop\"", &format!("'{}-{index}'", topic.name));
        let text = text.replace("[\"orders\"]", &format!("'{}'", topic.name));
        let site = Site::new(&text.replace("127.0.0.1:9092", &brokers()));
        site.run("run --until-drained").await.assert(0, "done=1");
        files += visible_files(&site.path(""))
            .iter()
            .filter(|it| it.starts_with(site.path("data")))
            .count();
    }
    assert_eq!((files, web.hits().len(), database.count("orders").await), (1, 1, 1));
}
