//! One job's pulling: which shards run here, and when the job is finished.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::shard::Shard;
use super::{AnyFetcher, Fetch, Page, PullSource};
use crate::fleet::{Fleet, Progress, Sight, keys};
use crate::model::{Failure, Problem, Stop, Stream};
use crate::policy::{Rate, reopen_delay};
use crate::queue::Intake;
use crate::record::{ChunkBuilder, Offset, Origin, Record};

const MAX_CHECKPOINT_BYTES: usize = 64 << 10;

pub(crate) struct Puller {
    pub(super) fleet: Arc<Fleet>,
    pub(super) job: String,
    pub(super) source: PullSource,
    pub(super) rate: Option<Rate>,
    /// Whether it fetches only when it is woken.
    pub(super) is_triggered: bool,
    /// The queue has something to tell the shards.
    pub(super) signalled: Notify,
}

impl Puller {
    pub fn new(
        fleet: &Arc<Fleet>,
        job: &str,
        source: PullSource,
        rate: Option<Rate>,
        is_triggered: bool,
    ) -> Arc<Self> {
        let (fleet, job) = (fleet.clone(), job.to_owned());
        Arc::new(Self { fleet, job, source, rate, is_triggered, signalled: Notify::new() })
    }

    pub async fn run(
        self: Arc<Self>,
        intake: Arc<Intake>,
        stop: Stop,
        until_drained: bool,
        drain_timeout: Duration,
    ) -> Result<(), Problem> {
        let this = Arc::downgrade(&self);
        intake.listen(move |_| {
            this.upgrade().into_iter().for_each(|it| it.signalled.notify_waiters())
        });
        let failure = Mutex::new(None);
        let end = async {
            tokio::select! {
                deadline = stop.requested() => return deadline,
                () = self.finished(&intake, until_drained) => {}
                problem = failed(&intake, until_drained) => *failure.lock() = Some(problem),
            }
            Instant::now() + drain_timeout
        };
        let shard = |tenure| Shard::new(self.clone(), intake.clone(), tenure).run();
        let work = (self.job.as_str(), self.source.shards);
        let ended = self.fleet.share(work, (end, drain_timeout), intake.journal(), shard).await;
        failure.into_inner().map_or(ended, Err)
    }

    /// Resolves once all shards, wherever they run, have done what the job is for.
    async fn finished(&self, intake: &Intake, until_drained: bool) {
        self.fleet.until(|board| (board.sight == Sight::Read).then_some(())).await;
        intake.set_ends(&[]);
        let mut wake = None;
        while until_drained && wake.is_none() {
            let woken = self.fleet.wake(&self.job).await;
            intake.journal().note("wake", woken.clone().err());
            match woken {
                Ok(number) => wake = Some(number),
                Err(_) => sleep(reopen_delay(1)).await,
            }
        }
        let PullSource { once, shards, .. } = self.source;
        let is_done = |it: &Progress| {
            it.shards == shards && ((once && it.has_ended) || (until_drained && it.drained >= wake))
        };
        self.fleet.until(|board| board.all_shards(&self.job, shards, is_done).then_some(())).await;
    }

    /// Where a shard goes on. Its rows would be other ones with another number of shards.
    pub(super) fn progress(&self, shard: u32) -> Result<Progress, Problem> {
        let (job, shards) = (&self.job, self.source.shards);
        let is_other = |it: &Progress| it.shards != shards && it.checkpoint.is_some();
        let other = self.fleet.look(|board| {
            (0..shards).find_map(|shard| board.progress(job, shard).ok()?.filter(is_other))
        });
        if let Some(Progress { shards: before, .. }) = other {
            return Err(Problem::lasting(format!(
                "its checkpoints are of {before} shards, not {shards}; set `shards` back, or start over with `kollector seek {job} --to earliest`"
            )));
        }
        let stored = self.fleet.look(|board| board.progress(job, shard))?;
        Ok(Progress { shards, ..stored.unwrap_or_default() })
    }

    pub(super) fn stream(&self, shard: u32) -> (Arc<Origin>, Stream) {
        let origin = Origin { topic: self.job.clone(), partition: shard as i32 };
        let app = self.fleet.topic.cluster.app();
        let stream = Stream::new(app, &origin, fastrand::u128(..), self.source.format);
        (origin.into(), stream)
    }

    /// One fetch, within its time limit. A fetcher that does not return is dropped.
    pub(super) async fn fetch(
        &self,
        slot: &mut Option<Box<dyn AnyFetcher>>,
        fetch: Fetch,
    ) -> Result<Page, Problem> {
        let (limit, known) = (self.source.timeout, slot.take());
        let call = AssertUnwindSafe(async {
            let mut fetcher = known.unwrap_or_else(|| (self.source.make)(&self.job));
            (fetcher.fetch(fetch).await, fetcher)
        });
        let late = |_| Problem::passing(format!("it was cancelled at its `timeout` of {limit:?}"));
        let ended = timeout(limit, call.catch_unwind()).await.map_err(late)?;
        let (page, fetcher) =
            ended.map_err(|panic| Problem::lasting(Failure::from_panic(panic).message()))?;
        *slot = Some(fetcher);
        match page? {
            Page { checkpoint: Some(it), .. } if it.len() > MAX_CHECKPOINT_BYTES => {
                Err(Problem::lasting("its checkpoint is over the limit of 64 KiB"))
            }
            Page { checkpoint: None, records, .. } if !records.is_empty() => {
                Err(Problem::lasting("it gave records without a checkpoint"))
            }
            page => Ok(page),
        }
    }

    pub async fn check(&self) -> Result<(), Problem> {
        self.fleet.open(false).await?;
        self.progress(0)?;
        let late = |_| Problem::passing("the source did not answer within its `timeout`");
        timeout(self.source.timeout, (self.source.make)(&self.job).check()).await.map_err(late)?
    }

    /// Up to `count` records that the job would take next, or its first if it has none.
    pub async fn sample(&self, count: usize) -> Result<Vec<(Stream, Vec<Record>)>, Problem> {
        self.fleet.open(false).await?;
        let shards = self.source.shards;
        for (shard, is_from_start) in
            [false, true].into_iter().flat_map(|it| (0..shards).map(move |shard| (shard, it)))
        {
            let checkpoint = self.progress(shard)?.checkpoint.filter(|_| !is_from_start);
            let (origin, stream) = self.stream(shard);
            let fetch = Fetch { checkpoint, shard, shards, size: count, origin: origin.clone() };
            let mut page = self.fetch(&mut None, fetch).await?.records;
            if !page.is_empty() {
                page.truncate(count);
                return Ok(vec![(stream, numbered(&origin, page, 0))]);
            }
        }
        Ok(Vec::new())
    }

    /// Makes all shards start over. No copy may be running the job.
    pub async fn restart(&self) -> Result<(), Problem> {
        let (job, shards) = (self.job.as_str(), self.source.shards);
        let (old, drained) =
            self.fleet.look(|board| (board.keys(&keys::shards(job)), board.last_wake(job)));
        let (epoch, progress) =
            (self.fleet.next_offset(), Progress { shards, drained, ..Progress::default() });
        for shard in 0..shards {
            self.fleet.save((job, shard), epoch, &progress).await?;
        }
        for key in old.iter().filter(|key| self.fleet.look(|board| board.entry(key).is_some())) {
            self.fleet.remove(key).await?;
        }
        Ok(())
    }
}

pub(super) fn numbered(
    origin: &Arc<Origin>,
    mut records: Vec<Record>,
    first: Offset,
) -> Vec<Record> {
    if !records.iter().all(|record| record.is_from(origin)) {
        ChunkBuilder::repack(origin, &std::mem::take(&mut records), &mut records);
    }
    records.iter_mut().zip(first..).for_each(|(record, offset)| record.offset = offset);
    records
}

async fn failed(intake: &Intake, until_drained: bool) -> Problem {
    loop {
        sleep(Duration::from_secs(1)).await;
        if let Some(problem) = intake.problems().into_iter().find(|it| it.ends_job(until_drained)) {
            return problem;
        }
    }
}
