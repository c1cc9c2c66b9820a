//! How many records a job's next call gets.

use std::time::Duration;

use super::budget::Amount;
use crate::model::Calls;
use crate::policy::Batch;

/// A run amortises the queue's lock, but its last record waits for all before it.
const LONGEST_RUN: usize = 1024;
const QUICK_RUN: Duration = Duration::from_micros(500);
const QUICK_CALL: Duration = Duration::from_millis(25);

pub(super) struct Sizing {
    pub size: Amount,
    pub linger: Duration,
    /// Whether the last call got something done within [`QUICK_CALL`].
    pub is_quick: bool,
    adapts: bool,
}

impl Sizing {
    pub fn new(calls: Calls, batch: Option<Batch>) -> Self {
        let (records, bytes, linger) = match (calls, batch) {
            (Calls::Run, _) => (1, usize::MAX, Duration::ZERO),
            (_, Some(batch)) => (batch.max_records, batch.max_bytes, batch.linger),
            (Calls::Batch { max_records, max_bytes }, None) => {
                (max_records, max_bytes, Duration::ZERO)
            }
        };
        Self {
            size: Amount { records, bytes },
            linger,
            is_quick: false,
            adapts: calls == Calls::Run,
        }
    }

    pub fn call_ended(&mut self, done: usize, took: Duration) {
        self.is_quick = done > 0 && took < QUICK_CALL;
        let run = &mut self.size.records;
        if self.adapts && took < QUICK_RUN && done >= *run {
            *run = (*run * 2).min(LONGEST_RUN);
        } else if self.adapts && took > 4 * QUICK_RUN {
            *run = (*run / 2).max(1);
        }
    }

    pub fn call_waited(&mut self, done: usize) {
        if self.adapts {
            self.size.records = done.max(1);
        }
    }
}
