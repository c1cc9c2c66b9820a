//! One transaction for all triggers that are due. All calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::{HeldTick, Pending, Triggers};
use crate::calendar::{Millis, timestamp, wall};
use crate::fleet::{Order, keys};
use crate::kafka::Letter;
use crate::model::Problem;
use crate::policy::Throttle;
use crate::trigger::Overlap;
use crate::trigger::store::{Memories, Store};
use crate::trigger::ticks::{Jobs, Mark, Memory, Reason, Step};
use crate::trigger::watch::Watch;

/// When a trigger whose jobs cannot be asked is tried again.
const RETRY_DELAY: Millis = 1000;

/// The value of a run.
#[derive(Serialize)]
struct Notice<'a> {
    id: String,
    trigger: &'a str,
    tick: String,
    reason: Reason,
}

/// The jobs, as they stood when the round began.
struct View<'a> {
    triggers: &'a Triggers,
    memories: &'a Memories,
    watch: &'a mut Watch,
    /// A job that is broken must not keep the others, or the alarms, from running.
    trouble: Option<Problem>,
    /// Those found not to have caught up.
    awaited: BTreeSet<String>,
}

impl Jobs for View<'_> {
    fn has_finished(&mut self, job: &str, mark: Mark) -> Result<bool, Problem> {
        self.watch.has_finished(job, mark).or_else(|problem| {
            self.trouble = Some(lasting(problem)?.about(format!("`{job}` cannot be followed")));
            Ok(true)
        })
    }

    fn has_caught_up(&mut self, job: &str, time: Millis) -> bool {
        let owes_runs = |name: &String| {
            let memory = self.memories.get(name).and_then(|it| it.as_ref().ok());
            memory.is_some_and(|memory| self.triggers.all[name].owes_runs(memory, time))
        };
        let is_owed = self.triggers.runners.get(job).into_iter().flatten().any(owes_runs);
        let has_caught_up = !is_owed
            && self.watch.has_caught_up(job, time).unwrap_or_else(|problem| {
                self.trouble = Some(
                    problem.about(format!("ticks are held, since `{job}` cannot be followed")),
                );
                false
            });
        self.awaited.extend((!has_caught_up).then(|| job.to_owned()));
        has_caught_up
    }
}

/// One that should pass is passed on, so that the whole step is tried again.
fn lasting(problem: Problem) -> Result<Problem, Problem> {
    if problem.ends_job(true) { Ok(problem) } else { Err(problem) }
}

/// What a step has come to, until it is committed.
struct Change {
    name: String,
    memory: Memory,
    remarks: Vec<String>,
    trouble: Option<Problem>,
    awaited: BTreeSet<String>,
}

pub(super) struct Session {
    triggers: Arc<Triggers>,
    store: Store,
    memories: Memories,
    watch: Watch,
    timers: BTreeSet<(Millis, String)>,
    /// Each trigger's place in `timers`.
    deadlines: BTreeMap<String, Millis>,
    pub last_round: Millis,
    pub held: BTreeMap<String, HeldTick>,
    log: Throttle,
}

impl Session {
    pub fn take_over(triggers: Arc<Triggers>) -> Result<Self, Problem> {
        let (store, memories) = Store::take_over(&triggers.fleet)?;
        let mut watch = Watch::new(&triggers.fleet, &triggers.targets);
        // So that the first tick is on time too. One that fails is reported at its tick.
        triggers.runners.keys().for_each(|job| _ = watch.run_topic(job));
        Ok(Self {
            triggers,
            store,
            memories,
            watch,
            timers: BTreeSet::new(),
            deadlines: BTreeMap::new(),
            last_round: Millis::MAX,
            held: BTreeMap::new(),
            log: Throttle::new(20, Duration::from_secs(10)),
        })
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.timers.first().map(|(time, _)| *time)
    }

    fn set_timer(&mut self, name: &str, time: Option<Millis>) {
        if let Some(old) = self.deadlines.remove(name) {
            self.timers.remove(&(old, name.to_owned()));
        }
        self.timers.extend(time.map(|time| (time, name.to_owned())));
        self.deadlines.extend(time.map(|time| (name.to_owned(), time)));
    }

    /// Returns the answers to `orders`, under their keys. After a failure the session is useless.
    pub fn round(&mut self, orders: &[Pending]) -> Result<Vec<(String, Order)>, Problem> {
        let (now, triggers) = (wall(), self.triggers.clone());
        // At first, and when the clock has gone back, the timers say nothing.
        let mut due: BTreeSet<String> = match now < std::mem::replace(&mut self.last_round, now) {
            true => triggers.all.keys().cloned().collect(),
            false => {
                self.timers.iter().take_while(|it| it.0 <= now).map(|it| it.1.clone()).collect()
            }
        };
        due.extend(
            orders.iter().map(|it| it.trigger.clone()).filter(|it| triggers.all.contains_key(it)),
        );
        self.watch.start_round();
        let (mut changes, mut answers) = (Vec::new(), BTreeMap::new());
        for name in due {
            let stepped = self.step(&name, now, orders, &mut answers);
            let problem =
                stepped.as_ref().err().map(|it| it.clone().about("a trigger cannot fire"));
            for order in orders.iter().filter(|order| order.trigger == name) {
                answers.extend(problem.iter().map(|it| (order.offset, Err(it.to_string()))));
            }
            triggers
                .journal
                .note(&name, problem.or_else(|| stepped.as_ref().ok()?.trouble.clone()));
            match stepped {
                Ok(change) => changes.push(change),
                Err(_) => self.set_timer(&name, Some(now + RETRY_DELAY)),
            }
        }
        self.commit(&mut changes)?;
        for Change { name, memory, remarks, awaited, .. } in changes {
            self.set_timer(&name, triggers.all[&name].deadline(&memory, now));
            for remark in remarks {
                let Some(unlogged) = self.log.admit(Instant::now()) else { continue };
                tracing::warn!(trigger = name, unlogged, "{remark}");
            }
            self.held.remove(&name);
            if let Some(tick) = memory.held().next() {
                let (tick, waits_for) = (timestamp(tick.time).to_string(), Vec::from_iter(awaited));
                self.held.insert(name.clone(), HeldTick { trigger: name.clone(), tick, waits_for });
            }
            self.memories.insert(name, Ok(memory));
        }
        let unknown = || Err("the copy that fires the triggers has none of that name".into());
        let answer = |Pending { key, trigger, offset, .. }: &Pending| {
            let answer = Some(answers.remove(offset).unwrap_or_else(unknown));
            (key.clone(), Order { trigger: trigger.clone(), answer })
        };
        Ok(orders.iter().map(answer).collect())
    }

    fn step(
        &mut self,
        name: &str,
        now: Millis,
        orders: &[Pending],
        answers: &mut BTreeMap<i64, Result<String, String>>,
    ) -> Result<Change, Problem> {
        let Self { triggers, memories, watch, .. } = self;
        let mut memory = memories.get(name).cloned().transpose()?.unwrap_or_default();
        // One beyond the board's end is from an earlier state topic.
        memory.last_order.take_if(|offset| *offset >= triggers.fleet.next_offset());
        let jobs = &mut View { triggers, memories, watch, trouble: None, awaited: BTreeSet::new() };
        let trigger = &triggers.all[name];
        let mut step = Step { trigger, memory: &mut memory, now, jobs, remarks: Vec::new() };
        step.advance(
            triggers.fleet.look(|board| board.entry(&keys::trigger_pause(name)).is_some()),
        )?;
        for order in orders.iter().filter(|order| order.trigger == name) {
            let is_new = step.memory.last_order < Some(order.offset);
            step.memory.last_order = step.memory.last_order.max(Some(order.offset));
            let answer = if is_new { step.obey(order.time) } else { Ok("it is dealt with".into()) };
            answers.insert(order.offset, answer);
        }
        let (mut remarks, trouble) = (step.remarks, step.jobs.trouble.take());
        let awaited = std::mem::take(&mut step.jobs.awaited);
        for job in BTreeSet::from_iter(memory.unwritten().map(|(.., run)| run.job.clone())) {
            if let Err(problem) = watch.run_topic(&job) {
                remarks.push(format!("`{job}` gets no run: {}", lasting(problem)?));
                memory.drop_unwritten(&job);
            }
        }
        for (.., run) in memory.unwritten() {
            // A wake is outside the transaction, since one too many only costs an empty fetch.
            if watch.run_topic(&run.job)?.is_none() {
                run.mark = Some(Mark { offset: watch.wake(&run.job)?, ..Mark::default() });
            }
        }
        Ok(Change { name: name.to_owned(), memory, remarks, trouble, awaited })
    }

    fn commit(&mut self, changes: &mut [Change]) -> Result<(), Problem> {
        let Self { triggers, store, memories, watch, .. } = self;
        let is_new =
            |it: &Change| memories.get(&it.name).is_none_or(|old| old.as_ref() != Ok(&it.memory));
        let mut changes: Vec<_> = changes.iter_mut().filter(|change| is_new(change)).collect();
        if changes.is_empty() {
            return Ok(());
        }
        let mut runs = Vec::new();
        for Change { name, memory, .. } in &mut changes {
            for (time, reason, run) in memory.unwritten() {
                let topic = watch.run_topic(&run.job)?.map(|(topic, ..)| topic).unwrap_or_default();
                runs.push((topic, name.as_str(), time, reason, run));
            }
        }
        let letters = runs.iter().map(|(topic, trigger, time, reason, _)| {
            let tick = timestamp(*time).to_string();
            let notice = Notice { id: format!("{trigger}@{tick}"), trigger, tick, reason: *reason };
            // Runs with one key follow each other.
            let key = (triggers.all[*trigger].overlap == Overlap::Queue).then_some(*trigger);
            Letter { topic, partition: None, key, value: serde_json::to_vec(&notice).ok() }
        });
        store.transactions.begin()?;
        let places = store.transactions.post(&Vec::from_iter(letters))?;
        for ((.., run), place) in runs.into_iter().zip(places) {
            run.mark = Some(watch.mark(&run.job, place));
        }
        changes.iter_mut().for_each(|it| triggers.all[&it.name].prune(&mut it.memory));
        store.post(changes.iter().map(|change| (change.name.as_str(), &change.memory)))?;
        store.transactions.commit()
    }
}
