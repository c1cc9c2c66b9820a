//! One shard, for as long as this copy holds it: fetching, offering, and saving what is finished.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::pages::{PageSize, Pages};
use super::puller::numbered;
use super::{AnyFetcher, Fetch, Mode, Page, Puller};
use crate::fleet::{Progress, Tenure};
use crate::ledger::Checkpoint;
use crate::model::Problem;
use crate::policy::reopen_delay;
use crate::queue::{Amount, Claim, Intake, Phase};
use crate::record::{Origin, Record};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long the last save may take, past the drain's deadline.
const SAVE_GRACE: Duration = Duration::from_secs(3);
/// After an empty page that says that there is more.
const SHORT_DELAY: Duration = Duration::from_millis(50);
/// This many failures in a row will not pass by themselves.
const LASTING_FAILURES: u32 = 5;

pub(super) struct Shard {
    puller: Arc<Puller>,
    intake: Arc<Intake>,
    tenure: Tenure,
}

/// A shard under one claim.
struct Reading<'a> {
    shard: &'a Shard,
    origin: Arc<Origin>,
    claim: Claim,
    pages: Mutex<Pages>,
    /// Fetched, and not yet taken by the queue.
    pending: Mutex<VecDeque<Record>>,
    saved: Mutex<Option<Progress>>,
    wants_save: Notify,
}

impl Shard {
    pub fn new(puller: Arc<Puller>, intake: Arc<Intake>, tenure: Tenure) -> Self {
        Self { puller, intake, tenure }
    }

    fn note(&self, subject: &str, problem: Option<Problem>) {
        let shard = format!("shard {}", self.tenure.part);
        self.intake
            .journal()
            .note(&format!("{subject} {shard}"), problem.map(|it| it.about(shard)));
    }

    pub async fn run(self) -> Result<(), Problem> {
        let mut failures = 0;
        loop {
            let opened = tokio::select! {
                biased;
                _ = self.tenure.stop.requested() => return Ok(()),
                opened = self.open() => opened,
            };
            let problem = match opened {
                Ok(reading) => tokio::select! {
                    biased;
                    deadline = self.tenure.stop.requested() => return reading.drain(deadline.into()).await,
                    problem = reading.work(&mut failures) => problem,
                },
                Err(problem) => problem,
            };
            self.note("claim", Some(problem));
            failures += 1;
            _ = timeout(reopen_delay(failures), self.tenure.stop.requested()).await;
        }
    }

    async fn open(&self) -> Result<Reading<'_>, Problem> {
        let (progress, (origin, stream)) =
            (self.puller.progress(self.tenure.part)?, self.puller.stream(self.tenure.part));
        // Numbers from the clock, so that an id seldom names two records.
        let first = jiff::Timestamp::now().as_microsecond().max(0);
        let claim = self.intake.claim(&stream, Checkpoint::at(first), false).await?;
        let pages = Pages::new(progress, claim.start()).into();
        let (pending, saved, wants_save) = Default::default();
        let reading = Reading { shard: self, origin, claim, pages, pending, saved, wants_save };
        // From here on, an earlier owner's checkpoints do not count.
        reading.save().await.map(|_| reading)
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        for subject in ["claim", "fetch", "save"] {
            self.intake.journal().forget(&format!("{subject} shard {}", self.tenure.part));
        }
    }
}

impl Reading<'_> {
    /// Returns whether all that has been fetched is saved.
    async fn save(&self) -> Result<bool, Problem> {
        let Shard { puller, tenure, .. } = self.shard;
        let below = self.claim.checkpoint().offset;
        let progress = self.pages.lock().finished(below).clone();
        if self.saved.lock().as_ref() != Some(&progress) {
            puller.fleet.save((&puller.job, tenure.part), tenure.epoch, &progress).await?;
            *self.saved.lock() = Some(progress.clone());
        }
        Ok(*self.pages.lock().latest() == progress)
    }

    /// Until the destination loses what was not durable.
    async fn work(&self, failures: &mut u32) -> Problem {
        let saving = async {
            let start = self.saved.lock().clone();
            loop {
                _ = timeout(SAVE_INTERVAL, self.wants_save.notified()).await;
                let saved = self.save().await;
                if saved == Ok(true) || *self.saved.lock() != start {
                    *failures = 0;
                    self.shard.note("claim", None);
                }
                self.shard
                    .note("save", saved.err().map(|it| it.about("its checkpoint is not saved")));
            }
        };
        tokio::select! {
            problem = self.when(|| self.claim.loss()) => problem,
            Err(problem) = self.fetch_passes() => problem,
            never = saving => never,
        }
    }

    /// Looks again whenever the queue has something to tell.
    async fn when<T>(&self, mut find: impl FnMut() -> Option<T>) -> T {
        loop {
            let signalled = self.shard.puller.signalled.notified();
            if let Some(found) = find() {
                return found;
            }
            signalled.await;
        }
    }

    async fn fetch_passes(&self) -> Result<Infallible, Problem> {
        let Puller { fleet, job, source, rate, is_triggered, .. } = &*self.shard.puller;
        let mut size = PageSize::new(source.fetch, rate.map(|rate| (rate, source.shards)));
        let (mut fetcher, mut rest) = (None, Duration::ZERO);
        loop {
            let Progress { drained, has_ended, .. } = *self.pages.lock().latest();
            let woken = fleet.until(|board| (board.last_wake(job) > drained).then_some(()));
            if *is_triggered || (source.once && has_ended) {
                woken.await;
            } else {
                _ = timeout(rest, woken).await;
            }
            let wake = fleet.look(|board| board.last_wake(job));
            if !(source.once && has_ended) {
                self.fetch_pass(&mut fetcher, &mut size).await;
            }
            let ended = Progress {
                drained: wake.max(drained),
                has_ended: true,
                ..self.pages.lock().latest().clone()
            };
            self.pages.lock().push(0, ended);
            // Somebody waits for this pass, and should not wait for files to come of age.
            let is_awaited =
                wake > drained && (*is_triggered || self.shard.intake.is_durable_late());
            if is_awaited || source.once {
                self.claim.holds_at_most(0).await;
                self.claim.flush().await?;
                self.wants_save.notify_one();
            }
            rest = source.idle_delay;
        }
    }

    /// Fetches until the source says that it has no more.
    async fn fetch_pass(&self, fetcher: &mut Option<Box<dyn AnyFetcher>>, size: &mut PageSize) {
        let Shard { puller, intake, tenure } = self.shard;
        let (mut last_page, mut failures, shards) = (Amount::default(), 0, puller.source.shards);
        let mut fetched_at = Instant::now();
        loop {
            let share = intake.share().divided(intake.streams().max(1));
            let ahead = if puller.source.mode == Mode::Stream { size.within(share) } else { 0 };
            self.claim.holds_at_most(ahead).await;
            size.learn(std::mem::take(&mut last_page), fetched_at.elapsed());
            self.when(|| (!intake.is_held() && !intake.is_stopped()).then_some(())).await;
            let latest = self.pages.lock().latest().clone();
            let fetch = Fetch {
                checkpoint: latest.checkpoint.clone(),
                shard: tenure.part,
                shards,
                size: size.within(share),
                origin: self.origin.clone(),
            };
            let fetched = puller.fetch(fetcher, fetch).await;
            failures = if fetched.is_ok() { 0 } else { failures + 1 };
            let problem = fetched.as_ref().err().map(|it| it.clone().about("a fetch failed"));
            self.shard.note(
                "fetch",
                problem
                    .map(|it| if failures < LASTING_FAILURES { it } else { it.at_least_lasting() }),
            );
            let Ok(Page { records, checkpoint, has_more }) = fetched else {
                sleep(reopen_delay(failures)).await;
                continue;
            };
            (last_page, fetched_at) = (Amount::of(&records), Instant::now());
            self.add(records, Progress { checkpoint: checkpoint.or(latest.checkpoint), ..latest });
            self.when(|| self.claim.offer(&mut self.pending.lock()).ok()).await;
            if !has_more {
                return;
            } else if last_page.records == 0 {
                sleep(SHORT_DELAY).await;
            }
            // A fetcher that never waits must not keep the thread.
            tokio::task::yield_now().await;
        }
    }

    fn add(&self, records: Vec<Record>, progress: Progress) {
        let mut pages = self.pages.lock();
        let records = numbered(&self.origin, records, pages.next);
        pages.push(records.len(), progress);
        *self.pending.lock() = records.into();
    }

    /// Finishes the pages that have been fetched, since a checkpoint cannot stand inside one.
    async fn drain(&self, deadline: Instant) -> Result<(), Problem> {
        let Shard { intake, tenure, .. } = self.shard;
        self.claim.restore(std::mem::take(&mut self.pending.lock()));
        let drained = async {
            tokio::select! {
                biased;
                () = self.when(|| intake.is_held().then_some(())) => self.claim.drain(Phase::Draining).await,
                drained = self.claim.drain(Phase::Finishing) => drained,
            }
        };
        let flushed = timeout_at(deadline, drained).await.unwrap_or(Ok(()));
        let late = |_| Problem::passing("Kafka did not answer in time");
        let saved = timeout(SAVE_GRACE, self.save()).await.map_err(late).flatten();
        if saved == Ok(false) {
            let (job, shard) = (intake.journal().job(), tenure.part);
            tracing::warn!(job, shard, "its last page is not finished, and will be fetched again");
        }
        let unsaved = saved.map_err(|it| {
            it.about("the last checkpoint is not saved, so records will be repeated")
        });
        match flushed.and(unsaved) {
            // A shard that only moves to another copy is no reason to end the job.
            Err(problem) if self.shard.puller.fleet.is_offering(&self.shard.puller.job) => {
                tracing::warn!(job = intake.journal().job(), "{problem}");
                Ok(())
            }
            ended => ended.map(drop),
        }
    }
}
