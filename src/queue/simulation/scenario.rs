//! The settings, the records and the outcomes that a seed stands for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::times::{add_rules, any_stamp};
use crate::model::{Calls, Failure, Limits};
use crate::policy::{Batch, Order, Policy, Retry};
use crate::queue::{Amount, Ending, Work};
use crate::record::{ChunkBuilder, Parts, Record};
use crate::scheduler::SchedulerSettings;

pub(super) const LARGEST_VALUE: usize = 3000;

#[derive(Debug)]
pub(super) struct JobPlan {
    pub policy: Policy,
    pub limits: Limits,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub jobs: Vec<JobPlan>,
    pub bounds: Amount,
    pub pool: SchedulerSettings,
    /// Over all jobs.
    pub partitions: usize,
    /// Of the calls, while faults last.
    pub failing_share: f64,
    /// Whether some keys are stuck, among offsets so far apart that the metadata runs full.
    pub is_crowded: bool,
    /// Whether it has pauses, skips, and rules about time.
    pub has_times: bool,
    pub faulty_steps: usize,
}

pub(super) fn one_of<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("there are choices")
}

const ONE_RECORD: Calls = Calls::Batch { max_records: 1, max_bytes: 1 << 20 };

impl JobPlan {
    fn new(random: &mut Rng) -> Self {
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
            [Calls::Run, ONE_RECORD, Calls::Batch { max_records: 16, max_bytes: 1 << 20 }],
        );
        let sequential = random.u8(..3) == 0;
        let limits = Limits {
            max_calls: one_of(random, [2, usize::MAX]),
            standby_calls: random.usize(..2),
            sequential,
            late_durability: sequential && random.bool(),
            distinct_keys: random.bool(),
            may_queue: random.bool(),
            hides_outages: random.bool(),
            ..Limits::new(calls)
        };
        Self { policy, limits }
    }

    pub fn lane_of(&self, record: &Record) -> Option<u8> {
        match self.policy.order {
            _ if self.limits.sequential => Some(0),
            Order::Partition => Some(0),
            Order::Key => record.key().map(|key| key[0]),
            Order::None => None,
        }
    }

    /// Any way in which a call can fall short. Also returns whether each record is done.
    pub fn any_failed_ending(&self, work: &Work, random: &mut Rng) -> (Ending, Vec<bool>) {
        let any_failure = |random: &mut Rng| match random.u8(..5) {
            0 => Failure::reject("no"),
            1 => Failure::unavailable("no"),
            2 => work.timed_out(),
            3 => Failure::unavailable("no").after(Duration::from_secs(100)),
            _ => Failure::retry("no"),
        };
        let len = work.records.len();
        let prefix = |done| (0..len).map(|index| index < done).collect();
        let (failure, done) = (any_failure(random), random.usize(..len));
        match random.u8(..if work.dying_of.is_some() { 1 } else { 4 }) {
            0 => (Ending::all(len, Err(failure)), prefix(0)),
            1 => (Ending::stopped(done, Some(failure)), prefix(done)),
            2 => (Ending::stopped(done, None), prefix(done)),
            _ => {
                let (mut blocked, mut exceptions) = (BTreeSet::new(), Vec::new());
                for (index, record) in work.records.iter().enumerate() {
                    let lane = self.lane_of(record);
                    if random.u8(..4) == 0 || lane.is_some_and(|it| blocked.contains(&it)) {
                        blocked.extend(lane);
                        exceptions.push((index, any_failure(random)));
                    }
                }
                let are_done =
                    (0..len).map(|index| exceptions.iter().all(|it| it.0 != index)).collect();
                (Ending::except(len, exceptions), are_done)
            }
        }
    }
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let mut jobs = Vec::from_iter((0..random.usize(1..3)).map(|_| JobPlan::new(random)));
        let has_times = random.u8(..3) == 0;
        jobs.iter_mut().filter(|_| has_times).for_each(|job| add_rules(&mut job.policy, random));
        let min_workers = random.usize(1..5);
        let usual = Self {
            partitions: jobs.len() + random.usize(..3),
            jobs,
            bounds: Amount {
                records: one_of(random, [4, 40, 1000]),
                bytes: one_of(random, [2000, 1 << 20]),
            },
            pool: SchedulerSettings {
                min_workers,
                max_workers: random.usize(min_workers..20),
                ..SchedulerSettings::default()
            },
            failing_share: one_of(random, [0.0, 0.05, 0.5]),
            is_crowded: false,
            has_times,
            faulty_steps: 800,
        };
        if random.u8(..100) > 0 {
            return usual;
        }
        let retry = Retry { attempts: u32::MAX, ..usual.jobs[0].policy.retry };
        Self {
            jobs: vec![JobPlan {
                policy: Policy { retry, ..Policy::default() },
                limits: Limits::new(ONE_RECORD),
            }],
            partitions: 1,
            bounds: Amount { records: 10_000, bytes: 1 << 20 },
            failing_share: 0.0,
            is_crowded: true,
            has_times: false,
            faulty_steps: 8000,
            ..usual
        }
    }

    pub fn is_stuck(&self, record: &Record) -> bool {
        self.is_crowded && record.key() == Some(&[0])
    }

    /// One partition's records: with gaps, hot keys, no keys, and some larger than the queue.
    pub fn log(&self, random: &mut Rng) -> Vec<Record> {
        let (keys, count) =
            if self.is_crowded { (3, 1500) } else { (one_of(random, [1, 5, 200]), 120) };
        let mut offset = 0;
        let next = |_| {
            offset += match random.u8(..10) {
                _ if self.is_crowded => 1 << 30,
                0 => one_of(random, [2, 1000, 1 << 33]),
                _ => 1,
            };
            let key = [random.u8(..keys)];
            let value = vec![0; if random.u8(..20) == 0 { LARGEST_VALUE } else { 10 }];
            let key = (self.is_crowded || random.u8(..10) > 0).then_some(&key[..]);
            let parts = Parts { offset, timestamp: any_stamp(random), key, value: Some(&value) };
            ChunkBuilder::single(Arc::default(), parts, std::iter::empty())
        };
        (0..count).map(next).collect()
    }
}
