//! One producer's life, in which each partition gets a prefix of what is sent to it.
//!
//! An idempotent producer keeps order only among what it delivers: after giving up on one record
//! it goes on with the next. So this one never gives up by itself, and is retired as a whole at
//! the first failure.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::native::Outlet;
use super::{Cluster, Code};
use crate::model::Problem;
use crate::record::Record;

/// Brokers remember a producer for a day by default.
const SURELY_REMEMBERED: Duration = Duration::from_secs(300);

/// Records that failed, by rising index.
type Failed = Vec<(usize, Code)>;

pub(super) struct Generation {
    /// `None` once it is retired. Records are queued under the lock, so none follows a purge.
    outlet: RwLock<Option<Outlet>>,
    pub batch_bytes: usize,
    /// For each partition, until when it surely knows this producer. One that does not accepts
    /// any batch as the first, even one whose forerunner it has refused.
    known_until: Mutex<Vec<Instant>>,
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
        let known_until = vec![Instant::now(); partitions.max(1) as usize].into();
        Ok(Self { outlet: Some(outlet).into(), batch_bytes, known_until })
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

    /// The index of the first record for each partition that may not know this producer, and that
    /// partition.
    fn introductions(&self, records: &[Record], now: Instant) -> Vec<(usize, usize)> {
        let mut is_strange: Vec<bool> =
            self.known_until.lock().iter().map(|it| *it <= now).collect();
        let (outlet, partitions) = (self.outlet.read(), is_strange.len() as i32);
        let Some(outlet) = outlet.as_ref().filter(|_| is_strange.contains(&true)) else {
            return Vec::new();
        };
        let introduction = |(index, record): (usize, &Record)| {
            let partition =
                if partitions == 1 { 0 } else { outlet.partition_of(record.key()?, partitions) };
            std::mem::take(&mut is_strange[partition]).then_some((index, partition))
        };
        records.iter().enumerate().filter_map(introduction).collect()
    }

    async fn send(
        &self,
        records: &[Record],
        indices: impl Iterator<Item = usize> + Clone,
    ) -> Failed {
        let chosen = indices.clone().map(|index| (index, &records[index]));
        let deliveries = self.outlet.read().as_ref().map(|outlet| outlet.send(chosen, true));
        let failed =
            futures_util::future::OptionFuture::from(deliveries).await.and_then(Result::ok);
        failed.unwrap_or_else(|| indices.map(|index| (index, Code::PurgeQueue)).collect())
    }

    /// Resolves once all replicas have the records, or they have failed.
    pub async fn write(&self, records: &[Record]) -> Failed {
        let (mut retirement, now) = (Retirement(Some(self)), Instant::now());
        let (first, partitions): (Vec<usize>, Vec<usize>) =
            self.introductions(records, now).into_iter().unzip();
        let rest = (0..records.len()).filter(|index| first.binary_search(index).is_err());
        let mut failed = self.send(records, first.iter().copied()).await;
        if failed.is_empty() {
            partitions.iter().for_each(|it| self.known_until.lock()[*it] = now + SURELY_REMEMBERED);
            failed = self.send(records, rest).await;
        } else {
            failed.extend(rest.map(|index| (index, Code::PurgeQueue)));
            failed.sort_unstable_by_key(|(index, _)| *index);
        }
        retirement.0.take_if(|_| failed.is_empty());
        failed
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.retire();
    }
}
