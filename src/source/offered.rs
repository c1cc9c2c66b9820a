//! Records that the library's caller offers. They are one stream, numbered as they come.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout_at};

use crate::ledger::Checkpoint;
use crate::model::{Problem, Stop, Stream};
use crate::policy::reopen_delay;
use crate::queue::{Amount, Claim, Intake, Key, Mutex, Phase, Refusal, Signal};
use crate::record::{ChunkBuilder, Format, Offset, Origin, Record};

/// Records are copied and offered this many at a time.
const STEP: usize = 1024;
/// A claim that lasted this long starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

/// Why [`AppManager::offer`](crate::AppManager::offer) did not take every record. Each kind holds
/// those not taken, in order; the ones before them are in the queue.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OfferError {
    /// There was no room within the timeout.
    #[error("the queue is full; {} records were not taken", .0.len())]
    Full(Vec<Record>),
    /// Intake is stopped, or the job is not running.
    #[error("intake is stopped; {} records were not taken", .0.len())]
    Stopped(Vec<Record>),
    /// No job has that id, or its records come from elsewhere.
    #[error("no job with that id takes offered records")]
    NoSuchJob(Vec<Record>),
}

impl OfferError {
    /// The records that were not taken.
    pub fn into_records(self) -> Vec<Record> {
        let (Self::Full(records) | Self::Stopped(records) | Self::NoSuchJob(records)) = self;
        records
    }
}

#[derive(Default)]
struct State {
    is_running: bool,
    claim: Option<Claim>,
    next: Offset,
    /// Nothing can fetch these again, so they are kept until a late sink says they are durable.
    unsealed: VecDeque<Record>,
    unsealed_amount: Amount,
}

impl State {
    fn forget_below(&mut self, offset: Offset) {
        while let Some(record) = self.unsealed.pop_front_if(|record| record.offset < offset) {
            self.unsealed_amount -= Amount::of([&record]);
        }
    }

    fn forget_durable(&mut self) {
        if let Some(claim) = self.claim.as_ref().filter(|_| !self.unsealed.is_empty()) {
            self.forget_below(claim.checkpoint().offset);
        }
    }
}

pub(crate) struct Offered {
    intake: Arc<Intake>,
    origin: Arc<Origin>,
    stream: Stream,
    state: Mutex<State>,
    changed: Arc<Notify>,
    wants_flush: Notify,
}

impl Offered {
    pub fn new(intake: Arc<Intake>, app: &str) -> Arc<Self> {
        let origin = Arc::new(Origin { topic: intake.journal().job().to_owned(), partition: 0 });
        let stream = Stream::new(app, &origin, fastrand::u128(..), Format::Bytes);
        intake.set_ends(&[]);
        Arc::new(Self {
            intake,
            origin,
            stream,
            state: Mutex::default(),
            changed: Arc::default(),
            wants_flush: Notify::new(),
        })
    }

    pub async fn offer(&self, records: Vec<Record>, timeout: Duration) -> Result<(), OfferError> {
        let deadline = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        let mut step = VecDeque::new();
        for (index, originals) in records.chunks(STEP).enumerate() {
            ChunkBuilder::repack(&self.origin, originals, &mut step);
            loop {
                let changed = self.changed.notified();
                let refusal = match self.try_offer(&mut step) {
                    Ok(()) => break,
                    Err(Refusal::Stopped) => OfferError::Stopped,
                    Err(_) if timeout_at(deadline, changed).await.is_ok() => continue,
                    Err(_) => OfferError::Full,
                };
                return Err(refusal(
                    records[index * STEP + originals.len() - step.len()..].to_vec(),
                ));
            }
        }
        Ok(())
    }

    fn try_offer(&self, records: &mut VecDeque<Record>) -> Result<(), Refusal> {
        let (full, is_late) =
            (Refusal::Full { others_starve: false }, self.intake.is_durable_late());
        let state = &mut *self.state.lock();
        if !state.is_running || self.intake.is_stopped() {
            return Err(Refusal::Stopped);
        }
        state.forget_durable();
        let claim = state.claim.as_ref().ok_or(full)?;
        // Records that are still queued are the queue's to bound, and no flush would free them.
        let needs_flush = |oldest: &Record| {
            state.unsealed_amount.reaches(self.intake.share()) && oldest.offset < claim.handled_to()
        };
        if state.unsealed.front().is_some_and(needs_flush) {
            self.wants_flush.notify_one();
            return Err(full);
        }
        records.iter_mut().zip(state.next..).for_each(|(record, offset)| record.offset = offset);
        let (count, copies) = (records.len(), is_late.then(|| records.clone()));
        let result = claim.offer(records);
        let taken = count - records.len();
        state.next += taken as Offset;
        for record in copies.into_iter().flatten().take(taken) {
            state.unsealed_amount += Amount::of([&record]);
            state.unsealed.push_back(record);
        }
        result
    }

    /// Offers are taken from this call on. The future must be run to its end.
    pub fn run(self: Arc<Self>, stop: Stop) -> impl Future<Output = Result<(), Problem>> {
        let (changed, (losses, mut lost)) = (self.changed.clone(), mpsc::unbounded_channel());
        self.intake.listen(move |signal| match signal {
            Signal::Room | Signal::Hold => changed.notify_waiters(),
            Signal::Lost(claim, problem) => _ = losses.send((claim, problem)),
        });
        self.state.lock().is_running = true;
        async move {
            let overdue = async { tokio::time::sleep_until(self.closed(&stop).await).await };
            let ended = tokio::select! {
                biased;
                ended = self.serve(&stop, &mut lost) => ended,
                () = overdue => Ok(()),
            };
            let queued = self.intake.status().queued_records;
            let mut state = self.state.lock();
            state.forget_durable();
            let left = queued.max(std::mem::take(&mut *state).unsealed.len());
            self.changed.notify_waiters();
            ended?;
            let unfinished =
                format!("{left} offered records were not handled within `drain_timeout`");
            if left == 0 { Ok(()) } else { Err(Problem::fatal(unfinished)) }
        }
    }

    /// Refuses offers once a stop is requested, and resolves to its deadline.
    async fn closed(&self, stop: &Stop) -> Instant {
        let deadline = stop.requested().await;
        self.state.lock().is_running = false;
        self.changed.notify_waiters();
        deadline.into()
    }

    /// Claims the stream, again after each loss, until it has drained.
    async fn serve(
        &self,
        stop: &Stop,
        lost: &mut mpsc::UnboundedReceiver<(Key, Problem)>,
    ) -> Result<(), Problem> {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let Err(problem) = self.hold_claim(stop, lost).await else { break };
            if problem.ends_job(false) {
                return Err(problem);
            }
            self.intake.journal().note("destination", Some(problem));
            {
                let mut state = self.state.lock();
                state.forget_durable();
                state.claim = None;
                if !state.is_running && state.unsealed.is_empty() {
                    break;
                }
            }
            failures = if began.elapsed() > HEALTHY_AFTER { 1 } else { failures + 1 };
            sleep(reopen_delay(failures)).await;
        }
        Ok(())
    }

    async fn hold_claim(
        &self,
        stop: &Stop,
        lost: &mut mpsc::UnboundedReceiver<(Key, Problem)>,
    ) -> Result<(), Problem> {
        let start = {
            let state = self.state.lock();
            state.unsealed.front().map_or(state.next, |it| it.offset)
        };
        let claim = self.intake.claim(&self.stream, Checkpoint::at(start), false).await?;
        let key = claim.key();
        self.intake.journal().note("destination", None);
        {
            let mut state = self.state.lock();
            state.forget_below(claim.start());
            claim.restore(state.unsealed.clone());
            state.claim = Some(claim);
        }
        loop {
            self.changed.notify_waiters();
            tokio::select! {
                biased;
                Some((claim, problem)) = lost.recv() => if claim == key { return Err(problem) },
                _ = self.closed(stop) => break,
                () = self.wants_flush.notified() => self.with_claim(Claim::flush).await?,
            }
        }
        self.with_claim(|claim| claim.drain(Phase::Finishing)).await
    }

    fn with_claim<T>(&self, act: impl FnOnce(&Claim) -> T) -> T {
        act(self.state.lock().claim.as_ref().expect("only `serve` takes the claim away"))
    }
}
