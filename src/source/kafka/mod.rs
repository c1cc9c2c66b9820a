//! The Kafka source: one consumer for each job, on a thread of its own.

mod bounds;
mod check;
mod observer;
mod open;
mod partition;
mod sample;
mod seek;
mod session;
mod settings;
mod start;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use bounds::{Bounds, Sieve, Span};
pub(crate) use observer::Observer;
use parking_lot::Mutex;
pub(crate) use seek::Move;
use session::{End, Event, Session};
pub use settings::{KafkaSource, OnGap, Start};
use tokio::sync::{Notify, oneshot};

use crate::kafka::{Cluster, Consumer, DeadLetterTopic, OwnTopic};
use crate::model::{Problem, Stop};
use crate::queue::Intake;
use crate::record::{Offset, Origin};

/// How long leaving the group may take. After that the group finds out by its session timeout.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const RESTART_DELAY: Duration = Duration::from_millis(500);

/// What outlasts a consumer.
#[derive(Default)]
struct Memory {
    /// The id under which each topic was first seen, or last opened. Kafka forgets the commits of
    /// a deleted topic, so they cannot always tell that it was recreated.
    topic_ids: BTreeMap<String, u128>,
    /// How many partitions each topic had when first seen. Later ones have begun at offset 0.
    first_partitions: BTreeMap<String, i32>,
    /// Each stays until its gap is passed, since a truncated log soon grows past it again.
    out_of_range: BTreeMap<Origin, open::OutOfRange>,
    /// Where partitions have stalled, and the suspicion that it takes to say so there again.
    stalls: BTreeMap<Origin, (Offset, u32)>,
    /// Since when each topic of an errand has been missing.
    missing_since: BTreeMap<String, Instant>,
    /// Whether a broker has ever answered.
    has_reached_cluster: bool,
    /// Whether `start` has been applied.
    has_started: bool,
    /// Each partition's end at the start, for a job that ends.
    goal: Option<Arc<BTreeMap<Origin, Offset>>>,
}

/// How far a job reads.
pub(crate) enum Reach {
    Endless,
    /// All that there is at its start. It gives up on a problem that needs an operator.
    Drained,
    Within(Arc<Bounds>),
}

/// One job's reading of Kafka.
pub(crate) struct Feed {
    cluster: Arc<Cluster>,
    source: KafkaSource,
    group: String,
    dead_letters: Option<Arc<DeadLetterTopic>>,
    /// The topic that it reads, for a job that takes runs.
    pub runs: Option<Arc<OwnTopic>>,
    reach: Reach,
    drain_timeout: Duration,
    memory: Mutex<Memory>,
    /// Tells the survey that the goal may have been reached.
    committed: Notify,
}

impl Feed {
    pub fn new(
        cluster: &Arc<Cluster>,
        job: &str,
        source: KafkaSource,
        dead_letters: Option<Arc<DeadLetterTopic>>,
        reach: Reach,
        drain_timeout: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            group: source.group_of(cluster.app(), job),
            runs: source.is_of_runs.then(|| OwnTopic::for_runs(cluster, &source.topics[0])),
            cluster: cluster.clone(),
            source,
            dead_letters,
            reach,
            drain_timeout,
            memory: Mutex::default(),
            committed: Notify::new(),
        })
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    fn has_goal(&self) -> bool {
        !matches!(self.reach, Reach::Endless)
    }

    fn gives_up(&self) -> bool {
        matches!(self.reach, Reach::Drained)
    }

    fn bounds(&self) -> Option<&Bounds> {
        if let Reach::Within(bounds) = &self.reach { Some(bounds) } else { None }
    }

    pub async fn run(self: Arc<Self>, intake: Arc<Intake>, stop: Stop) -> Result<(), Problem> {
        loop {
            match self.run_session(&intake, &stop).await? {
                End::Finished => return Ok(()),
                End::Failed(problem) => return Err(problem),
                End::Restart
                    if tokio::time::timeout(RESTART_DELAY, stop.requested()).await.is_ok() =>
                {
                    return Ok(());
                }
                End::Restart => {}
            }
        }
    }

    async fn run_session(
        self: &Arc<Self>,
        intake: &Arc<Intake>,
        stop: &Stop,
    ) -> Result<End, Problem> {
        let (events, inbox) = crossbeam_channel::unbounded();
        let (from_queue, from_group, share) = (events.clone(), events.clone(), intake.share());
        intake.listen(move |signal| _ = from_queue.send(Event::Queue(signal)));
        let listener = move |event| _ = from_group.send(Event::Group(event));
        let consumer = Arc::new(Consumer::new(
            &self.cluster,
            &self.group,
            (share.records, share.bytes),
            None,
            listener,
        )?);
        let survey = survey::run(self, intake, Arc::downgrade(&consumer), &events);
        let session = Session::new(self.clone(), intake.clone(), consumer, events.clone(), inbox);

        let ((report_end, ended), (report_closed, closed)) =
            (oneshot::channel(), oneshot::channel::<()>());
        let thread = std::thread::Builder::new().name("kollector-kafka".into()).spawn(move || {
            let (end, consumer) = session.run();
            _ = report_end.send(end);
            close(consumer);
            drop(report_closed);
        });
        thread.map_err(|error| Problem::fatal(format!("cannot start a thread: {error}")))?;

        // Stops the thread even if this future is dropped, as with its runtime.
        let stopper = Stopper(events.clone());
        let direct = async {
            tokio::select! {
                deadline = stop.requested() => stopper.stop_by(deadline),
                () = survey => {
                    stopper.stop_by(Instant::now() + self.drain_timeout);
                    stopper.stop_by(stop.requested().await);
                }
            }
            std::future::pending().await
        };
        let end = tokio::select! { end = ended => end, never = direct => never };
        _ = tokio::time::timeout(CLOSE_TIMEOUT, closed).await;
        end.map_err(|_| Problem::fatal("the consumer's thread failed"))
    }
}

struct Stopper(crossbeam_channel::Sender<Event>);

impl Stopper {
    fn stop_by(&self, deadline: Instant) {
        _ = self.0.send(Event::Stop(deadline));
    }
}

impl Drop for Stopper {
    fn drop(&mut self) {
        self.stop_by(Instant::now());
    }
}

/// Closing can block without end, so it must happen here and not where a request is finishing.
fn close(mut consumer: Arc<Consumer>) {
    while let Err(shared) = Arc::try_unwrap(consumer) {
        consumer = shared;
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// For a request that outlives its session.
fn upgrade(consumer: &std::sync::Weak<Consumer>) -> Result<Arc<Consumer>, Problem> {
    consumer.upgrade().ok_or_else(|| Problem::passing("the consumer has closed"))
}
