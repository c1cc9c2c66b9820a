//! `filter`, `select` and expressions in requests, beside the rest of a job's policy.

use std::time::Duration;

use kollector::{Config, Expression, Failure, Handler, HttpOutput, Job, Rate, Record};

use crate::support::*;

fn cel(text: &str) -> Expression {
    Expression::new(text).unwrap()
}

fn orders(count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|n| {
        Record::new(format!(r#"{{"n": {n}, "total": 1.10}}"#)).with_key(format!("k{}", n % 7))
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn passed_records_keep_their_order_through_retries_and_errors_keep_the_original() {
    let seen = Seen::default();
    let kept = seen.clone();
    let handler = Handler::batch(move |batch: Vec<Record>| {
        let is_refused = batch.iter().any(|it| it.offset() == 300);
        let outcome = match () {
            () if is_refused => Err(Failure::reject("refused")),
            () if batch[0].offset() % 5 == 0 && batch[0].attempt() == 1 => {
                Err(Failure::retry("again"))
            }
            () => {
                batch.iter().for_each(|it| kept.push(it));
                Ok(())
            }
        };
        async { outcome }
    });
    let job = Job::new("job").filter(cel("value.n % 3 == 0")).select(cel("[value.n, value.total]"));
    let job = Offline::new(job.handler(handler).retry(quick_retry(30)));
    job.run(orders(3000).chain(values([r#"{"m": 1}"#, r#"{"n": "x"}"#]))).await;

    seen.assert_once_in_key_order(999);
    assert!(seen.records().iter().all(|it| text(it.value()) == format!("[{},1.10]", it.offset())));
    let dead = job.dead();
    assert_eq!(
        Vec::from_iter(dead.iter().map(|it| &it.0)),
        [r#"{"n": 300, "total": 1.10}"#, r#"{"m": 1}"#, r#"{"n": "x"}"#]
    );
    assert!(
        dead[1].1.contains("there is no `value.n`") && dead[2].1.contains("`value.n` is a string"),
        "{dead:?}"
    );
    assert_eq!((status(&job.app).done, status(&job.app).filtered), (2999, 2000));
}

#[tokio::test(flavor = "multi_thread")]
async fn filtered_records_cost_no_rate_and_end_no_outage() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    topic.fill(0..1000, 10);
    let job = topic.job().filter(cel("value == '999'")).handler(seen.handler());
    // Counted against the rate, the others would take far longer than a test waits.
    drain(topic.config(), job.rate(Rate::records(5, Duration::from_secs(1)))).await.unwrap();
    assert_eq!((seen.sorted_offsets(), topic.committed()), (vec![999], vec![1000]));

    let down = Handler::new(|_| async { Err(Failure::unavailable("down")) });
    let job = Offline::new(
        Job::new("job").filter(cel("value.n == 0")).handler(down).retry(quick_retry(1)),
    );
    job.offer(orders(1)).await;
    job.says("down").await;
    job.offer(orders(7).skip(1)).await;
    eventually("the others are left out", || status(&job.app).filtered == 6).await;
    assert!(says(&job.app, "down") && job.dead().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_holds_only_what_passes() {
    let app = started(
        Config::new("test"),
        Job::new("job").filter(cel("value.n > 7")).select(cel("value.n")),
    );
    app.offer("job", orders(10).collect(), PATIENCE).await.unwrap();
    let mut numbers = Vec::new();
    while numbers.len() < 2 {
        let lease = app.poll(PATIENCE).await.unwrap();
        numbers.extend(lease.records().iter().map(|it| text(it.value())));
        lease.finish(Ok(()));
    }
    numbers.sort();
    assert_eq!(numbers, ["8", "9"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filtered_archive_commits_to_the_end_and_try_shows_what_is_left_out() {
    let topic = Topic::new(2).await;
    topic.fill(0..20_000, 10);
    let handler = "type = 'file', path = 'out', encoding = 'value', roll.max_bytes = 500";
    let site = Site::with(&topic, &brokers(), "", handler).and("filter = 'int(value) % 100 == 4'");
    site.run_with_input("try job --input -", "3\n4\n").await.assert(0, "filtered");
    site.run("run --until-drained").await.assert(0, "");
    let files = visible_files(&site.path("out"));
    let lines = files.iter().map(|it| std::fs::read_to_string(it).unwrap().lines().count());
    assert_eq!((lines.sum::<usize>(), topic.committed()), (200, topic.ends()));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_record_steers_a_request_past_its_place() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let version = if matches!(protocol, Protocol::Http2) {
            kollector::HttpVersion::Http2
        } else {
            Default::default()
        };
        let web = Web::speaking(protocol, |_| 200).await;
        let mut output =
            HttpOutput::new(&format!("{}/{{value.to}}/x?q={{value.q}}", web.url())).unwrap();
        output.set_header("x-to", "{{{value.q}}}").unwrap();
        output.version = version;
        let job = Job::new("job").filter(cel("value.to != ''")).handler(Handler::http(output));
        let job = Offline::new(job.order(kollector::Order::Partition));
        job.run(values([
            r#"{"to": "a/b?c#é", "q": "ü&r=2"}"#,
            r#"{"to": 1.50, "q": true}"#,
            r#"{"to": "..", "q": 1}"#,
            r#"{"to": "a/../../b", "q": 1}"#,
            r#"{"to": "a", "q": "1\r\nx-more: 2"}"#,
            r#"{"to": null, "q": 1}"#,
        ]))
        .await;
        let show = |hit: &Hit| {
            format!("{} {}", hit.head.uri.path_and_query().unwrap(), hit.header("x-to").unwrap())
        };
        assert_eq!(
            Vec::from_iter(web.hits().iter().map(show)),
            [
                "/orders/a%2Fb%3Fc%23%C3%A9/x?q=%C3%BC%26r%3D2 {ü&r=2}",
                "/orders/1.50/x?q=true {true}"
            ]
        );
        let errors = Vec::from_iter(job.dead().into_iter().map(|it| it.1));
        let words = ["only dots", "only dots", "control character", "no text"];
        assert!(
            errors.len() == 4 && errors.iter().zip(words).all(|(it, words)| it.contains(words)),
            "{errors:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_that_lacks_fields_still_deletes_by_its_selected_key() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)",
    )
    .await;
    let topic = Topic::new(1).await;
    topic.send([(0, "1".into(), r#"{"order": 2, "gone": true}"#.into())]);
    let settings = format!(
        "[jobs.job]\nsource = {{ type = 'kafka', topics = 'TOPIC', format = 'json' }}\n\
 select = {{ id = 'value.order', n = 'value.total' }}\n\
 handler = {{ type = 'postgres', url = '{}', table = 't', upsert_key = 'id', delete_when = 'value.gone' }}",
        database.url()
    );
    Site::of(&topic, &settings).run("run --until-drained").await.assert(0, "");
    assert_eq!(database.rows("SELECT id FROM t").await, ["1"]);
}
