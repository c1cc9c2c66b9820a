//! Members that come and go, pauses, and stopping.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use kollector::{AppManager, Config, Failure, Handler, Job};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::*;

/// Members notice a rebalance by their heartbeats.
fn alert(topic: &Topic, protocol: &str) -> Config {
    let mut config = topic.config();
    config.kafka.set_property("group.protocol", protocol).unwrap();
    config.kafka.set_property("heartbeat.interval.ms", "100").unwrap();
    config.kafka.set_property("fetch.wait.max.ms", "50").unwrap();
    config
}

async fn settled(members: &[&AppManager], partitions: usize) {
    let shares = || members.iter().map(|app| status(app).streams).collect::<Vec<_>>();
    eventually("the partitions are shared out", || {
        let shares = shares();
        shares.iter().sum::<usize>() == partitions
            && shares.iter().all(|n| *n >= partitions / members.len())
    })
    .await;
}

/// Members restart while calls finish in random order, the queue is full, the pool swings between
/// 1 and 64 workers, and commits go out every 10 ms.
async fn churn(protocol: &str) {
    let (topic, seen) = (Topic::new(6).await, Seen::default());
    let (effects, busy_keys) = (seen.clone(), Arc::new(Mutex::new(BTreeSet::new())));
    let handler = Handler::new(move |record| {
        let (effects, busy_keys) = (effects.clone(), busy_keys.clone());
        async move {
            let key = (record.partition(), record.key().unwrap().to_vec());
            if !busy_keys.lock().unwrap().insert(key.clone()) {
                return Err(Failure::reject("the key runs twice at once"));
            }
            let mut random =
                fastrand::Rng::with_seed(record.offset() as u64 * 31 + u64::from(record.attempt()));
            sleep(millis(random.u64(..30))).await;
            busy_keys.lock().unwrap().remove(&key);
            (random.u8(..20) > 0).then(|| effects.push(&record)).ok_or(Failure::retry("busy"))
        }
    });
    let member = || {
        let (mut config, mut job) = (alert(&topic, protocol), topic.job());
        (config.scheduler.min_workers, config.scheduler.max_workers) = (1, 64);
        (config.scheduler.idle_timeout, config.queue.max_records) = (millis(20), 200);
        job.source.as_mut().unwrap().commit_interval = millis(10);
        started(config, job.retry(quick_retry(100)).handler(handler.clone()))
    };

    let mut members = VecDeque::from([member(), member()]);
    for round in 0..6 {
        topic.fill(round * 3000..(round + 1) * 3000, 301);
        members.push_back(member());
        settled(&Vec::from_iter(&members), 6).await;
        assert_eq!(members.pop_front().unwrap().remove_job("job").await.unwrap().dead, 0);

        let committed = topic.committed();
        let done: BTreeSet<_> =
            seen.records().iter().map(|it| (it.partition(), it.offset())).collect();
        for (partition, commit) in (0..).zip(committed) {
            assert!(
                (0..commit).all(|offset| done.contains(&(partition, offset))),
                "a commit leads its effects"
            );
        }
    }
    eventually("all is committed", || topic.committed() == [3000; 6]).await;
    assert!(members.iter().all(|app| status(app).queued_bytes == 0 && status(app).running == 0));
    seen.assert_once_in_key_order(18_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn churn_loses_and_repeats_nothing_on_the_classic_protocol() {
    churn("classic").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn churn_loses_and_repeats_nothing_on_the_consumer_protocol() {
    churn("consumer").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nearly_idle_partition_moves_twenty_times_and_its_commit_stays_at_the_end() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    let member = || started(alert(&topic, "classic"), topic.job().handler(seen.handler()));
    let mut owner = member();
    for moves in 0..20 {
        topic.fill(0..moves % 2, 1);
        eventually("it has caught up", || {
            status(&owner).streams == 1 && topic.committed() == topic.ends()
        })
        .await;
        std::mem::replace(&mut owner, member()).shutdown().await.unwrap();
        assert_eq!(topic.committed(), topic.ends());
    }
    seen.assert_once_in_key_order(10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_outlives_its_claim_changes_nothing_and_the_partition_can_come_back() {
    let (topic, seen, latch) = (Topic::new(2).await, Seen::default(), Latch::default());
    topic.fill(0..20, 2);
    let (waits, effects) = (latch.clone(), seen.clone());
    let slow_to_reject = Handler::new(move |record| {
        let (waits, effects) = (waits.clone(), effects.clone());
        async move {
            waits.opened().await;
            (record.offset() > 0).then(|| effects.push(&record)).ok_or(Failure::reject("too late"))
        }
    });
    let mut config = alert(&topic, "classic");
    config.scheduler.drain_timeout = millis(200);
    let old = started(config, topic.job().timeout(PATIENCE).handler(slow_to_reject));
    eventually("both calls hang", || status(&old).running == 2).await;
    let new = started(alert(&topic, "classic"), topic.job().handler(seen.handler()));
    eventually("the new owner has committed", || topic.committed().contains(&10)).await;

    latch.open();
    eventually("the old one has finished its own", || {
        topic.committed() == [10, 10] && status(&old).running == 0
    })
    .await;
    assert_eq!((topic.dead_letters().len(), status(&old).queued_bytes), (1, 0));
    new.shutdown().await.unwrap();
    topic.fill(20..40, 2);
    eventually("the old one goes on with both", || topic.committed() == [20, 20]).await;
    seen.assert_once_in_key_order(39);
}

#[tokio::test(flavor = "multi_thread")]
async fn paused_partitions_are_lost_regained_and_resumed_without_a_gap_or_a_repeat() {
    let (topic, seen) = (Topic::new(2).await, Seen::default());
    topic.fill(0..2000, 50);
    let mut config = alert(&topic, "classic");
    config.queue.max_records = 40;
    // Nobody polls, so both partitions fill their shares and are paused.
    let full = started(config.clone(), topic.job());
    eventually("the queue is full", || status(&full).queued_records == 40).await;
    let visitor = started(config, topic.job());
    settled(&[&full, &visitor], 2).await;
    visitor.shutdown().await.unwrap();
    settled(&[&full], 2).await;

    while seen.len() < 2000 {
        let lease = full.poll(PATIENCE).await.unwrap();
        seen.push(&lease.records()[0]);
        lease.finish(Ok(()));
        if seen.len() % 500 == 0 {
            // Long enough to be paused again.
            sleep(millis(2200)).await;
        }
    }
    assert!(full.poll(millis(100)).await.is_none());
    seen.assert_once_in_key_order(2000);
}

#[tokio::test(flavor = "multi_thread")]
async fn blocked_workers_keep_the_membership() {
    let (topic, seen, latch) = (Topic::new(1).await, Seen::default(), Latch::default());
    topic.fill(0..500, 500);
    let mut config = alert(&topic, "classic");
    config.queue.max_records = 200;
    config.kafka.set_property("session.timeout.ms", "3000").unwrap();
    config.kafka.set_property("max.poll.interval.ms", "3000").unwrap();
    let app =
        started(config, topic.job().timeout(PATIENCE).handler(latch.handler(&seen, |_| true)));
    eventually("every worker is blocked", || status(&app).running == 100).await;
    sleep(millis(9000)).await;
    assert_eq!((status(&app).running, status(&app).backlog), (100, Some(500)));

    // Had the claim been lost, the blocked calls would not count, and would be repeated.
    latch.open();
    eventually("all is committed", || topic.committed() == [500]).await;
    seen.assert_once_in_key_order(500);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_repeats_nothing_that_finished_past_a_queued_record() {
    let (topic, seen, latch) = (Topic::new(1).await, Seen::default(), Latch::default());
    topic.send(["a", "b", "slow", "slow", "c"].map(|key| (0, key.into(), "v".into())));
    let app =
        started(topic.config(), topic.job().handler(latch.handler(&seen, |it| it.offset() == 2)));
    eventually("offset 4 is done", || seen.len() == 3).await;
    let open_later = async {
        sleep(millis(1000)).await;
        latch.open();
    };
    tokio::join!(app.shutdown(), open_later).0.unwrap();
    assert_eq!((seen.sorted_offsets(), topic.committed()), (vec![0, 1, 2, 4], vec![3]));

    drain(topic.config(), topic.job().handler(seen.handler())).await.unwrap();
    seen.assert_once_in_key_order(5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_at_any_moment_of_starting_leaves_no_member_behind() {
    let topic = Topic::new(1).await;
    for delay in (0..120).step_by(4) {
        let app = started(topic.config(), topic.job());
        sleep(millis(delay)).await;
        app.shutdown().await.unwrap();
    }
    // Kafka takes a commit from outside only while the group has no members.
    topic.commit(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gate_holds_kafka_back_too() {
    let (topic, seen) = (Topic::new(2).await, Seen::default());
    let app = started(topic.config(), topic.job().handler(seen.handler()));
    app.register_job(Job::new("unrelated")).unwrap();
    eventually("it has started", || topic.committed() == [0, 0]).await;
    app.stop_intake();
    topic.fill(0..100, 10);
    eventually("the records are known of", || status(&app).backlog > Some(0)).await;
    assert!(seen.len() == 0 && says(&app, "intake is stopped"));
    app.resume_intake();
    eventually("they have run", || topic.committed() == [50, 50]).await;
    seen.assert_once_in_key_order(100);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_with_the_broker_down_ends_in_time_and_reports_uncommitted_work() {
    let broker = embedded_broker();
    let address = broker.bootstrap_servers();
    let site = Site::new(&format!(
        "app = 'test'\nadmin.listen = '127.0.0.1:0'\nscheduler.drain_timeout = '1s'\nkafka.brokers = ['{address}']\n\
         jobs.job.source = {{ type = 'kafka', topics = ['orders'], commit_interval = '1h' }}\njobs.job.handler.type = 'stdout'"
    ));
    let service = site.spawn("run");
    eventually("it is printed", || !service.stdout().is_empty()).await;
    broker.broker_down(1).unwrap();
    service.stop(Signal::TERM).await.assert(1, "the last commit of 1 partitions failed");
}
