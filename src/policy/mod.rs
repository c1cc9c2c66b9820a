//! A job's rules: order, batches, retries, times, and what may start now.

mod admission;
mod pushback;
mod queueing;
mod rate;
mod retry;
mod suspects;
mod suspicion;
mod throttle;
mod timetable;

use std::time::Duration;

pub(crate) use admission::{Admission, DeadLetterTokens, Verdict};
pub use rate::Rate;
pub(crate) use rate::{Allowance, KeyRates, Pace};
pub use retry::Retry;
pub(crate) use retry::reopen_delay;
pub(crate) use suspects::Suspects;
pub(crate) use suspicion::Suspicion;
pub(crate) use throttle::Throttle;
pub(crate) use timetable::{Pause, Timetable};

use crate::calendar::Windows;
use crate::config::{Bytes, Setting, Table, Value};

/// Which records wait for each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Those with the same key in the same partition. A record with no key waits for none.
    #[default]
    Key,
    /// All of one partition.
    Partition,
    /// None.
    None,
}

impl Setting for Order {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("key", Self::Key), ("partition", Self::Partition), ("none", Self::None)])
    }
}

/// The size of one call to a handler that takes batches. A batch comes from one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The most records, up to 65,535.
    pub max_records: usize,
    /// The most bytes, unless one record is larger.
    pub max_bytes: usize,
    /// How long a batch that is not full waits for more.
    pub linger: Duration,
}

impl Default for Batch {
    fn default() -> Self {
        Self { max_records: 500, max_bytes: 1 << 20, linger: Duration::ZERO }
    }
}

impl Setting for Batch {
    fn read(value: &Value<'_>) -> Option<Self> {
        let (mut table, mut batch) = (value.table()?, Self::default());
        table.update("max_records", &mut batch.max_records);
        batch.max_bytes = table.get("max_bytes").map_or(batch.max_bytes, |Bytes(bytes)| bytes);
        table.update("linger", &mut batch.linger);
        Some(batch)
    }
}

/// How a job's records are run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// Which records wait for each other.
    pub order: Order,
    /// The most calls at once, if fewer than the scheduler's.
    pub max_workers: Option<usize>,
    /// The size of a call, if not the handler's own.
    pub batch: Option<Batch>,
    /// How long one call may take.
    pub timeout: Duration,
    /// What follows a failed attempt.
    pub retry: Retry,
    /// The most dead letters in a row, if not the usual 100, or 0 for upserts.
    pub dead_letter_limit: Option<u32>,
    /// When calls may start.
    pub windows: Windows,
    /// The most for all copies together.
    pub rate: Option<Rate>,
    /// The most for each key. It cannot go with [`Order::None`].
    pub key_rate: Option<Rate>,
    /// A record waits until this long after its time.
    pub delay: Option<Duration>,
    /// Older records go to dead letters unhandled.
    pub max_age: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            order: Order::Key,
            max_workers: None,
            batch: None,
            timeout: Duration::from_secs(20),
            retry: Retry::default(),
            dead_letter_limit: None,
            windows: Windows::default(),
            rate: None,
            key_rate: None,
            delay: None,
            max_age: None,
        }
    }
}

impl Policy {
    /// Reads the keys that stand directly in a job's table.
    pub(crate) fn read(job: &mut Table<'_>) -> Self {
        let mut policy = Self::default();
        job.update("order", &mut policy.order);
        job.update("max_workers", &mut policy.max_workers);
        job.update("batch", &mut policy.batch);
        policy.timeout = job.value("timeout").and_then(|v| v.period()).unwrap_or(policy.timeout);
        job.update("retry", &mut policy.retry);
        policy.windows = Windows::read(job);
        job.update("rate", &mut policy.rate);
        job.update("key_rate", &mut policy.key_rate);
        job.update("delay", &mut policy.delay);
        policy.max_age = job.value("max_age").and_then(|value| value.period());
        policy
    }
}
