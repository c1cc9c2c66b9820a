//! Exactly once, through kills, outages, lost answers and frozen owners.

use std::ops::Range;

use kollector::{Handler, PostgresOutput, Record};
use rustix::process::Signal;

use crate::support::*;

fn row(id: usize) -> String {
    format!(r#"{{"id":{id}}}"#)
}

fn fill(topic: &Topic, ids: Range<usize>) {
    topic.send(ids.map(|id| (id as i32 % topic.partitions, id.to_string(), row(id))));
}

async fn assert_each_once(database: &Database, count: usize) {
    assert_eq!(
        database.rows("SELECT count(*), count(DISTINCT id), max(id) + 1 FROM t").await,
        [format!("{count}|{count}|{count}")]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_record_is_stored_once_through_kills_and_a_rewind() {
    let (topic, database) = (Topic::new(4).await, Database::new("CREATE TABLE t (id int)").await);
    let handler = format!("type = 'postgres', url = '{}', table = 't'", database.url());
    let site = Site::with(&topic, &brokers(), QUICK_GROUP, &handler).and("batch.max_records = 100");
    fill(&topic, 0..60_000);
    for _ in 0..3 {
        let (before, service) = (database.count("t").await, site.spawn("run"));
        let grown = async {
            while database.count("t").await == before {
                tokio::time::sleep(millis(5)).await
            }
        };
        tokio::time::timeout(PATIENCE, grown).await.unwrap();
        service.stop(Signal::KILL).await;
    }
    site.run("run --until-drained").await.assert(0, "");
    topic.commit(0);
    site.run("run --until-drained").await.assert(0, "");
    assert_each_once(&database, 60_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_or_a_lost_answer_repeats_and_buries_nothing() {
    let (database, proxy) =
        (Database::new("CREATE TABLE t (id int)").await, Proxy::to(&server_address()).await);
    let job =
        Offline::new(storing(PostgresOutput::new(&database.url_through(&proxy), "t").unwrap()));
    let rows = |ids: Range<usize>| ids.map(|id| Record::new(row(id)));
    job.run(rows(0..10)).await;
    proxy.set(Some(Fault::LoseAnswerTo(b"COMMIT\0")));
    job.run(rows(10..20)).await;
    assert!(!proxy.is_armed() && status(&job.app).failed_calls > 0);

    proxy.set(Some(Fault::Down));
    job.offer(rows(20..30)).await;
    eventually("it has been tried often", || status(&job.app).failed_calls > 30).await;
    job.says("unavailable").await;
    proxy.set(None);
    job.settled().await;
    assert_each_once(&database, 30).await;
    assert_eq!(job.dead(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_froze_in_a_copy_or_after_it_is_ended() {
    let (database, proxy) = (
        Database::new("CREATE TABLE t (id int PRIMARY KEY)").await,
        Proxy::to(&server_address()).await,
    );
    let output = PostgresOutput::new(&database.url_through(&proxy), "t").unwrap();
    let job = Offline::new(storing(output).timeout(millis(1000)));
    // The first bytes of the data, and the end of the data followed by a Sync.
    for (id, bytes) in [&b"PGCOPY"[..], b"c\0\0\0\x04S\0\0\0\x04"].into_iter().enumerate() {
        proxy.set(Some(Fault::FreezeAfter(bytes)));
        job.run([Record::new(row(id))]).await;
        assert!(!proxy.is_armed());
    }
    assert_each_once(&database, 2).await;
    assert_eq!(job.dead(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_is_too_slow_for_the_timeout_is_halved() {
    let database = Database::new(
        "CREATE TABLE t (id int);
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NEW; END';
         CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    .await;
    let job = Offline::new(storing(database.output("t")).timeout(millis(1000)));
    job.run((0..16).map(|id| Record::new(row(id)))).await;
    assert_each_once(&database, 16).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_from_a_later_release_stops_the_job() {
    let (topic, database) = (Topic::new(1).await, Database::new("CREATE TABLE t (id int)").await);
    let run =
        || drain(topic.config(), topic.job().handler(Handler::postgres(database.output("t"))));
    fill(&topic, 0..3);
    run().await.unwrap();
    let stored = database.rows("UPDATE kollector_progress SET version = version + 1 RETURNING target, consumer_group, topic, partition, version - 1, next_offset").await;
    assert_eq!(stored, [format!("t|{}|{}|0|1|3", topic.group(), topic.name)]);
    fill(&topic, 3..4);
    assert!(run().await.unwrap_err().to_string().contains("a later release"));
}

/// Each start is one step further when it is killed, until a whole transaction has got through.
#[tokio::test(flavor = "multi_thread")]
async fn a_crash_at_each_step_of_opening_and_writing_stores_each_record_once() {
    let (topic, database) = (Topic::new(1).await, Database::new("CREATE TABLE t (id int)").await);
    let proxy = Proxy::to(&server_address()).await;
    let handler =
        format!("type = 'postgres', url = '{}', table = 't'", database.url_through(&proxy));
    // The same member, started again, need not wait for its own session to time out.
    let site = Site::with(&topic, &brokers(), "properties.'group.instance.id' = 'one'", &handler);
    let (mut steps, mut sent) = (0, 0);
    while database.count("t").await == 0 {
        steps += 1;
        fill(&topic, sent..sent + 3);
        sent += 3;
        proxy.set(Some(Fault::HangAfter(steps)));
        let service = site.spawn("run");
        let got_that_far = async {
            while proxy.is_armed() && database.count("t").await == 0 {
                tokio::time::sleep(millis(5)).await;
            }
        };
        tokio::time::timeout(PATIENCE, got_that_far).await.unwrap();
        service.stop(Signal::KILL).await;
        let is_busy = "SELECT FROM pg_locks WHERE relation = 't'::regclass";
        while !database.rows(is_busy).await.is_empty() {
            tokio::time::sleep(millis(5)).await;
        }
    }
    assert!(steps > 10, "only {steps} steps were seen");
    proxy.set(None);
    fill(&topic, sent..sent + 3);
    site.run("run --until-drained").await.assert(0, "");
    assert_each_once(&database, sent + 3).await;
}
