//! The gate, the queue and the crews under schedules that shuttle picks. Threads switch around each
//! turn of a lock. No timer ever fires, so a lost wake-up ends as a deadlock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use shuttle::future::block_on;
use shuttle::scheduler::RandomScheduler;
use shuttle::thread::{JoinHandle, spawn};
use tokio::sync::watch;

use crate::handler::{Handler, Setup};
use crate::kafka::{Cluster, KafkaSettings};
use crate::model::Problem;
use crate::model::Stop;
use crate::policy::Policy;
use crate::queue::{IS_SCHEDULED, Intake, Queue, QueueSettings, now};
use crate::record::Record;
use crate::scheduler::run_crew;
use crate::source::{OfferError, Offered};

const SCHEDULES: usize = 10_000;
const FOREVER: Duration = Duration::from_secs(3600);
/// From each of two callers, whose number is their records' key.
const RECORDS: usize = 3;

fn under_many_schedules(test: fn()) {
    let timers = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let (_entered, mut config) = (timers.enter(), shuttle::Config::new());
    config.stack_size = 1 << 20;
    IS_SCHEDULED.set(true);
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config).run(test);
}

/// One job that takes offered records, in a queue with room for two.
struct Stage {
    queue: Arc<Queue>,
    offered: Arc<Offered>,
    stop: watch::Sender<Option<std::time::Instant>>,
    source: JoinHandle<Result<(), Problem>>,
}

impl Stage {
    fn new(handler: Option<Handler>) -> Self {
        let queue = Queue::new(QueueSettings { max_records: 2, ..QueueSettings::default() });
        let (policy, cluster) = (Policy::default(), Cluster::new("app", KafkaSettings::default()));
        let setup =
            Setup { job: "job", policy: &policy, cluster: &cluster, output: None, columns: None };
        let destination = handler.map(|handler| handler.destination(&setup));
        let dead_letters = Arc::new(|_| unreachable!("no record fails"));
        let intake = Intake::new(&queue, "job", policy, destination, dead_letters, None);
        let (offered, stop) = (Offered::new(Arc::new(intake), "app"), watch::Sender::new(None));
        let source = offered.clone().run(Stop(stop.subscribe()));
        Self { queue, offered, stop, source: spawn(|| block_on(source)) }
    }

    /// Each caller ends with the number of its records that were taken.
    fn offer(&self) -> [JoinHandle<usize>; 2] {
        [0, 1].map(|key| {
            let offered = self.offered.clone();
            let records = (0..RECORDS).map(|n| Record::new([n as u8]).with_key([key])).collect();
            spawn(move || match block_on(offered.offer(records, FOREVER)) {
                Ok(()) => RECORDS,
                Err(OfferError::Stopped(left)) => RECORDS - left.len(),
                Err(error) => panic!("{error}"),
            })
        })
    }

    fn queued(&self) -> usize {
        self.queue.status()[0].queued_records
    }

    fn drain(self) {
        self.stop.send_replace(Some(now() + FOREVER));
        self.source.join().unwrap().unwrap();
    }
}

/// Lets the others get somewhere, or not.
fn dawdle() {
    use shuttle::rand::Rng;
    let mut random = shuttle::rand::thread_rng();
    let most = 2 << random.gen_range(0..8);
    (0..random.gen_range(0..most)).for_each(|_| shuttle::thread::yield_now());
}

/// The values that have been handled, by key.
type Handled = Arc<parking_lot::Mutex<[Vec<u8>; 2]>>;

fn note(handled: &Handled, record: &Record) {
    handled.lock()[usize::from(record.key().unwrap()[0])].push(record.value().unwrap()[0]);
}

fn assert_in_order(handled: &Handled, taken: [usize; 2]) {
    assert_eq!(*handled.lock(), taken.map(|count| Vec::from_iter(0..count as u8)));
}

fn poll_until_closed(queue: &Arc<Queue>, handled: &Handled) -> JoinHandle<()> {
    let (queue, handled) = (queue.clone(), handled.clone());
    spawn(move || {
        while let Some(lease) = block_on(queue.poll(FOREVER)) {
            note(&handled, &lease.records()[0]);
            assert!(lease.finish(Ok(())));
        }
    })
}

#[test]
fn a_shut_gate_wakes_waiting_offers_and_lets_nothing_in() {
    under_many_schedules(|| {
        let (stage, handled) = (Stage::new(None), Handled::default());
        let callers = stage.offer();
        dawdle();
        stage.queue.set_intake_stopped(true);
        let queued = stage.queued();
        let taken = callers.map(|caller| caller.join().unwrap());
        assert_eq!((taken.iter().sum(), stage.queued()), (queued, queued));

        let (queue, poller) = (stage.queue.clone(), poll_until_closed(&stage.queue, &handled));
        stage.drain();
        queue.close();
        poller.join().unwrap();
        assert_in_order(&handled, taken);
    });
}

#[test]
fn pollers_and_offers_never_miss_each_other() {
    under_many_schedules(|| {
        let (stage, handled) = (Stage::new(None), Handled::default());
        let (queue, callers) = (stage.queue.clone(), stage.offer());
        let pollers = [(); 2].map(|()| poll_until_closed(&queue, &handled));
        let taken = callers.map(|caller| caller.join().unwrap());
        stage.drain();
        queue.close();
        pollers.into_iter().for_each(|poller| poller.join().unwrap());
        assert_eq!(taken, [RECORDS; 2]);
        assert_in_order(&handled, taken);
    });
}

#[test]
fn crews_handle_all_that_was_taken_whenever_a_resize_and_a_stop_come() {
    under_many_schedules(|| {
        let handled = Handled::default();
        let effects = handled.clone();
        let stage = Stage::new(Some(Handler::new(move |record| {
            let effects = effects.clone();
            async move {
                shuttle::future::yield_now().await;
                note(&effects, &record);
                Ok(())
            }
        })));
        let (callers, on_duty) = (stage.offer(), watch::Sender::new(()));
        let crews = [(); 2].map(|()| {
            let (queue, mut duty) = (stage.queue.clone(), on_duty.subscribe());
            spawn(move || {
                let ended = block_on(select(Box::pin(run_crew(queue)), Box::pin(duty.changed())));
                assert!(matches!(ended, Either::Right(_)));
            })
        });
        for workers in [2, 1] {
            stage.queue.set_workers(workers);
            dawdle();
        }
        stage.drain();
        drop(on_duty);
        crews.into_iter().for_each(|crew| crew.join().unwrap());
        assert_in_order(&handled, callers.map(|caller| caller.join().unwrap()));
    });
}
