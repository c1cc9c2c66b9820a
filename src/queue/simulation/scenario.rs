//! The settings and the records that a seed stands for.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::model::{Calls, Limits};
use crate::policy::{Batch, Order, Policy, Retry};
use crate::queue::Amount;
use crate::record::{ChunkBuilder, Parts, Record};

pub(super) const LARGEST_VALUE: usize = 3000;

#[derive(Debug)]
pub(super) struct Scenario {
    pub policy: Policy,
    pub limits: Limits,
    pub bounds: Amount,
    pub partitions: usize,
    /// Of the calls, while faults last.
    pub failing_share: f64,
}

fn one_of<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("there are choices")
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let millis = Duration::from_millis;
        let batch = Batch {
            max_records: random.usize(1..40),
            max_bytes: random.usize(100..5000),
            linger: one_of(random, [millis(0), millis(30)]),
        };
        let policy = Policy {
            order: one_of(random, [Order::Key, Order::Key, Order::Partition, Order::None]),
            max_workers: one_of(random, [None, Some(1), Some(3)]),
            batch: random.bool().then_some(batch),
            retry: Retry {
                attempts: random.u32(1..5),
                backoff: millis(20),
                max_backoff: millis(200),
            },
            dead_letter_limit: Some(one_of(random, [0, 2, 100])),
            ..Policy::default()
        };
        let calls = one_of(
            random,
            [
                Calls::Run,
                Calls::Batch { max_records: 1, max_bytes: 1 << 20 },
                Calls::Batch { max_records: 16, max_bytes: 1 << 20 },
            ],
        );
        let limits = Limits {
            max_calls: one_of(random, [2, usize::MAX]),
            standby_calls: random.usize(..2),
            sequential: random.u8(..5) == 0,
            distinct_keys: random.bool(),
            may_queue: random.bool(),
            hides_outages: random.bool(),
            ..Limits::new(calls)
        };
        let bounds = Amount {
            records: one_of(random, [4, 40, 1000]),
            bytes: one_of(random, [2000, 1 << 20]),
        };
        Self {
            policy,
            limits,
            bounds,
            partitions: random.usize(1..4),
            failing_share: one_of(random, [0.0, 0.05, 0.5]),
        }
    }

    /// One partition's records: with gaps, hot keys, no keys, and some larger than the queue.
    pub fn log(random: &mut Rng) -> Vec<Record> {
        let (keys, mut offset) = (one_of(random, [1, 5, 200]), 0);
        let record = |random: &mut Rng, offset| {
            let key = [random.u8(..keys)];
            let value = vec![0; if random.u8(..20) == 0 { LARGEST_VALUE } else { 10 }];
            let key = (random.u8(..10) > 0).then_some(&key[..]);
            ChunkBuilder::single(
                Arc::default(),
                Parts { offset, timestamp: 0, key, value: Some(&value) },
                std::iter::empty(),
            )
        };
        let next = |_| {
            offset += if random.u8(..10) == 0 { one_of(random, [2, 1000, 1 << 33]) } else { 1 };
            record(random, offset)
        };
        (0..120).map(next).collect()
    }

    pub fn lane_of(&self, record: &Record) -> Option<u8> {
        match self.policy.order {
            _ if self.limits.sequential => Some(0),
            Order::Partition => Some(0),
            Order::Key => record.key().map(|key| key[0]),
            Order::None => None,
        }
    }
}
