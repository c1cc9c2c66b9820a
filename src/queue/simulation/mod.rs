//! Runs the queue's decisions against random sources, handlers, rebalances and crashes, on a
//! clock of its own. `SEEDS=7..8` replays one seed, and `SEEDS=0..100000` tries more.

mod history;
mod scenario;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use history::{Event, History};
use scenario::{LARGEST_VALUE, Scenario};

use super::job::{JobQueue, Taker};
use super::state::State;
use super::stream::StreamQueue;
use super::work::{JobInfo, Target};
use super::{Amount, Ending, Journal, Key, Phase, Work};
use crate::ledger::{Checkpoint, MAX_METADATA_BYTES, Stored};
use crate::model::Failure;
use crate::record::{Format, Record};

const JOB: Key = 0;
const FAULTY_STEPS: usize = 800;
const HEALING_STEPS: usize = 100_000;

struct Partition {
    log: Vec<Record>,
    /// The index in `log` of the next record to offer.
    next: usize,
    claim: Key,
    commit: Checkpoint,
    history: History,
}

struct World {
    random: Rng,
    scenario: Scenario,
    now: Instant,
    state: State,
    info: Arc<JobInfo>,
    partitions: Vec<Partition>,
    /// Calls under way, also those of claims that have ended. Claim `n` is of partition `n % 4`.
    running: Vec<Work>,
    is_healed: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut random);
        let partition = |index| {
            let log = Scenario::log(&mut random);
            let inputs = log.iter().map(|it| (it.offset, scenario.lane_of(it))).collect();
            let history = History { inputs, events: Vec::new() };
            Partition { log, next: 0, claim: index as Key, commit: Checkpoint::default(), history }
        };
        let partitions = (0..scenario.partitions).map(partition).collect();
        let info = Arc::new(JobInfo {
            key: JOB,
            timeout: scenario.policy.timeout,
            timed_out: scenario.limits.timed_out(scenario.policy.timeout),
            dead_letters: Arc::new(|_| unreachable!("the simulation ends all work itself")),
            journal: Journal::new("job"),
        });
        let state = State::new(scenario.bounds);
        let mut world = Self {
            random,
            scenario,
            now: Instant::now(),
            state,
            info,
            partitions,
            running: Vec::new(),
            is_healed: false,
        };
        world.restart();
        world
    }

    fn job(&mut self) -> &mut JobQueue {
        self.state.jobs.get_mut(&JOB).expect("it is never removed")
    }

    fn stream(&mut self, index: usize) -> &mut StreamQueue {
        let claim = self.partitions[index].claim;
        self.job().stream(claim).expect("each partition is claimed")
    }

    /// As after a crash, in which each call in flight may or may not have taken effect.
    fn restart(&mut self) {
        for work in std::mem::take(&mut self.running) {
            let done = self.random.usize(..=work.records.len());
            self.note(&work, work.records[..done].iter().map(|it| Event::Effect(it.offset)));
        }
        let Scenario { policy, limits, bounds, .. } = &self.scenario;
        self.state = State::new(*bounds);
        self.state.workers = 5;
        let job = JobQueue::new(
            self.info.clone(),
            policy.clone(),
            Some(*limits),
            self.now,
            self.random.u64(..),
        );
        self.state.jobs.insert(JOB, job);
        (0..self.partitions.len()).for_each(|index| self.claim(index));
    }

    /// Ends the partition's claim, whatever it has under way, and makes a new one.
    fn claim(&mut self, index: usize) {
        let partition = &mut self.partitions[index];
        let (old, commit) = (partition.claim, partition.commit.clone());
        partition.claim += 4;
        partition.next = partition.log.partition_point(|record| record.offset < commit.offset);
        partition.history.events.push(Event::Claimed);
        let target =
            Target { claim: old + 4, job: self.info.clone(), sink: None, format: Format::Bytes };
        self.job().remove_stream(old);
        self.job().add_stream(Arc::new(target), commit);
    }

    /// Of a claim that has ended, only effects count.
    fn note(&mut self, work: &Work, events: impl Iterator<Item = Event>) {
        let partition = &mut self.partitions[work.target.claim as usize % 4];
        let is_live = partition.claim == work.target.claim;
        partition
            .history
            .events
            .extend(events.filter(|it| is_live || matches!(it, Event::Effect(_))));
    }

    fn offer(&mut self, index: usize) {
        if self.stream(index).phase != Phase::Open {
            return;
        }
        let Partition { log, next, claim, .. } = &mut self.partitions[index];
        let mut records: VecDeque<_> =
            log[*next..].iter().take(self.random.usize(1..60)).cloned().collect();
        let (job, share) = self.state.job_and_share(JOB).expect("it is never removed");
        *next += records.len();
        job.offer(*claim, &mut records, Some(&share), self.now);
        *next -= records.len();
    }

    fn start_call(&mut self) {
        let Some(work) = self.state.take(Taker::Worker, self.now) else { return };
        let lanes = |work: &Work| -> Vec<u8> {
            work.records.iter().filter_map(|it| self.scenario.lane_of(it)).collect()
        };
        let own = lanes(&work);
        let others = self.running.iter().filter(|it| it.target.claim == work.target.claim);
        assert!(!others.flat_map(lanes).any(|lane| own.contains(&lane)), "a lane is in two calls");
        self.note(&work, work.records.iter().map(|it| Event::Started(it.offset)));
        self.running.push(work);
    }

    fn any_failure(&mut self) -> Failure {
        match self.random.u8(..5) {
            0 => Failure::reject("no"),
            1 => Failure::unavailable("no"),
            2 => self.info.timed_out.clone(),
            3 => Failure::unavailable("no").after(Duration::from_secs(100)),
            _ => Failure::retry("no"),
        }
    }

    /// Also returns whether each record is done.
    fn any_ending(&mut self, work: &Work) -> (Ending, Vec<bool>) {
        let len = work.records.len();
        let prefix = |done| (0..len).map(|index| index < done).collect();
        if self.is_healed || self.random.f64() >= self.scenario.failing_share {
            return (Ending::all(len, Ok(())), prefix(len));
        }
        let (failure, done) = (self.any_failure(), self.random.usize(..len));
        match self.random.u8(..if work.dying_of.is_some() { 1 } else { 4 }) {
            0 => (Ending::all(len, Err(failure)), prefix(0)),
            1 => (Ending::stopped(done, Some(failure)), prefix(done)),
            2 => (Ending::stopped(done, None), prefix(done)),
            _ => {
                let (mut blocked, mut exceptions) = (BTreeSet::new(), Vec::new());
                for (index, record) in work.records.iter().enumerate() {
                    let lane = self.scenario.lane_of(record);
                    if self.random.u8(..4) == 0 || lane.is_some_and(|it| blocked.contains(&it)) {
                        blocked.extend(lane);
                        exceptions.push((index, self.any_failure()));
                    }
                }
                let are_done =
                    (0..len).map(|index| exceptions.iter().all(|it| it.0 != index)).collect();
                (Ending::except(len, exceptions), are_done)
            }
        }
    }

    fn end_call(&mut self) {
        let Some(index) = self.random.choice(0..self.running.len()) else { return };
        let (mut work, now) = (self.running.swap_remove(index), self.now);
        if work.dying_of.is_none() && self.random.u8(..8) == 0 {
            self.job().start_delivering(&mut work);
            return self.running.push(work);
        }
        let (ending, are_done) = self.any_ending(&work);
        let events = work.records.iter().zip(are_done).flat_map(|(record, is_done)| {
            is_done
                .then_some(Event::Effect(record.offset))
                .into_iter()
                .chain([Event::Ended(record.offset, is_done)])
        });
        self.note(&work, events);
        self.state.busy -= 1;
        self.job().settle(&mut work, &ending, now);
    }

    /// Through the stored form, as a real commit goes.
    fn commit(&mut self, index: usize) {
        let checkpoint = self.stream(index).checkpoint();
        let offset = checkpoint.offset;
        let metadata = Stored { topic_id: 1, checkpoint }.encode(MAX_METADATA_BYTES);
        let partition = &mut self.partitions[index];
        partition.commit =
            Stored::decode(offset, metadata.as_bytes()).expect("it was just written").checkpoint;
        partition.history.events.push(Event::Committed(partition.commit.clone()));
    }

    fn hand_over_if_drained(&mut self, index: usize) {
        let stream = self.stream(index);
        if stream.phase == Phase::Draining && stream.is_settled() {
            self.commit(index);
            self.claim(index);
        }
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.partitions.len());
        match self.random.u16(..if self.is_healed { 960 } else { 1000 }) {
            0..150 => self.offer(index),
            150..500 => self.start_call(),
            500..800 => self.end_call(),
            800..900 => {
                self.now += Duration::from_millis(self.random.u64(..50));
                self.state.tick(self.now);
            }
            900..930 => self.hand_over_if_drained(index),
            930..960 => self.commit(index),
            960..980 => self.state.workers = self.random.usize(1..20),
            980..990 => self.stream(index).phase = Phase::Draining,
            990..997 => self.claim(index),
            _ => self.restart(),
        }
        self.assert_bounded();
        self.assert_not_silently_stuck();
    }

    /// Each stream may hold one record of any size, and always has its reserve.
    fn assert_bounded(&mut self) {
        let (Amount { records, bytes }, streams) = (self.scenario.bounds, self.partitions.len());
        let most = Amount {
            records: records + records / 4 + streams,
            bytes: bytes + bytes / 4 + streams * (LARGEST_VALUE + 100),
        };
        assert!(self.job().held.fits(most), "{:?} is held", self.job().held);
    }

    fn assert_not_silently_stuck(&mut self) {
        let (now, lingers) =
            (self.now, self.scenario.policy.batch.is_some_and(|it| !it.linger.is_zero()));
        let is_waiting = (0..self.partitions.len()).any(|index| {
            let stream = self.stream(index);
            stream.phase == Phase::Open && stream.held.records > 0
        });
        let job = self.job();
        if is_waiting && job.running == 0 && !job.has_work(Taker::Worker, now) {
            assert!(job.deadline().is_some(), "nothing would wake the job");
            assert!(
                lingers || !job.status(now).reasons.is_empty(),
                "the job waits without a reason"
            );
        }
    }

    fn is_finished(&mut self) -> bool {
        let is_committed =
            |it: &Partition| it.log.last().is_some_and(|last| it.commit.offset > last.offset);
        self.running.is_empty() && self.partitions.iter().all(is_committed)
    }

    fn run(mut self) {
        (0..FAULTY_STEPS).for_each(|_| self.step());
        self.is_healed = true;
        for _ in 0..HEALING_STEPS {
            if self.is_finished() {
                break;
            }
            self.step();
        }
        self.partitions.iter().for_each(|partition| partition.history.check().unwrap());
        assert_eq!(
            (self.job().held, self.job().running),
            (Amount::default(), 0),
            "room has leaked"
        );
    }
}

#[test]
fn the_promises_hold_through_random_faults() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..3000".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is like 0..100");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let ended = std::panic::catch_unwind(|| World::new(seed).run());
        assert!(ended.is_ok(), "seed {seed} fails, with {:#?}", World::new(seed).scenario);
    }
}
