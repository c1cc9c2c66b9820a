//! Running this copy's parts of some work, and telling the other copies of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, sleep_until, timeout};

use super::entries::{Member, keys};
use super::{Fleet, Sight};
use crate::model::{Problem, Stop};
use crate::queue::Journal;
use crate::record::Offset;

/// How long a stop waits to tell the others. After that they find out by its silence.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// The entry of a copy that has been silent for this many leases is cleared away.
const FORGOTTEN_AFTER: u64 = 30;

/// This copy's hold on one part. Whatever runs under it is dropped if it is lost.
#[derive(Clone)]
pub(crate) struct Tenure {
    pub part: u32,
    /// Rises from each tenure of a part to the next.
    pub epoch: Offset,
    pub stop: Stop,
}

struct Running {
    epoch: Offset,
    stop: watch::Sender<Option<Instant>>,
    task: AbortHandle,
}

/// Takes an offer back, however its work ends.
struct Offer<'a>(&'a Fleet, &'a str);

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let mut roster = self.0.roster.lock();
        roster.offers.remove(self.1);
        roster.holds.retain(|(work, _), _| work != self.1);
        self.0.has_news.notify_one();
    }
}

impl Fleet {
    /// Whether a tenure still stands, by this copy's own clock.
    pub fn holds(&self, work: &str, tenure: &Tenure) -> bool {
        let mut roster = self.roster.lock();
        roster.lapse_if_due(Instant::now());
        roster.held(work).get(&tenure.part).is_some_and(|(epoch, _)| *epoch == tenure.epoch)
    }

    pub fn is_offering(&self, work: &str) -> bool {
        self.roster.lock().offers.contains_key(work)
    }

    /// Calls `run` for each of the `parts` that falls to this copy, until `stop` resolves to a
    /// deadline or one fails.
    pub async fn share<F>(
        self: &Arc<Self>,
        (work, parts): (&str, u32),
        (stop, drain_timeout): (impl Future<Output = Instant>, Duration),
        journal: &Journal,
        run: impl Fn(Tenure) -> F,
    ) -> Result<(), Problem>
    where
        F: Future<Output = Result<(), Problem>> + Send + 'static,
    {
        self.follow(true);
        self.speaker.call_once(|| _ = tokio::spawn(speak(Arc::downgrade(self))));
        self.roster.lock().offers.insert(work.to_owned(), parts);
        self.has_news.notify_one();
        let (offer, mut stop) = (Offer(self, work), std::pin::pin!(stop));
        let (mut running, mut tasks) = (BTreeMap::<u32, Running>::new(), JoinSet::new());
        let (mut deadline, mut ended) = (None, Ok(()));
        loop {
            let changed = self.changed.notified();
            let (held, expiry) = {
                let mut roster = self.roster.lock();
                roster.lapse_if_due(Instant::now());
                (roster.held(work), roster.expiry())
            };
            journal.note("lease", self.trouble.lock().clone());
            let is_lost =
                |part: &u32, it: &mut Running| held.get(part).is_none_or(|own| own.0 != it.epoch);
            for (part, lost) in running.extract_if(.., is_lost) {
                tracing::warn!(
                    job = journal.job(),
                    part,
                    "lost, since the others did not hear from this copy"
                );
                lost.task.abort();
            }
            for (part, (epoch, is_leaving)) in held {
                let own = running.entry(part).or_insert_with(|| {
                    tracing::info!(job = journal.job(), part, "assigned");
                    let (stop, stopped) = watch::channel(None);
                    let task = run(Tenure { part, epoch, stop: Stop(stopped) });
                    Running {
                        epoch,
                        stop,
                        task: tasks.spawn(async move { (part, epoch, task.await) }),
                    }
                });
                let by = deadline.or(is_leaving.then(|| Instant::now() + drain_timeout));
                own.stop.send_if_modified(|set| set.is_none() && std::mem::replace(set, by) != by);
            }
            if deadline.is_some() && running.is_empty() {
                break;
            }
            tokio::select! {
                () = changed => {}
                Some(()) = OptionFuture::from(expiry.map(|at| sleep_until(at.into()))) => {}
                by = &mut stop, if deadline.is_none() => deadline = Some(by),
                Some(joined) = tasks.join_next() => match joined {
                    Ok((part, epoch, result)) => {
                        running.retain(|of, it| (*of, it.epoch) != (part, epoch));
                        tracing::info!(job = journal.job(), part, "handed over");
                        self.release(work, part, epoch);
                        if let Err(problem) = result {
                            (ended, deadline) = (Err(problem), deadline.or(Some(Instant::now() + drain_timeout)));
                        }
                    }
                    Err(error) if error.is_panic() => return Err(Problem::fatal("its source panicked")),
                    Err(_) => {}
                },
            }
            if deadline.is_some() && self.roster.lock().offers.remove(work).is_some() {
                self.has_news.notify_one();
            }
        }
        drop(offer);
        let key = self.roster.lock().key();
        let told = self.until(|board| {
            board.all::<Member>(&key).all(|(.., it)| !it.has_part_in(work)).then_some(())
        });
        _ = timeout(FAREWELL_TIMEOUT, told).await;
        ended
    }

    fn release(&self, work: &str, part: u32, epoch: Offset) {
        let is_it = |of: &(String, u32), won| of.0 == work && of.1 == part && won == Some(epoch);
        self.roster.lock().holds.retain(|of, hold| !is_it(of, hold.epoch));
        self.has_news.notify_one();
    }

    /// Brings the roster up to date with the board. Returns its entry, and when to renew it.
    fn replan(&self) -> (Member, Option<Instant>) {
        let mut roster = self.roster.lock();
        let before = roster.holds.clone();
        roster.lapse_if_due(Instant::now());
        self.look(|board| roster.plan(board));
        if roster.holds != before {
            self.changed.notify_waiters();
        }
        (roster.entry(), roster.renewal())
    }

    async fn announce(&self, entry: &Member) -> Result<(), Problem> {
        let (key, sent) = (self.roster.lock().key(), Instant::now());
        if entry.offers.is_empty() && entry.holds.is_empty() {
            return self.remove(&key).await.map(drop);
        }
        self.put(&key, entry).await?;
        {
            let mut roster = self.roster.lock();
            self.look(|board| roster.echoed(entry, sent, board));
        }
        let forgotten = self.look(|board| {
            let mut members = board.members(board.time);
            members.find(|(.., silence)| *silence > FORGOTTEN_AFTER).map(|it| it.0.to_owned())
        });
        match forgotten {
            Some(copy) => self.remove(&format!("{}{copy}", keys::COPIES)).await.map(drop),
            None => Ok(()),
        }
    }
}

/// Writes this copy's entry whenever it changes, and often enough to keep its lease.
async fn speak(fleet: Weak<Fleet>) {
    let mut told = Member::default();
    while let Some(fleet) = Fleet::if_open(&fleet) {
        let changed = fleet.changed.notified();
        let (entry, renewal) = fleet.replan();
        let is_idle = entry.offers.is_empty() && entry.holds.is_empty();
        let is_due = entry != told || (!is_idle && renewal.is_none_or(|at| at <= Instant::now()));
        if is_due && fleet.look(|board| board.sight == Sight::Read) {
            let trouble = fleet.announce(&entry).await.err();
            // An entry that failed may yet arrive, so the next is written whatever it says.
            told = if trouble.is_none() { entry } else { Member::default() };
            let has_failed = trouble.is_some();
            *fleet.trouble.lock() = trouble;
            fleet.changed.notify_waiters();
            if has_failed {
                sleep(RETRY_DELAY).await;
            }
            continue;
        }
        let soon = Instant::now() + Duration::from_secs(1);
        let at = renewal.filter(|_| !is_idle && !is_due).unwrap_or(soon);
        tokio::select! {
            () = changed => {}
            () = fleet.has_news.notified() => {}
            () = sleep_until(at.into()) => {}
        }
    }
}
