//! The gate, the bounds, the scheduler and the pool, with no broker.

use std::time::Duration;

use kollector::{AppManager, Batch, Config, Error, Handler, Job, OfferError, Order, Record};
use tokio::time::{Instant, sleep};

use crate::support::*;

pub fn keyed(count: usize, keys: usize) -> Vec<Record> {
    (0..count).map(|n| Record::new(n.to_string()).with_key(format!("k{}", n % keys))).collect()
}

fn bounded(max_records: usize, max_bytes: usize) -> Config {
    let mut config = Config::new("test");
    config.queue = kollector::QueueSettings { max_records, max_bytes };
    config
}

fn sleeping(time: Duration) -> Handler {
    Handler::new(move |_| async move {
        sleep(time).await;
        Ok(())
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_offer_succeeds_after_stop_intake_returns() {
    let app = started(bounded(usize::MAX >> 8, usize::MAX >> 8), Job::new("job"));
    let mut accepted = 0;
    for round in 0..200 {
        app.resume_intake();
        let offer_until_stopped = |app: AppManager| async move {
            let mut count = 0;
            loop {
                match app.offer("job", keyed(1, 1), PATIENCE).await {
                    Ok(()) => count += 1,
                    Err(OfferError::Stopped(records)) if records.len() == 1 => return count,
                    Err(other) => panic!("{other}"),
                }
            }
        };
        let offerers: Vec<_> =
            (0..3).map(|_| tokio::spawn(offer_until_stopped(app.clone()))).collect();
        std::thread::sleep(Duration::from_micros(round * 5));
        app.stop_intake();
        let queued_at_the_stop = status(&app).queued_records;
        for offerer in offerers {
            accepted += offerer.await.unwrap();
        }
        assert_eq!(accepted, queued_at_the_stop);
    }
    assert!(accepted > 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_offer_wakes_when_the_gate_shuts_and_queued_work_still_runs() {
    let (app, began) = (started(bounded(3, 1 << 20), Job::new("job")), Instant::now());
    let stop = async {
        sleep(millis(100)).await;
        app.stop_intake();
    };
    let (offered, ()) = tokio::join!(app.offer("job", keyed(5, 5), PATIENCE), stop);
    assert!(
        matches!(offered, Err(OfferError::Stopped(rest)) if rest.len() == 2 && rest[0].value() == Some(b"3"))
    );
    assert_eq!(began.elapsed(), millis(100));
    for _ in 0..3 {
        assert!(app.poll(Duration::ZERO).await.unwrap().finish(Ok(())));
    }
    assert!(app.poll(millis(10)).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_queue_keeps_to_its_records_and_bytes() {
    let app = started(bounded(10, 10_000), Job::new("job"));
    let left =
        |offered| if let Err(OfferError::Full(rest)) = offered { Vec::len(&rest) } else { 0 };
    assert_eq!(left(app.offer("job", keyed(25, 25), millis(50)).await), 15);

    // A leased record still counts; a finished one makes room for an offer that waits.
    let lease = app.poll(PATIENCE).await.unwrap();
    assert_eq!(left(app.offer("job", keyed(1, 1), millis(50)).await), 1);
    let (offered, _) =
        tokio::join!(app.offer("job", keyed(1, 1), PATIENCE), async { lease.finish(Ok(())) });
    offered.unwrap();
    while app.poll(millis(10)).await.is_some_and(|lease| lease.finish(Ok(()))) {}

    assert_eq!(left(app.offer("job", vec![Record::new([0; 3000]); 5], millis(50)).await), 2);
    while app.poll(millis(10)).await.is_some_and(|lease| lease.finish(Ok(()))) {}
    assert_eq!(left(app.offer("job", vec![Record::new([0; 50_000]); 2], millis(50)).await), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_job_leaves_the_others_their_share_of_the_queue() {
    let (app, seen) = (started(bounded(100, 1 << 20), Job::new("stuck")), Seen::default());
    app.register_job(Job::new("moving").handler(seen.handler())).unwrap();
    assert_eq!(
        app.offer("stuck", keyed(500, 9), millis(50)).await.unwrap_err().into_records().len(),
        450
    );
    app.offer("moving", keyed(500, 9), PATIENCE).await.unwrap();
    app.remove_job("moving").await.unwrap();
    seen.assert_once_in_key_order(500);
    assert_eq!(
        app.offer("stuck", keyed(500, 9), millis(50)).await.unwrap_err().into_records().len(),
        450
    );
}

#[tokio::test(start_paused = true)]
async fn the_pool_grows_while_calls_wait_and_shrinks_after_idling() {
    let app = started(Config::new("test"), Job::new("slow").handler(sleeping(millis(1000))));
    app.register_job(Job::new("quick").handler(Seen::default().handler())).unwrap();
    app.offer("quick", keyed(5000, 5000), PATIENCE).await.unwrap();
    app.offer("slow", keyed(30, 3), PATIENCE).await.unwrap();
    sleep(millis(500)).await;
    assert_eq!(app.status().workers, 10, "work that cannot run needs no workers");

    app.offer("slow", keyed(500, 500), PATIENCE).await.unwrap();
    sleep(millis(100)).await;
    assert_eq!((app.status().workers, status(&app).running), (100, 100));
    sleep(Duration::from_secs(45)).await;
    assert_eq!((app.status().workers, status(&app).done), (10, 530));
}

#[tokio::test(start_paused = true)]
async fn jobs_share_the_workers_equally_and_lend_what_they_leave() {
    let app = started(Config::new("test"), Job::new("first").handler(sleeping(millis(100))));
    app.register_job(Job::new("second").handler(sleeping(millis(700)))).unwrap();
    app.register_job(Job::new("capped").max_workers(10).handler(sleeping(millis(100)))).unwrap();
    let running_after = async |job| {
        app.offer(job, keyed(20_000, 20_000), PATIENCE).await.unwrap();
        sleep(millis(1550)).await;
        app.status().jobs.iter().map(|job| job.running).collect::<Vec<_>>()
    };
    assert_eq!(running_after("first").await, [100, 0, 0]);
    assert_eq!(running_after("second").await, [50, 50, 0]);
    assert_eq!(running_after("capped").await, [45, 45, 10]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finished_job_is_released_and_its_id_is_free_again() {
    let (topic, seen) = (Topic::new(2).await, Seen::default());
    topic.fill(0..100, 10);
    let app = started(topic.config(), Job::new("lasting"));
    let finite = topic.job().handler(seen.handler()).until_drained();
    let handle = app.register_job(finite.clone()).unwrap();
    assert!(matches!(app.register_job(finite.clone()), Err(Error::DuplicateJob(_))));

    assert_eq!(handle.ended().await.unwrap().done, 100);
    assert_eq!(topic.committed(), [50, 50]);
    assert_eq!(app.status().jobs.len(), 1);
    assert!(matches!(app.remove_job("job").await, Err(Error::NoSuchJob(_))));
    assert_eq!(app.register_job(finite).unwrap().ended().await.unwrap().done, 0);
}

#[tokio::test(start_paused = true)]
async fn shutdown_runs_what_was_offered_or_says_that_it_could_not() {
    let app = started(Config::new("test"), Job::new("job").handler(sleeping(millis(100))));
    let handle = app.register_job(Job::new("other").handler(sleeping(millis(100)))).unwrap();
    app.offer("other", keyed(50, 1), PATIENCE).await.unwrap();
    let (first, second) = tokio::join!(app.shutdown(), app.shutdown());
    assert!(first.is_ok() && second.is_ok());
    assert_eq!(handle.ended().await.unwrap().done, 50);
    assert!(app.poll(Duration::MAX).await.is_none());
    app.resume_intake();
    assert!(matches!(app.offer("job", keyed(1, 1), PATIENCE).await, Err(OfferError::Stopped(_))));
    assert!(matches!(app.register_job(Job::new("late")), Err(Error::ShutDown)));

    let (app, began) = (started(Config::new("test"), Job::new("nobody-polls")), Instant::now());
    app.offer("nobody-polls", keyed(7, 7), PATIENCE).await.unwrap();
    assert!(says(&app, "has never been polled"));
    assert!(
        app.shutdown()
            .await
            .unwrap_err()
            .to_string()
            .contains("7 offered records were not handled")
    );
    assert_eq!(began.elapsed(), Duration::from_secs(25));
}

#[tokio::test(start_paused = true)]
async fn a_lease_holds_its_key_until_it_is_finished_dropped_or_late() {
    let app =
        started(Config::new("test"), Job::new("job").timeout(millis(1000)).retry(quick_retry(10)));
    app.offer("job", keyed(2, 1), PATIENCE).await.unwrap();
    let next = async || app.poll(PATIENCE).await.unwrap();
    let place =
        |lease: &kollector::Lease| (lease.records()[0].offset(), lease.records()[0].attempt());

    let dropped = next().await;
    assert!(app.poll(millis(100)).await.is_none());
    drop(dropped);
    let late = next().await;
    let third = next().await;
    assert_eq!((place(&late), place(&third)), ((0, 2), (0, 3)));
    assert!(!late.finish(Ok(())) && third.finish(Ok(())));
    assert_eq!(place(&next().await), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn each_order_lets_the_right_records_run_together() {
    let mut records = keyed(6, 2);
    records.extend([
        Record::new("no key"),
        Record::new("no key"),
        Record::new("").with_key(""),
        Record::new("").with_key(""),
    ]);
    for (order, together) in [(Order::Key, 5), (Order::Partition, 1), (Order::None, 10)] {
        let app = started(
            Config::new("test"),
            Job::new("job").order(order).handler(sleeping(millis(1000))),
        );
        app.offer("job", records.clone(), PATIENCE).await.unwrap();
        sleep(millis(500)).await;
        assert_eq!(status(&app).running, together, "{order:?}");
        assert_eq!(app.remove_job("job").await.unwrap().done, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_or_has_lingered() {
    let batch = Batch { max_records: 4, max_bytes: 1000, linger: millis(50) };
    let (app, began) = (started(Config::new("test"), Job::new("job").batch(batch)), Instant::now());
    let next = async || {
        let lease = app.poll(PATIENCE).await.unwrap();
        let taken = (lease.records().len(), began.elapsed());
        lease.finish(Ok(()));
        taken
    };
    app.offer("job", keyed(6, 1), PATIENCE).await.unwrap();
    assert_eq!([next().await, next().await], [(4, millis(0)), (2, millis(50))]);
    app.offer("job", vec![Record::new([0; 400]); 3], PATIENCE).await.unwrap();
    assert_eq!([next().await, next().await], [(2, millis(50)), (1, millis(100))]);
}

#[tokio::test]
async fn a_job_of_the_file_gets_its_closure_before_the_start() {
    let (site, seen) = (
        Site::new("app = 'shop'\n[jobs.mail]\norder = 'partition'\n[jobs.off]\nenabled = false"),
        Seen::default(),
    );
    let app = AppManager::init(site.path("appdata.toml")).unwrap();
    assert_eq!(app.config().jobs[0].policy.order, Order::Partition);
    assert!(matches!(app.attach("off", seen.handler()), Err(Error::NoSuchJob(_))));
    app.attach("mail", seen.handler()).unwrap();
    assert!(matches!(app.offer("mail", keyed(1, 1), PATIENCE).await, Err(OfferError::Stopped(_))));
    app.start().unwrap();
    assert!(app.attach("mail", seen.handler()).is_err());
    app.offer("mail", keyed(3, 3), PATIENCE).await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(seen.len(), 3);
}

#[tokio::test]
async fn a_failed_start_leaves_nothing_running() {
    let mut config = Config::new("test");
    config.kafka.set_property("security.protocol", "sasl_plaintext").unwrap();
    config.kafka.set_property("sasl.mechanism", "PLAIN").unwrap();
    config.jobs = vec![Job::new("offered"), Job::new("read").topics(["orders"])];
    let app = AppManager::new(config).unwrap();
    assert!(app.start().unwrap_err().to_string().contains("sasl.username"));
    assert!(app.status().jobs.is_empty());
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}
