//! What is committed: through gaps, transactions, refusals, retention and crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use kollector::{Config, Failure, Handler, Job, OnGap};
use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rustix::process::Signal;

use crate::support::*;

fn continuing(mut job: Job) -> Job {
    job.source.as_mut().unwrap().on_gap = OnGap::Continue;
    job
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_pass_compacted_gaps_and_an_unfinished_record_that_vanished() {
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let (topic, seen) = (
        Topic::named(format!("compact-{}", fastrand::u64(..)), 1, &settings).await,
        Seen::default(),
    );
    topic.fill(0..8, 8);
    let fails_on_five =
        Handler::blocking(|it| if it.offset() == 5 { Err("no".into()) } else { Ok(()) });
    let app = started(topic.config(), topic.job().handler(fails_on_five));
    eventually("all others are done", || status(&app).done == 7).await;
    app.shutdown().await.unwrap();
    assert_eq!(topic.committed(), [5]);

    topic.send((0..100_000).map(|_| (0, "k5".into(), "newer".into())));
    eventually("the topic is compacted", || {
        topic.send([(0, "k5".into(), "rolls the segment".into())]);
        read_all(&topic.name).len() < 100
    })
    .await;
    drain(topic.config(), topic.job().handler(seen.handler())).await.unwrap();
    assert!(seen.sorted_offsets()[0] >= 100_007);
    assert_eq!(topic.committed(), topic.ends());
}

#[tokio::test(flavor = "multi_thread")]
async fn aborted_records_never_run_and_the_lag_reaches_zero() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    let writer: Writer = client(&[("transactional.id", &topic.name)]).create().unwrap();
    writer.init_transactions(PATIENCE).unwrap();
    for commits in [true, false] {
        writer.begin_transaction().unwrap();
        (0..3)
            .for_each(|_| writer.send(BaseRecord::<(), _>::to(&topic.name).payload("v")).unwrap());
        flush(&writer);
        if commits {
            writer.commit_transaction(PATIENCE)
        } else {
            writer.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
    eventually("both markers are written", || topic.ends() == [8]).await;
    drain(topic.config(), topic.job().handler(seen.handler())).await.unwrap();
    assert_eq!((seen.sorted_offsets(), topic.committed()), (vec![0, 1, 2], vec![8]));
}

#[tokio::test(flavor = "multi_thread")]
async fn refused_commits_are_reported_and_retried() {
    let broker = embedded_broker();
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_COMMIT_OFFSET_SIZE; 3];
    broker.request_errors(RDKafkaApiKey::OffsetCommit, &refusals);
    // A new cluster answers so at first, which must not fail a job that runs until drained.
    broker.request_errors(
        RDKafkaApiKey::OffsetFetch,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR; 3],
    );

    let mut config = Config::new("test");
    config.kafka.brokers = vec![broker.bootstrap_servers()];
    let app = started(config, Job::new("other"));
    let seen = Seen::default();
    let job = app
        .register_job(Job::new("job").topics(["orders"]).handler(seen.handler()).until_drained())
        .unwrap();
    eventually("the refusal is reported", || {
        format!("{:?}", app.status()).contains("cannot commit")
    })
    .await;
    assert_eq!(job.ended().await.unwrap().done, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_whose_commits_are_gone_starts_anew_and_says_so() {
    let topic = Topic::new(1).await;
    topic.fill(0..3, 3);
    let site = Site::printing(&topic);
    site.run("run --until-drained").await.assert(0, "`start`");
    let resumed = site.run("run --until-drained").await;
    assert!(resumed.stdout.is_empty() && !resumed.stderr.contains("`start`"), "{resumed:?}");

    admin()
        .delete_groups(&[&topic.group()], &AdminOptions::new())
        .await
        .unwrap()
        .remove(0)
        .unwrap();
    let anew = site.run("run --until-drained").await;
    assert_eq!(
        anew.assert(0, "commits have expired; it begins where `start` says").stdout.lines().count(),
        3
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_passing_the_commit_halts_or_continues_as_told() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    topic.fill(0..10, 10);
    drain(topic.config(), topic.job().handler(Seen::default().handler())).await.unwrap();
    topic.fill(10..60, 10);
    topic.delete_below(50).await;

    Site::printing(&topic).run("check").await.assert(1, "offsets 10 to 49 were deleted unread");
    let job = topic.job().handler(seen.handler());
    let halted = drain(topic.config(), job.clone()).await.unwrap_err().to_string();
    assert!(
        halted.contains("offsets 10 to 49 were deleted unread") && halted.contains("on_gap"),
        "{halted}"
    );
    assert_eq!((seen.len(), topic.committed()), (0, vec![10]));
    drain(topic.config(), continuing(job)).await.unwrap();
    assert_eq!(seen.sorted_offsets(), Vec::from_iter(50..60));
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_passing_a_running_job_lets_it_finish_what_it_holds() {
    let (topic, seen, latch) = (Topic::new(1).await, Seen::default(), Latch::default());
    topic.fill(0..50_000, 1);
    let mut config = topic.config();
    config.queue.max_records = 10;
    config.queue.max_bytes = 1 << 20;
    let app = started(config, topic.job().handler(latch.handler(&seen, |_| true)));
    eventually("the queue is full", || status(&app).queued_records == 10).await;
    topic.delete_below(49_990).await;
    latch.open();
    eventually("the gap is named", || says(&app, "to 49989 were deleted unread")).await;
    assert_eq!(seen.sorted_offsets(), Vec::from_iter(0..topic.committed()[0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_past_the_logs_end_stays_a_gap_when_the_log_grows() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    topic.fill(0..30, 1);
    topic.commit(50);
    let job = topic.job().handler(seen.handler());
    let app = started(topic.config(), job.clone());
    eventually("the gap is named", || says(&app, "truncated below offset 50")).await;
    topic.fill(30..55, 1);
    // Long enough for it to be opened twice more.
    tokio::time::sleep(millis(3000)).await;
    assert!(seen.len() == 0 && says(&app, "truncated below offset 50"));
    app.shutdown().await.unwrap();

    topic.commit(70);
    let _app = started(topic.config(), continuing(job));
    eventually("it has started over", || topic.committed() == [55]).await;
    seen.assert_once_in_key_order(55);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_is_recreated_and_refilled_is_noticed() {
    for goes_on in [false, true] {
        let (topic, seen) = (Topic::new(1).await, Seen::default());
        topic.fill(0..10, 1);
        let job = topic.job().handler(seen.handler());
        let app = started(topic.config(), if goes_on { continuing(job) } else { job });
        eventually("the old records are committed", || topic.committed() == [10]).await;
        let topic = topic.recreated().await;
        topic.fill(100..130, 1);

        let new_values = || {
            seen.records()
                .iter()
                .filter_map(|it| it.json().ok())
                .filter(|n| *n >= 100)
                .collect::<BTreeSet<u32>>()
        };
        if goes_on {
            eventually("all new records have run", || new_values().len() == 30).await;
        } else {
            eventually("the change is named", || says(&app, "the topic was recreated")).await;
        }
        app.shutdown().await.unwrap();
        assert_eq!(seen.len(), if goes_on { 40 } else { 10 }, "new records ran at old offsets");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn attempts_are_remembered_over_a_restart() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    topic.fill(0..1, 1);
    let failing = topic
        .job()
        .retry(quick_retry(1000))
        .handler(Handler::blocking(|_| Err(Failure::retry("no"))));
    let app = started(topic.config(), failing);
    eventually("it has failed often", || status(&app).failed_calls >= 4).await;
    let failures = app.remove_job("job").await.unwrap().failed_calls;
    drain(topic.config(), topic.job().handler(seen.handler())).await.unwrap();
    assert_eq!(u64::from(seen.records()[0].attempt()), failures + 1);
}

fn calls_in(output: &str) -> Vec<(i64, String)> {
    let whole_lines = &output[..output.rfind('\n').unwrap_or(0)];
    whole_lines
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(at, key)| (at.parse().unwrap(), key.into()))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_repeats_little_after_a_crash_behind_a_stuck_record() {
    let topic = Topic::new(1).await;
    topic.send([(0, "alone".into(), "stuck".into())]);
    topic.fill(1..30_001, 3000);
    let mut example = Command::new(Path::new(BINARY).with_file_name("examples/ordered_calls"));
    example.args([&brokers(), &topic.name]);
    let committed = topic.commits_of(&format!("example.{}.calls", topic.name));

    let first = Process::spawn(&mut example, None);
    first.logs("1000 running").await;
    eventually("a good part is done", || calls_in(&first.stdout()).len() > 5000).await;
    let early: BTreeSet<i64> =
        calls_in(&first.stdout()).iter().map(|(offset, _)| *offset).collect();
    // The first change may come from a commit that was already under way.
    for _ in 0..2 {
        let before = committed();
        eventually("there is a new commit", || committed() != before).await;
    }
    let first = calls_in(&first.stop(Signal::KILL).await.stdout);
    assert_eq!(committed()[0].0, 0);

    let second = Process::spawn(&mut example, None);
    let all = || [first.clone(), calls_in(&second.stdout())].concat();
    eventually("all others are done", || all().iter().collect::<BTreeSet<_>>().len() == 30_000)
        .await;
    assert!(calls_in(&second.stdout()).iter().all(|(offset, _)| !early.contains(offset)));
    let (mut known, mut last) = (BTreeSet::new(), BTreeMap::new());
    for (offset, key) in all().into_iter().filter(|(offset, _)| known.insert(*offset)) {
        assert!(last.insert(key, offset) < Some(offset), "offset {offset} is out of order");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_a_new_partition_loses_before_its_first_commit_are_a_gap() {
    let mut topic = Topic::new(1).await;
    topic.fill(0..1, 1);
    let site = Site::printing(&topic);
    let copy = site.spawn("run");
    copy.prints(1).await;
    eventually("it commits", || topic.committed() == [1]).await;
    copy.signal(Signal::STOP);
    let more = NewPartitions::new(&topic.name, 2);
    admin().create_partitions([&more], &AdminOptions::new()).await.unwrap();
    (topic.partitions, topic.writer) = (2, client(&[]).create().unwrap());
    topic.fill(1..2, 1);
    topic.delete_below(1).await;
    copy.signal(Signal::CONT);
    copy.logs("/1: offsets 0 to 0 were deleted unread").await;
}
