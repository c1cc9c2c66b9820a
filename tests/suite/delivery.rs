//! What the queue makes of a sink that fails some records of a call.

use std::sync::{Arc, Mutex};

use kollector::destination::{
    Acks, BoxFuture, Calls, Destination, Limits, Opened, Report, Sink, Stream,
};
use kollector::{Failure, Handler, Job, Order, Problem, Record};

use crate::support::*;

/// Fails records at random, and then also the later ones of their keys, as a producer would.
#[derive(Clone)]
struct Patchy(Arc<Mutex<(fastrand::Rng, Vec<usize>)>>);

impl Destination for Patchy {
    fn limits(&self) -> Limits {
        Limits::new(Calls::Batch { max_records: 64, max_bytes: usize::MAX })
    }

    fn open(&self, _: &Stream, _: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        Box::pin(async { Ok(Opened { sink: Arc::new(self.clone()), next_offset: None }) })
    }
}

impl Sink for Patchy {
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        let (random, effects) = &mut *self.0.lock().unwrap();
        let mut failed: Vec<(usize, Failure)> = Vec::new();
        for (index, record) in records.iter().enumerate() {
            if random.u8(..20) == 0
                || failed.iter().any(|(at, _)| records[*at].key() == record.key())
            {
                failed.push((
                    index,
                    if random.bool() { Failure::retry("no") } else { Failure::unavailable("no") },
                ));
            } else {
                effects.push(record.json().unwrap());
            }
        }
        Box::pin(async { Report::Delivering(Box::pin(async { Report::Except(failed) })) })
    }
}

#[tokio::test(start_paused = true)]
async fn exceptions_lose_nothing_and_keep_order_where_keys_repeat_in_a_call() {
    for (seed, order, keys) in (0..10).flat_map(|seed| {
        [(seed, Order::Key, 7), (seed, Order::Key, 300), (seed, Order::Partition, 7)]
    }) {
        let sink = Patchy(Arc::new(Mutex::new((fastrand::Rng::with_seed(seed), Vec::new()))));
        let job = Offline::new(
            Job::new("job")
                .order(order)
                .retry(quick_retry(100))
                .handler(Handler::custom(sink.clone())),
        );
        job.run(numbered(1000, keys)).await;
        let effects = sink.0.lock().unwrap().1.clone();
        assert!(order == Order::Partition || effects.len() == 1000, "seed {seed}");
        assert_first_effects_in_order(effects, 1000, keys);
        assert_eq!((status(&job.app).done, status(&job.app).running), (1000, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_are_always_refused_hold_up_no_others() {
    let handler = Handler::new(|record: Record| async move {
        tokio::time::sleep(millis(10)).await;
        if record.json::<usize>()? % 10 == 0 { Err(Failure::unavailable("no")) } else { Ok(()) }
    });
    let (job, started) =
        (Offline::new(Job::new("job").handler(handler)), tokio::time::Instant::now());
    job.offer(numbered(400, 400)).await;
    eventually("the good ones are done", || status(&job.app).done == 360).await;
    tokio::time::sleep(millis(30_000)).await;
    job.offer((0..500).map(|_| Record::new("1"))).await;
    eventually("later ones are done", || status(&job.app).done == 860).await;
    assert!(started.elapsed() < millis(50_000), "{:?} on the paused clock", started.elapsed());
}
