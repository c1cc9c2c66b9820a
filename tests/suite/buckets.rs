//! The `s3` handler, against a real server.

use rustix::process::Signal;

use crate::support::*;

/// How many lines there are, how many differ, and the highest.
async fn tally(bucket: &Bucket, files: &str) -> String {
    let lines = format!(
        "read_csv('{}/{files}', header = false, columns = {{'n': 'text'}}, hive_partitioning = false)",
        bucket.url
    );
    read_with(
        "duckdb",
        &format!("SELECT count(*), count(DISTINCT n), max(trim(n)::int) FROM {lines}"),
    )
    .await
    .remove(0)
}

fn archiving(topic: &Topic, handler: &str, more: &str) -> Site {
    Site::with(topic, &brokers(), QUICK_GROUP, &format!("{handler}, encoding = 'value'{more}"))
        .and("retry = { backoff = '10ms', max_backoff = '100ms' }")
}

#[tokio::test(flavor = "multi_thread")]
async fn each_record_is_stored_once_through_lost_answers_an_outage_and_kills() {
    let (topic, bucket) = (Topic::new(2).await, Bucket::new());
    let proxy = Proxy::to(bucket.address()).await;
    let handler = bucket.handler("p={partition}").replace(bucket.address(), &proxy.address);
    let site = archiving(&topic, &handler, ", roll.max_age = '50ms'");
    let mut sent = 0;
    let mut send = || {
        topic.fill(sent..sent + 1000, 10);
        sent += 1000;
        sent
    };
    let steps: [&[u8]; 5] =
        [b"partNumber=", b".staged-", b"if-none-match", b"<CompleteMultipartUpload", b"DELETE "];
    for step in steps {
        let service = site.spawn("run");
        for fault in [Fault::LoseAnswerTo(step), Fault::FreezeAfter(step)] {
            send();
            eventually("it has caught up", || topic.committed() == topic.ends()).await;
            proxy.set(Some(fault));
            send();
            eventually("the fault has happened", || !proxy.is_armed()).await;
        }
        service.stop(Signal::KILL).await;
    }
    proxy.set(Some(Fault::Down));
    let (sent, service) = (send(), site.spawn("run"));
    service.logs("cannot write files in s3://kollector/test-").await;
    proxy.set(None);
    eventually("it has caught up", || topic.committed() == topic.ends()).await;
    assert_eq!(tally(&bucket, "p=*/*.jsonl").await, format!("{sent}|{sent}|{}", sent - 1));
    assert!(topic.dead_letters().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_goes_in_parts_and_a_moved_group_repeats_nothing() {
    let (topic, bucket) = (Topic::new(1).await, Bucket::new());
    topic.send((0..20_000).map(|n| (0, "k".into(), format!("{n:>1000}"))));
    let site = archiving(&topic, &bucket.handler("a b/é"), "");
    for _ in 0..2 {
        site.run("run --until-drained").await.assert(0, "");
        assert_eq!(tally(&bucket, "a b/é/*.jsonl").await, "20000|20000|19999");
        topic.commit(0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_ignores_conditions_gets_no_record() {
    let careless = |_: &Hit| Answer {
        status: 200,
        headers: vec![("etag", "\"1\"".into())],
        body: "<ListBucketResult/>".into(),
        ..Answer::default()
    };
    let (topic, web) = (Topic::new(1).await, Web::new(careless).await);
    topic.fill(0..1, 1);
    let bucket = Bucket { endpoint: format!("http://127.0.0.1:{}", web.port), ..Bucket::new() };
    let site = archiving(&topic, &bucket.handler(""), "");
    for command in ["check", "run --until-drained"] {
        site.run(command).await.assert(1, "ignores conditional writes");
    }
    assert!(
        web.hits()
            .iter()
            .all(|hit| hit.head.method == "GET" || hit.head.uri.path().contains(".probe-"))
            && topic.committed() <= vec![0]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_key_or_prefix_is_named_and_no_secret_is_shown() {
    let (topic, bucket) = (Topic::new(1).await, Bucket::new());
    let wrong =
        archiving(&topic, &bucket.handler("").replace("kollector-secret", "open-sesame"), "");
    let ended = wrong.run("check").await;
    assert!(!format!("{:?}", ended.assert(1, "SignatureDoesNotMatch")).contains("sesame"));
    let misspelt = bucket.handler("").replace("s3://kollector/", "s3://");
    archiving(&topic, &misspelt, "").run("check").await.assert(1, "NoSuchBucket");
    archiving(&topic, &bucket.handler("../{topic}"), "")
        .run("check --offline")
        .await
        .assert(2, "`..`");
}
