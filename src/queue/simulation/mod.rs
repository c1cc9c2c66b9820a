//! Runs the queue's decisions against random sources, handlers, rebalances and crashes, on a
//! clock of its own. `SEEDS=7..8` replays one seed, and `SEEDS=0..100000` tries more.

mod partition;
mod scenario;
mod times;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use partition::{MOST_PARTITIONS, Partition};
use scenario::{JobPlan, LARGEST_VALUE, Scenario};
use times::Timing;

use super::job::{JobQueue, Taker};
use super::state::State;
use super::stream::StreamQueue;
use super::work::{JobInfo, Target};
use super::{Amount, Ending, Journal, Phase, Work};
use crate::checker::{Event, stays_in_budget};
use crate::model::Stream;
use crate::record::{Format, Origin};

const HEALING_STEPS: usize = 200_000;

struct World {
    random: Rng,
    scenario: Scenario,
    began: Instant,
    now: Instant,
    /// For each job.
    timings: Vec<Timing>,
    state: State,
    partitions: Vec<Partition>,
    /// Calls under way, also those of claims that have ended.
    running: Vec<Work>,
    is_healed: bool,
}

fn partition_of(work: &Work) -> usize {
    (work.target.claim % MOST_PARTITIONS) as usize
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut random);
        let partition = |index| Partition::new(index, &scenario, &mut random);
        let partitions = (0..scenario.partitions).map(partition).collect();
        let (now, state) = (Instant::now(), State::new(scenario.bounds));
        let mut world = Self {
            began: now,
            timings: scenario.jobs.iter().map(|_| Timing::default()).collect(),
            random,
            scenario,
            now,
            state,
            partitions,
            running: Vec::new(),
            is_healed: false,
        };
        world.crash();
        world
    }

    /// The one that reads this partition.
    fn job(&mut self, index: usize) -> &mut JobQueue {
        self.state.jobs.get_mut(&self.partitions[index].job).expect("it is never removed")
    }

    fn plan(&self, index: usize) -> &JobPlan {
        &self.scenario.jobs[self.partitions[index].job as usize]
    }

    fn stream(&mut self, index: usize) -> &mut StreamQueue {
        let claim = self.partitions[index].claim;
        self.job(index).stream(claim).expect("each partition is claimed")
    }

    /// Each call in flight may or may not have taken effect.
    fn crash(&mut self) {
        self.partitions.iter_mut().for_each(|partition| partition.note(Event::Upset));
        for work in std::mem::take(&mut self.running) {
            let done = self.random.usize(..=work.records.len());
            if !self.scenario.is_stuck(&work.records[0]) {
                self.take_effect(&work, (0..work.records.len()).map(|index| index < done));
            }
        }
        self.check_rates();
        self.state = State::new(self.scenario.bounds);
        self.state.workers = self.scenario.pool.min_workers;
        for (key, JobPlan { policy, limits }) in (0..).zip(&self.scenario.jobs) {
            let info = Arc::new(JobInfo {
                key,
                timeout: policy.timeout,
                timed_out: limits.timed_out(policy.timeout),
                dead_letters: Arc::new(|_| unreachable!("the simulation ends all work itself")),
                shaper: None,
                journal: Journal::new("job"),
                rate_wanted: Default::default(),
            });
            let job = JobQueue::new(
                info,
                policy.clone(),
                Some(*limits),
                (self.now, self.wall(self.now)),
                self.random.u64(..),
            );
            self.state.jobs.insert(key, job);
        }
        (0..self.partitions.len()).for_each(|index| self.claim(index));
    }

    /// Ends the partition's claim, whatever it has under way, and makes a new one.
    fn claim(&mut self, index: usize) {
        let (old, checkpoint) = (self.partitions[index].claim, self.partitions[index].claim_anew());
        let (claim, job) = (self.partitions[index].claim, self.job(index));
        let stream = Stream::new(
            "",
            &Origin { topic: String::new(), partition: index as i32 },
            0,
            Format::Bytes,
        );
        let target =
            Target { claim, job: job.info.clone(), sink: None, stream, can_fetch_again: true };
        job.remove_stream(old);
        job.add_stream(Arc::new(target), checkpoint);
        self.calm_down(index);
    }

    fn lose_claim(&mut self, index: usize) {
        self.partitions[index].note(Event::Upset);
        self.claim(index);
    }

    fn calm_down(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        let is_stale =
            |work: &Work| partition_of(work) == index && work.target.claim != partition.claim;
        if !self.running.iter().any(is_stale) {
            partition.note(Event::Calm);
        }
    }

    fn offer(&mut self, index: usize) {
        if self.stream(index).phase != Phase::Open {
            return;
        }
        let Partition { job, log, next, claim, .. } = &mut self.partitions[index];
        let most = if self.scenario.is_crowded { 1000 } else { 60 };
        let mut records: VecDeque<_> =
            log[*next..].iter().take(self.random.usize(1..most)).cloned().collect();
        let (job, share) = self.state.job_and_share(*job).expect("it is never removed");
        *next += records.len();
        job.offer(*claim, &mut records, Some(&share), self.now);
        *next -= records.len();
    }

    fn start_call(&mut self) {
        let Some(work) = self.state.take(Taker::Worker, self.now) else { return };
        let index = partition_of(&work);
        let lanes = |work: &Work| -> Vec<u8> {
            work.records.iter().filter_map(|it| self.plan(index).lane_of(it)).collect()
        };
        let own = lanes(&work);
        let others = self.running.iter().filter(|it| it.target.claim == work.target.claim);
        assert!(!others.flat_map(lanes).any(|lane| own.contains(&lane)), "a lane is in two calls");
        work.records.iter().for_each(|record| self.partitions[index].start(record.offset));
        if work.dying_of.is_none() {
            self.assert_is_in_time(&work);
        }
        self.running.push(work);
    }

    fn take_effect(&mut self, work: &Work, are_done: impl IntoIterator<Item = bool>) {
        let (claim, partition) = (work.target.claim, &mut self.partitions[partition_of(work)]);
        for (record, is_done) in work.records.iter().zip(are_done) {
            match (is_done, &work.dying_of) {
                (false, _) => partition.fail(claim, record.offset),
                (true, None) => partition.handle(claim, record.offset),
                (true, Some(_)) => partition.note(Event::Dead(record.offset)),
            }
        }
    }

    fn end_call(&mut self) {
        let Some(call) = self.random.choice(0..self.running.len()) else { return };
        let (mut work, now) = (self.running.swap_remove(call), self.now);
        let (index, len) = (partition_of(&work), work.records.len());
        if work.dying_of.is_none() && self.random.u8(..8) == 0 {
            self.job(index).start_delivering(&mut work);
            return self.running.push(work);
        }
        let mut random = self.random.fork();
        let (ending, are_done) = if self.is_healed {
            (Ending::all(len, Ok(())), vec![true; len])
        } else if self.scenario.is_stuck(&work.records[0]) {
            (Ending::all(len, Err(work.timed_out())), vec![false; len])
        } else if random.f64() < self.scenario.failing_share {
            self.plan(index).any_failed_ending(&work, &mut random)
        } else {
            (Ending::all(len, Ok(())), vec![true; len])
        };
        self.take_effect(&work, are_done);
        self.note_attempts(&work, ending.done + ending.failed);
        // A sink may seal before its call returns.
        if random.u8(..10) == 0 {
            self.seal(index);
        }
        self.state.busy -= 1;
        self.job(index).settle(&mut work, &ending, now);
        self.calm_down(index);
    }

    fn seal(&mut self, index: usize) {
        let below = self.partitions[index].seal();
        self.stream(index).ledger.durable(below);
    }

    fn commit(&mut self, index: usize) {
        let checkpoint = self.stream(index).checkpoint();
        self.partitions[index].store(checkpoint);
    }

    fn hand_over_if_drained(&mut self, index: usize) {
        let stream = self.stream(index);
        if stream.phase == Phase::Draining && stream.is_settled() {
            self.seal(index);
            self.commit(index);
            self.claim(index);
        }
    }

    fn resize_pool(&mut self) {
        let (pool, state) = (self.scenario.pool, &mut self.state);
        state.workers = match state.is_short_of_workers(self.now) {
            true => pool.grown(state.workers),
            false => pool.shrunk(state.workers, state.take_peak_busy()),
        };
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.partitions.len());
        // Ranges need time to gather.
        let is_spared = self.is_healed || (self.scenario.is_crowded && self.random.u8(..20) > 0);
        match self.random.u16(..if is_spared { 980 } else { 1000 }) {
            0..150 => self.offer(index),
            150..500 => self.start_call(),
            500..790 => self.end_call(),
            790..800 => self.seal(index),
            800..900 => {
                self.now += Duration::from_millis(self.random.u64(..50));
                self.state.tick(self.now, self.wall(self.now));
            }
            900..930 => self.hand_over_if_drained(index),
            930..960 => self.commit(index),
            960..970 => self.resize_pool(),
            970..980 => self.meddle(index),
            980..990 => self.stream(index).phase = Phase::Draining,
            990..997 => self.lose_claim(index),
            _ => self.crash(),
        }
        self.supply_rates();
        self.assert_bounded();
        self.assert_not_silently_stuck(index);
    }

    /// Each stream may hold one record of any size, and always has its reserve.
    fn assert_bounded(&self) {
        let (Amount { records, bytes }, streams) = (self.scenario.bounds, self.partitions.len());
        let held: Amount = self.state.jobs.values().map(|job| job.held).sum();
        stays_in_budget(&[held.records], records + records / 4 + streams).unwrap();
        stays_in_budget(&[held.bytes], bytes + bytes / 4 + streams * (LARGEST_VALUE + 100))
            .unwrap();
        stays_in_budget(&[self.running.len()], self.scenario.pool.max_workers).unwrap();
    }

    fn assert_not_silently_stuck(&mut self, index: usize) {
        let lingers = self.plan(index).policy.batch.is_some_and(|it| !it.linger.is_zero());
        let (now, stream) = (self.now, self.stream(index));
        let is_waiting = stream.phase == Phase::Open && stream.held.records > 0;
        let timing = &self.timings[self.partitions[index].job as usize];
        let (is_awaited, job) = (timing.is_paused || timing.grant.is_some(), self.job(index));
        if is_waiting && job.running == 0 && !job.has_work(Taker::Worker, now) {
            assert!(is_awaited || job.deadline().is_some(), "nothing would wake the job");
            assert!(lingers || !job.status(now).reasons.is_empty(), "it waits without a reason");
        }
    }

    fn is_finished(&self) -> bool {
        self.running.is_empty() && self.partitions.iter().all(Partition::is_committed)
    }

    fn run(mut self) {
        (0..self.scenario.faulty_steps).for_each(|_| self.step());
        self.is_healed = true;
        for _ in 0..HEALING_STEPS {
            if self.is_finished() {
                break;
            }
            self.step();
        }
        for partition in &self.partitions {
            assert_eq!(partition.history.violations(), [""; 0]);
        }
        self.check_rates();
        assert!(self.is_finished(), "not all was committed");
        for job in self.state.jobs.values() {
            assert_eq!((job.held, job.running), (Amount::default(), 0), "room has leaked");
        }
    }
}

#[test]
fn the_promises_hold_through_random_faults() {
    for seed in crate::fuzz::seeds(3000) {
        let ended = std::panic::catch_unwind(|| World::new(seed).run());
        assert!(ended.is_ok(), "seed {seed} fails, with {:#?}", World::new(seed).scenario);
    }
}
