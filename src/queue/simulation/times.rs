//! Windows, pauses, rates and delays in the simulation: what drives them, and their checks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::scenario::one_of;
use super::{World, partition_of};
use crate::calendar::{Millis, Schedule, Window, Windows, millis};
use crate::checker::{keeps_rate, keeps_windows};
use crate::model::Skip;
use crate::policy::{Order, Pace, Policy, Rate};
use crate::queue::{Phase, Work};

/// What the wall clock shows at the start.
pub(super) const DAWN: Millis = 1_800_000_000_000;
const RATE: u64 = 200;
const KEY_RATE: u64 = 50;

pub(super) fn add_rules(policy: &mut Policy, random: &mut Rng) {
    let (millis, second) = (Duration::from_millis, Duration::from_secs(1));
    let every = |period| Schedule::every(millis(period)).unwrap();
    let mut sometimes = || random.u8(..3) == 0;
    policy.windows =
        Windows(Vec::from_iter(sometimes().then(|| Window::between(every(1000), every(700)))));
    policy.rate = sometimes().then(|| Rate::records(RATE, second));
    policy.key_rate =
        (sometimes() && policy.order != Order::None).then(|| Rate::records(KEY_RATE, second));
    policy.max_age = sometimes().then_some(6 * second);
    policy.delay = sometimes().then(|| one_of(random, [millis(200), 5 * second]));
}

fn is_in_window(time: Millis) -> bool {
    let opened = time - time % 1000;
    time < opened - opened % 700 + 700
}

/// Most are near the start, and some are missing, long past or a year ahead.
pub(super) fn any_stamp(random: &mut Rng) -> Millis {
    match random.u8(..20) {
        0 => one_of(random, [-1, DAWN - 100_000, DAWN + 365 * 86_400_000]),
        _ => DAWN + random.i64(-500..1500),
    }
}

/// What outlasts a crash of one job.
#[derive(Default)]
pub(super) struct Timing {
    pace: Option<Pace>,
    /// The grant that is on its way.
    pub grant: Option<(Instant, u64)>,
    pub is_paused: bool,
    /// Of each attempt, and of each key's since the last crash.
    starts: Vec<Millis>,
    key_starts: BTreeMap<u8, Vec<Millis>>,
}

impl World {
    pub(super) fn wall(&self, time: Instant) -> Millis {
        DAWN + millis(time - self.began)
    }

    pub(super) fn supply_rates(&mut self) {
        let (now, time) = (self.now, self.now - self.began);
        for ((job, timing), plan) in
            self.state.jobs.values_mut().zip(&mut self.timings).zip(&self.scenario.jobs)
        {
            let Some(rate) = plan.policy.rate else { continue };
            timing
                .grant
                .take_if(|(at, _)| *at <= now)
                .into_iter()
                .for_each(|it| job.grant(it.1, now));
            job.ask_for_rate(now);
            if let Some(units) = job.wanted_rate.take() {
                let pace = timing.pace.get_or_insert(Pace::new(time, Duration::ZERO));
                timing.grant =
                    Some((now + pace.reserve(time, rate.time_for(units), rate.credit()), units));
            }
        }
    }

    /// What operators do, and what a source does while its job is held.
    pub(super) fn meddle(&mut self, index: usize) {
        let (key, claim) = (self.partitions[index].job, self.partitions[index].claim);
        let is_paused = self.scenario.has_times && !self.is_healed && self.random.u8(..4) == 0;
        let now = self.now;
        self.timings[key as usize].is_paused = is_paused;
        self.job(index).set_pause(is_paused.then_some(crate::policy::Pause::Ordered));
        if self.scenario.has_times && self.scenario.failing_share > 0.0 {
            let offset = self.stream(index).handled_to();
            let skip =
                Skip { topic: String::new(), partition: index as i32, offset, topic_id: None };
            self.job(index).set_skips(vec![skip]);
        }
        if self.job(index).is_held()
            && self.stream(index).phase == Phase::Open
            && let Some(offset) = self.job(index).rewind(claim, now)
        {
            let partition = &mut self.partitions[index];
            partition.next = partition.log.partition_point(|record| record.offset < offset);
        }
    }

    pub(super) fn assert_is_in_time(&self, work: &Work) {
        let (index, wall) = (partition_of(work), self.wall(self.now));
        let Policy { windows, delay, max_age, .. } = &self.plan(index).policy;
        assert!(
            !self.timings[self.partitions[index].job as usize].is_paused,
            "it runs while paused"
        );
        keeps_windows(&[wall], |time| windows.0.is_empty() || is_in_window(time)).unwrap();
        for stamp in work.records.iter().filter_map(|record| record.timestamp()) {
            // No record had arrived before the start, whatever its stamp.
            assert!(delay.is_none_or(|it| stamp.min(DAWN) + millis(it) <= wall), "it runs early");
            assert!(max_age.is_none_or(|age| wall - stamp <= millis(age)), "it runs too old");
        }
    }

    /// The first `count` of its records were tried.
    pub(super) fn note_attempts(&mut self, work: &Work, count: usize) {
        let (time, job) = (self.wall(work.started), work.target.job.key as usize);
        let timing = &mut self.timings[job];
        for record in work.records.iter().take(count).filter(|_| work.dying_of.is_none()) {
            timing.starts.push(time);
            record
                .key()
                .into_iter()
                .for_each(|key| timing.key_starts.entry(key[0]).or_default().push(time));
        }
    }

    /// Keys' rates start afresh after this, as after a crash.
    pub(super) fn check_rates(&mut self) {
        let check = |starts: &mut Vec<Millis>, rate: u64| {
            starts.sort();
            keeps_rate(starts, rate as f64, rate as f64).unwrap();
        };
        for (key, timing) in self.timings.iter_mut().enumerate() {
            let policy = &self.scenario.jobs[key].policy;
            policy.rate.into_iter().for_each(|_| check(&mut timing.starts, RATE));
            for mut starts in std::mem::take(&mut timing.key_starts).into_values() {
                policy.key_rate.into_iter().for_each(|_| check(&mut starts, KEY_RATE));
            }
            (timing.grant, timing.is_paused) = (None, false);
        }
    }
}
