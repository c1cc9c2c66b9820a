//! Windows, rates, delays and ages. Nothing may run early; how late is the benchmark's matter.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kollector::{Batch, Failure, Handler, Job, Rate, Record, Schedule, Window, Zone};
use tokio::time::Instant;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// When each record reached the handler, by the wall clock.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(i64, Record)>>>);

impl Calls {
    fn handler(&self) -> Handler {
        let calls = self.clone();
        Handler::new(move |record| {
            calls.0.lock().unwrap().push((wall(), record));
            async { Ok(()) }
        })
    }

    async fn reach(&self, count: usize) -> Vec<(i64, Record)> {
        eventually("enough records have run", || self.0.lock().unwrap().len() >= count).await;
        self.0.lock().unwrap().clone()
    }
}

fn window(opens: i64, closes: i64) -> Window {
    let at = |time| jiff::Timestamp::from_millisecond(time).unwrap().to_string();
    let [open, close] =
        [opens, closes].map(|time| Schedule::at(&at(time), &Zone::default()).unwrap());
    Window::between(open, close)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_that_closes_lets_its_records_go_and_keeps_its_partitions() {
    let (topic, seen, latch) = (Topic::new(2).await, Seen::default(), Latch::default());
    topic.fill(0..2000, 50);
    let (closes, opens) = (wall() + 6000, wall() + 12_000);
    let handler = latch.handler(&seen, |record| record.offset() % 100 == 7);
    let job = topic.job().windows([window(0, closes), window(opens, opens + 600_000)]);
    let app = started(topic.config(), job.handler(handler));
    eventually("it closes", || says(&app, "its window opens at")).await;
    let before = seen.len();
    latch.open();
    eventually("it is empty", || status(&app).queued_records == 0).await;
    let (closed, after) = (status(&app), seen.len());
    assert!(before > 0 && before < after && after <= before + 50, "{before} {after}");
    assert_eq!((closed.streams, closed.needs_operator), (2, false));
    eventually("it goes on", || seen.len() > after).await;
    assert!(wall() >= opens);
    eventually("all is committed", || topic.committed() == [1000, 1000]).await;
    seen.assert_once_in_key_order(2000);
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_share_one_rate_that_one_busy_partition_can_use() {
    let (topic, calls, began) = (Topic::new(4).await, Calls::default(), wall());
    topic.send(
        (0..1500).map(|n| (if n % 100 == 0 { n / 100 % 4 } else { 0 }, n.to_string(), "v".into())),
    );
    let job = || topic.job().rate(Rate::records(200, SECOND)).handler(calls.handler());
    let apps = [(); 3].map(|()| started(topic.config(), job()));
    eventually("it says why it is slow", || {
        apps.iter().any(|app| says(app, "`rate` of 200 records"))
    })
    .await;
    for (index, (time, _)) in calls.reach(1500).await.into_iter().enumerate() {
        assert!(
            (time - began) / 5 >= index as i64,
            "record {index} came after {} ms",
            time - began
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_starts_empty_and_counts_retries_and_bytes() {
    let failing = Handler::new(|record: Record| async move {
        if record.attempt() < 3 { Err(Failure::retry("not yet")) } else { Ok(()) }
    });
    let batches = Handler::batch(|_| async { Ok(()) });
    for (job, seconds) in [
        (
            Job::new("job")
                .handler(failing)
                .retry(quick_retry(3))
                .rate(Rate::records(60, 60 * SECOND)),
            30.0,
        ),
        (
            Job::new("job").handler(batches).batch(Batch::default()).rate(Rate::bytes(100, SECOND)),
            9.0,
        ),
    ] {
        let (offline, began) = (Offline::new(job), Instant::now());
        offline.run(vec![Record::new([0; 100]); 10]).await;
        let took = began.elapsed().as_secs_f64();
        assert!((seconds..seconds + 0.5).contains(&took), "{took}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_over_its_rate_holds_up_no_other() {
    let (seen, began) = (Seen::default(), Instant::now());
    let offline =
        Offline::new(Job::new("job").key_rate(Rate::records(2, SECOND)).handler(seen.handler()));
    offline
        .offer(numbered(21, 1).chain((0..100).map(|n| Record::new("v").with_key(n.to_string()))))
        .await;
    offline.says("`key_rate`").await;
    eventually("the others have run", || seen.len() > 100).await;
    assert!(began.elapsed() < SECOND / 2);
    offline.settled().await;
    assert!((10.0..10.2).contains(&began.elapsed().as_secs_f64()));
    seen.assert_once_in_key_order(121);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_stamped_next_year_waits_only_its_delay_and_holds_up_no_other_key() {
    let name = format!("test-{:016x}", fastrand::u64(..));
    let topic = Topic::named(name, 1, &[("message.timestamp.after.max.ms", "999999999999")]).await;
    let (calls, now) = (Calls::default(), wall());
    for (key, stamp) in [("future", now + 365 * 86_400_000), ("young", now), ("old", now - 60_000)]
    {
        topic.send_stamped(key, stamp);
    }
    let _app = started(topic.config(), topic.job().delay(8 * SECOND).handler(calls.handler()));
    let calls = calls.reach(3).await;
    assert_eq!(
        Vec::from_iter(calls.iter().map(|(_, it)| text(it.key()))),
        ["old", "young", "future"]
    );
    assert!(calls[1].0 >= now + 8000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_delay_leaves_its_records_in_kafka_until_they_are_due() {
    let (topic, calls) = (Topic::new(2).await, Calls::default());
    topic.fill(0..20_000, 1000);
    let app = started(topic.config(), topic.job().delay(12 * SECOND).handler(calls.handler()));
    eventually("it waits", || says(&app, "`delay`") && status(&app).backlog == Some(20_000)).await;
    assert!(status(&app).queued_records <= 128);
    let calls = calls.reach(20_000).await;
    assert!(calls.iter().all(|(time, record)| *time >= record.timestamp().unwrap() + 12_000));
    eventually("all is committed", || topic.committed() == [10_000, 10_000]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn records_past_their_age_are_buried_without_tokens() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    (0..20).for_each(|n| topic.send_stamped("k", wall() - if n % 5 == 4 { 0 } else { 7_200_000 }));
    let mut job = topic.job().max_age(3600 * SECOND).handler(seen.handler());
    job.policy.dead_letter_limit = Some(0);
    drain(topic.config(), job).await.unwrap();
    assert_eq!((seen.sorted_offsets(), topic.dead_letters().len()), (vec![4, 9, 14, 19], 16));
}

#[tokio::test]
async fn check_shows_openings_and_ticks_and_points_at_bad_times() {
    let site = Site::new(
        "app = 'a'
         [jobs.night]
         handler.type = 'stdout'
         windows = ['daily 10pm-6am']
         timezone = 'Asia/Tokyo'
         [triggers.t]
         cron = '15 2 * * *'
         timezone = 'Asia/Tokyo'
         run = 'night'",
    );
    let checked = site.run("check --offline").await;
    checked
        .assert(0, "T06:00:00+09:00")
        .assert(0, "T02:15:00+09:00")
        .assert(0, "transactional id a.state");
    for (from, to, words) in [
        ("daily", "dayly", ":4: `jobs.night.windows` has weekdays"),
        ("Asia/Tokyo", "Asia/Kyoto", ":5: `jobs.night.timezone` is no known time zone"),
        ("15 2 * *", "15 2 30 2", ":7: `triggers.t.cron` matches no time"),
        ("15 2", "15 24", ":7: `triggers.t.cron` is no valid schedule"),
        ("run = 'night'", "run = 'nihgt'", ":9: `triggers.t.run` names `nihgt`"),
        ("run =", "wait_for = 'night'\nrun =", ":9: `triggers.t.wait_for` closes a cycle"),
        ("run =", "every = '1s'\nrun =", "exactly one of"),
        ("cron = '15 2 * * *'", "at = 2030-01-02\nuntil = 2030-01-01", "would never fire"),
        (
            "windows =",
            "rate = '5 a day'\nwindows =",
            ":4: `jobs.night.rate` must be a plain number",
        ),
        ("windows =", "delay = '2d'\nmax_age = '1d'\nwindows =", "every record too old"),
    ] {
        site.edit(from, to);
        site.run("check --offline").await.assert(2, words);
        site.edit(to, from);
    }
}
