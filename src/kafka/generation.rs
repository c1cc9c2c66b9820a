//! One producer's life, in which each partition gets a prefix of what is sent to it.
//!
//! An idempotent producer keeps order only among what it delivers: after giving up on one record
//! it goes on with the next. So this one never gives up by itself, and is retired as a whole at
//! the first failure.
//!
//! librdkafka's thread spins for as long as records wait in it behind a request in flight. So they
//! wait here, in a line for each partition, and go over a batch at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::native::Outlet;
use super::receipt::Receipt;
use super::{Cluster, Code};
use crate::model::Problem;
use crate::record::Record;

/// Brokers remember a producer for a day by default.
const SURELY_REMEMBERED: Duration = Duration::from_secs(300);

/// librdkafka sends no more to a partition that has this many records in flight.
const PIPELINED_RECORDS: usize = 5;

/// Records that failed, by rising index.
type Failed = Vec<(usize, Code)>;

pub(super) struct Generation {
    /// `None` once it is retired. Records are queued under the lock, so none follows a purge.
    outlet: RwLock<Option<Outlet>>,
    pub batch_bytes: usize,
    lines: Vec<Mutex<Line>>,
}

struct Line {
    waiting: VecDeque<Waiting>,
    is_served: bool,
    /// Until when the partition surely knows this producer. One that does not accepts any batch as
    /// the first, even one whose forerunner it has refused.
    known_until: Instant,
}

/// It reports its `failure` when it is dropped.
struct Waiting {
    record: Record,
    index: usize,
    receipt: Arc<Receipt>,
    failure: Option<Code>,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.failure.into_iter().for_each(|code| self.receipt.fail(self.index, code));
    }
}

/// Retires a generation unless a write has wholly succeeded: also when the write is dropped.
struct Retirement<'a>(Option<&'a Generation>);

impl Drop for Retirement<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Generation::retire);
    }
}

impl Generation {
    pub fn new(
        cluster: &Cluster,
        topic: &str,
        partitions: i32,
        batch_bytes: usize,
    ) -> Result<Self, Problem> {
        let producer = cluster.new_producer(&[
            ("enable.gapless.guarantee", "true"),
            ("message.timeout.ms", "0"),
            ("batch.size", &batch_bytes.to_string()),
            // The job's queue is the bound.
            ("queue.buffering.max.messages", "0"),
        ])?;
        let outlet = Outlet::new(producer, topic)
            .map_err(|code| Problem::lasting(format!("`{topic}`: {code}")))?;
        let line = |_| {
            Line { waiting: VecDeque::new(), is_served: false, known_until: Instant::now() }.into()
        };
        let lines = (0..partitions.max(1)).map(line).collect();
        Ok(Self { outlet: Some(outlet).into(), batch_bytes, lines })
    }

    pub fn is_retired(&self) -> bool {
        self.outlet.read().is_none()
    }

    fn retire(&self) {
        let Some(outlet) = self.outlet.write().take() else { return };
        outlet.purge();
        // Closing a producer blocks.
        _ = std::thread::Builder::new().spawn(move || drop(outlet));
    }

    async fn send(&self, mut batch: Vec<Waiting>) {
        let records = batch.iter().map(|it| &it.record).enumerate();
        let Some(deliveries) = self.outlet.read().as_ref().map(|it| it.send(records, true)) else {
            return;
        };
        let Ok(failed) = deliveries.await else { return };
        if !failed.is_empty() {
            self.retire();
        }
        batch.iter_mut().for_each(|it| it.failure = None);
        failed.into_iter().for_each(|(at, code)| batch[at].failure = Some(code));
    }

    fn next_batch(&self, partition: usize) -> Option<Vec<Waiting>> {
        let (mut line, now, mut bytes) = (self.lines[partition].lock(), Instant::now(), 0);
        line.is_served = !line.waiting.is_empty();
        let count = if !line.is_served {
            return None;
        } else if line.known_until <= now {
            line.known_until = now + SURELY_REMEMBERED;
            1
        } else {
            let fits = |it: &&Waiting| {
                bytes += it.record.size();
                bytes <= self.batch_bytes
            };
            line.waiting
                .iter()
                .take_while(fits)
                .count()
                .max(PIPELINED_RECORDS)
                .min(line.waiting.len())
        };
        let batch = line.waiting.drain(..count).collect();
        if line.waiting.is_empty() {
            line.waiting = VecDeque::new();
        }
        Some(batch)
    }

    async fn serve(self: Arc<Self>, partition: usize) {
        while let Some(batch) = self.next_batch(partition) {
            self.send(batch).await;
        }
    }

    /// By partition, with those that may go to any at the end. `None` once it is retired.
    fn sort_out(
        &self,
        records: &[Record],
        receipt: &Arc<Receipt>,
    ) -> Option<BTreeMap<usize, Vec<Waiting>>> {
        let (outlet, count) = (self.outlet.read(), self.lines.len());
        let (outlet, mut sorted) = (outlet.as_ref()?, BTreeMap::<_, Vec<_>>::new());
        for (index, record) in records.iter().enumerate() {
            let partition = match record.key() {
                _ if count == 1 => 0,
                Some(key) => outlet.partition_of(key, count as i32),
                None => count,
            };
            let (record, receipt) = (record.clone(), receipt.clone());
            sorted.entry(partition).or_default().push(Waiting {
                record,
                index,
                receipt,
                failure: Some(Code::PurgeQueue),
            });
        }
        Some(sorted)
    }

    /// Resolves once all replicas have the records, or they have failed.
    pub async fn write(self: &Arc<Self>, records: &[Record]) -> Failed {
        let mut retirement = Retirement(Some(self));
        let all_failed = || (0..records.len()).map(|index| (index, Code::PurgeQueue)).collect();
        let (receipt, deliveries) = Receipt::new(None);
        let Some(sorted) = self.sort_out(records, &receipt) else { return all_failed() };
        drop(receipt);
        for (partition, batch) in sorted {
            let Some(line) = self.lines.get(partition) else {
                self.send(batch).await;
                continue;
            };
            let mut line = line.lock();
            line.waiting.extend(batch);
            if !std::mem::replace(&mut line.is_served, true) {
                tokio::spawn(self.clone().serve(partition));
            }
        }
        let failed = deliveries.await.unwrap_or_else(|_| all_failed());
        retirement.0.take_if(|_| failed.is_empty());
        failed
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.retire();
    }
}
