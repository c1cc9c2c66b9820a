//! Retries, rejections, outages, splitting and dead letters.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kollector::{Batch, Config, DeadLetter, Failure, Format, Handler, Job, Order, Outcome, Record};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use tokio::time::sleep;

use crate::manager::keyed;
use crate::support::*;

type Letters = Arc<Mutex<Vec<DeadLetter>>>;

fn job(handler: Handler, attempts: u32) -> (Job, Letters) {
    let letters = Letters::default();
    let stored = letters.clone();
    let job = Job::new("job").handler(handler).retry(quick_retry(attempts)).on_dead_letter(
        move |letter| {
            stored.lock().unwrap().push(letter);
            async { Ok(()) }
        },
    );
    (job, letters)
}

async fn run(job: Job, records: Vec<Record>) -> kollector::JobStatus {
    let app = started(Config::new("test"), job);
    app.offer("job", records, PATIENCE).await.unwrap();
    eventually("the queue is empty", || status(&app).queued_records == 0).await;
    app.remove_job("job").await.unwrap()
}

/// One handler of each kind, around a function that takes effect wholly or not at all.
fn every_kind(
    apply: impl Fn(&[Record]) -> Outcome + Clone + Send + Sync + 'static,
) -> [Handler; 4] {
    let (a, b, c) = (apply.clone(), apply.clone(), apply.clone());
    [
        Handler::new(move |record| {
            let a = a.clone();
            async move {
                if record.offset() % 50 == 0 {
                    sleep(millis(1)).await;
                }
                a(&[record])
            }
        }),
        Handler::batch(move |records| std::future::ready(b(&records))),
        Handler::blocking(move |record| {
            std::thread::sleep(millis(if record.offset() % 200 == 0 { 4 } else { 0 }));
            c(std::slice::from_ref(record))
        }),
        Handler::blocking_batch(apply),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_handler_keeps_keys_in_order_through_random_failures() {
    for (seed, order) in [(1, Order::Key), (2, Order::Partition)] {
        for kind in 0..4 {
            let (seen, random) =
                (Seen::default(), Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))));
            let effects = seen.clone();
            let handlers = every_kind(move |records| {
                match random.lock().unwrap().u8(..100) {
                    _ if records.iter().any(|it| it.offset() % 500 == 7) => {
                        return Err(Failure::reject("bad"));
                    }
                    0 => return Err(Failure::unavailable("down")),
                    1 | 2 => return Err(Failure::retry("busy")),
                    _ => records.iter().for_each(|record| effects.push(record)),
                }
                Ok(())
            });
            let (job, letters) = job(handlers[kind].clone(), 100);
            let ended = run(
                job.order(order).batch(Batch { max_records: 32, ..Batch::default() }),
                keyed(2000, 40),
            )
            .await;
            seen.assert_once_in_key_order(1996);
            assert!(
                letters
                    .lock()
                    .unwrap()
                    .iter()
                    .all(|it| it.record.offset() % 500 == 7 && it.attempts == 1)
            );
            assert_eq!((ended.done, ended.dead), (1996, 4), "kind {kind}, seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_split_until_the_bad_record_alone_spends_its_attempts() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let handler = Handler::batch(move |records| {
        counted.fetch_add(1, SeqCst);
        async move {
            if records.iter().any(|it| it.offset() == 300) { Err("no".into()) } else { Ok(()) }
        }
    });
    let (job, letters) = job(handler, 3);
    assert_eq!(run(job, keyed(500, 500)).await.done, 499);
    let letters = letters.lock().unwrap();
    assert_eq!((letters.len(), letters[0].record.offset(), letters[0].attempts), (1, 300, 3));
    assert!(calls.load(SeqCst) <= 2 * 9 + 3, "{calls:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_or_a_silence_fails_one_attempt() {
    let misbehave =
        |record: &Record| assert!((record.offset(), record.attempt()) != (500, 1), "on purpose");
    let is_silent = |record: &Record| (record.offset(), record.attempt()) == (700, 1);
    let handlers = [
        Handler::new(move |record| async move {
            misbehave(&record);
            if is_silent(&record) { std::future::pending().await } else { Ok(()) }
        }),
        Handler::blocking(move |record| {
            misbehave(record);
            std::thread::sleep(if is_silent(record) { PATIENCE } else { Duration::ZERO });
            Ok(())
        }),
    ];
    for handler in handlers {
        let ended = run(job(handler, 2).0.timeout(millis(3000)), keyed(1000, 10)).await;
        assert_eq!((ended.done, ended.failed_calls, ended.dead), (1000, 2, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_spends_no_attempts_and_is_probed_gently() {
    let (is_up, seen) = (Arc::new(AtomicBool::new(false)), Seen::default());
    let (up, effects) = (is_up.clone(), seen.clone());
    let handler = Handler::new(move |record| {
        let outcome = up.load(SeqCst).then(|| effects.push(&record));
        async move { outcome.ok_or(Failure::unavailable("connection refused")) }
    });
    let (job, letters) = job(handler, 1);
    let app = started(
        Config::new("test"),
        job.retry(kollector::Retry { attempts: 1, ..Default::default() }),
    );
    app.offer("job", keyed(1000, 100), PATIENCE).await.unwrap();
    sleep(Duration::from_secs(3600)).await;
    assert!(says(&app, "unavailable: connection refused") && status(&app).failed_calls < 500);

    is_up.store(true, SeqCst);
    sleep(Duration::from_secs(21)).await;
    seen.assert_once_in_key_order(1000);
    assert!(letters.lock().unwrap().is_empty() && status(&app).reasons.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_broken_handler_cannot_empty_the_queue_into_dead_letters() {
    let (mut job, letters) = job(Handler::new(|_| async { Err(Failure::reject("broken")) }), 1);
    job.policy.dead_letter_limit = Some(5);
    let app = started(Config::new("test"), job);
    app.offer("job", keyed(20, 20), PATIENCE).await.unwrap();
    sleep(Duration::from_secs(59)).await;
    assert_eq!((letters.lock().unwrap().len(), status(&app).queued_records), (5, 15));
    assert!(says(&app, "`dead_letter.limit` is reached") && status(&app).needs_operator);
    sleep(Duration::from_secs(62)).await;
    assert_eq!(letters.lock().unwrap().len(), 7);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_does_not_decode_reaches_the_dead_letter_topic_whole() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    topic.fill(0..2, 1);
    let headers = [
        ("a", Some(&b"\xff"[..])),
        ("a", None),
        ("empty", Some(b"")),
        ("kollector.error", Some(b"old")),
    ];
    let headers = headers
        .into_iter()
        .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    topic
        .writer
        .send(
            BaseRecord::to(&topic.name)
                .key(b"\xfe")
                .payload(b"{\x80")
                .timestamp(1234)
                .headers(headers),
        )
        .unwrap();
    topic.fill(3..5, 1);
    let mut job = topic.job().handler(seen.handler());
    job.source.as_mut().unwrap().format = Format::Json;
    drain(topic.config(), job).await.unwrap();

    assert_eq!((seen.sorted_offsets(), topic.committed()), (vec![0, 1, 3, 4], vec![5]));
    let [letter] = &topic.dead_letters()[..] else { panic!("one dead letter") };
    assert_eq!((letter.key(), letter.payload()), (Some(&b"\xfe"[..]), Some(&b"{\x80"[..])));
    let shown = |it: Header<'_, &[u8]>| {
        format!("{}={}", it.key, it.value.map_or("null".into(), |v| v.escape_ascii().to_string()))
    };
    let headers: Vec<String> = letter.headers().unwrap().iter().map(shown).collect();
    let expected = format!(
        "a=\\xff a=null empty= kollector.version=1 kollector.job=job kollector.topic={} kollector.partition=0 \
         kollector.offset=2 kollector.timestamp=1234 kollector.attempts=1 kollector.outcome=reject \
         kollector.error=the value is not the expected JSON",
        topic.name
    );
    assert!(headers.join(" ").starts_with(&expected), "{headers:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_is_held_while_the_dead_letter_topic_refuses_it() {
    let topic = Topic::new(1).await;
    Topic::named(format!("{}.dead", topic.group()), 1, &[("max.message.bytes", "100")]).await;
    topic.fill(0..3, 3);
    let handler =
        Handler::blocking(|it| if it.offset() == 1 { Err(Failure::reject("no")) } else { Ok(()) });
    let app = started(topic.config(), topic.job().handler(handler));
    eventually("the reason is given", || says(&app, "a dead letter cannot be written")).await;
    app.shutdown().await.unwrap();
    assert_eq!(topic.committed(), [1]);
}
