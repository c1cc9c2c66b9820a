//! Firing the triggers, on the one copy that holds them.

mod round;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use round::Session;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Target, Trigger};
use crate::calendar::{Millis, between, wall};
use crate::fleet::{Board, Fleet, Order, TRIGGERS, Tenure, keys};
use crate::kafka::blocking;
use crate::model::{Problem, Stop};
use crate::policy::reopen_delay;
use crate::queue::Journal;
use crate::record::Offset;

/// The wall clock is read again this often, since it may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A round is due this often even with no tick, for the clients' sake.
const LONGEST_REST: Millis = 10_000;
/// An answer that `kollector fire` has not fetched by then is cleared away.
const ANSWER_LIFE: Millis = 60_000;

pub(crate) struct Triggers {
    fleet: Arc<Fleet>,
    all: BTreeMap<String, Trigger>,
    targets: Arc<BTreeMap<String, Target>>,
    /// For each job, the triggers whose ticks run it.
    runners: BTreeMap<String, Vec<String>>,
    pub journal: Journal,
    /// By trigger, while this copy fires them.
    held: Mutex<BTreeMap<String, HeldTick>>,
}

/// A trigger's oldest tick that its `wait_for` holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeldTick {
    pub trigger: String,
    pub tick: String,
    /// The jobs that have not caught up with it.
    pub waits_for: Vec<String>,
}

/// A `kollector fire` that has no answer yet.
struct Pending {
    key: String,
    trigger: String,
    offset: Offset,
    time: Millis,
}

fn pending(board: &Board) -> Vec<Pending> {
    let unanswered = board.all::<Order>(keys::ORDERS).filter(|(.., order)| order.answer.is_none());
    let mut orders = Vec::from_iter(unanswered.map(|(key, entry, Order { trigger, .. })| {
        Pending { key: key.clone(), trigger, offset: entry.offset, time: entry.time }
    }));
    orders.sort_by_key(|order| order.offset);
    orders
}

impl Triggers {
    pub fn new(
        fleet: &Arc<Fleet>,
        triggers: &[Trigger],
        targets: BTreeMap<String, Target>,
    ) -> Arc<Self> {
        let mut runners = BTreeMap::<_, Vec<_>>::new();
        for (trigger, job) in triggers.iter().flat_map(|it| it.run.iter().map(move |job| (it, job)))
        {
            runners.entry(job.clone()).or_default().push(trigger.name.clone());
        }
        Arc::new(Self {
            fleet: fleet.clone(),
            all: triggers.iter().map(|trigger| (trigger.name.clone(), trigger.clone())).collect(),
            targets: targets.into(),
            runners,
            journal: Journal::new(TRIGGERS),
            held: Mutex::default(),
        })
    }

    pub fn held_ticks(&self) -> Vec<HeldTick> {
        self.held.lock().values().cloned().collect()
    }

    /// Fires them whenever they fall to this copy.
    pub async fn run(self: Arc<Self>, stop: Stop, drain_timeout: Duration) -> Result<(), Problem> {
        let hold = |tenure| self.clone().hold(tenure);
        self.fleet
            .share((TRIGGERS, 1), (stop.requested(), drain_timeout), &self.journal, hold)
            .await
    }

    async fn hold(self: Arc<Self>, tenure: Tenure) -> Result<(), Problem> {
        let mut failures = 0;
        loop {
            // Taking over fences whoever else may hold the triggers by now.
            if self.fleet.holds(TRIGGERS, &tenure) {
                let overdue =
                    async { tokio::time::sleep_until(tenure.stop.requested().await.into()).await };
                let ended = tokio::select! {
                    ended = self.fire(&tenure.stop, &mut failures) => ended,
                    () = overdue => Ok(()),
                };
                self.held.lock().clear();
                let Err(problem) = ended else { break };
                self.journal.note("firing", Some(problem.about("no trigger can fire")));
            }
            failures += 1;
            if timeout(reopen_delay(failures) / 2, tenure.stop.requested()).await.is_ok() {
                break;
            }
        }
        self.journal.forget_all();
        Ok(())
    }

    async fn fire(self: &Arc<Self>, stop: &Stop, failures: &mut u32) -> Result<(), Problem> {
        let this = self.clone();
        let mut session = tokio::select! {
            session = blocking(move || Session::take_over(this)) => Closing(Some(session?)),
            _ = stop.requested() => return Ok(()),
        };
        loop {
            let (mut own, orders) =
                (session.0.take().expect("it is put back"), self.fleet.look(pending));
            let round = blocking(move || own.round(&orders).map(|answers| (own, answers)));
            let (own, answers) = round.await?;
            let (began, deadline) = (own.last_round, own.deadline());
            self.held.lock().clone_from(&own.held);
            session.0 = Some(own);
            *failures = 0;
            self.journal.note("firing", None);
            for (key, order) in answers {
                self.fleet.put(&key, &order).await?;
            }
            self.clear_old_answer().await?;
            let due = async {
                let until = deadline.unwrap_or(Millis::MAX).min(began + LONGEST_REST);
                while let Some(now) = Some(wall()).filter(|now| (began..until).contains(now)) {
                    sleep(between(now, until).min(LONGEST_SLEEP)).await;
                }
            };
            tokio::select! {
                biased;
                _ = stop.requested() => return Ok(()),
                () = due => {}
                () = self.fleet.until(|board| pending(board).first().map(drop)) => {}
            }
        }
    }

    async fn clear_old_answer(&self) -> Result<(), Problem> {
        let old = self.fleet.look(|board| {
            let mut answered = board.all::<Order>(keys::ORDERS).filter(|it| it.2.answer.is_some());
            answered.find(|it| it.1.time + ANSWER_LIFE < board.time).map(|it| it.0.clone())
        });
        let Some(key) = old else { return Ok(()) };
        self.fleet.remove(&key).await.map(drop)
    }
}

/// Closing a session's clients blocks, so it is left to a thread.
struct Closing(Option<Session>);

impl Drop for Closing {
    fn drop(&mut self) {
        let session = self.0.take();
        _ = std::thread::Builder::new().spawn(move || drop(session));
    }
}
