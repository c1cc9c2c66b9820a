//! The jobs that triggers run or wait for, and how far each has come. All calls block.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::ticks::Mark;
use crate::calendar::Millis;
use crate::fleet::{Board, Fleet, Progress};
use crate::kafka::Place;
use crate::ledger::Stored;
use crate::model::Problem;
use crate::record::{Offset, Origin};
use crate::source::{Feed, Observer};

/// A goal that no tick has asked about for this long is forgotten.
const GOAL_MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) enum Target {
    /// It reads topics, or runs.
    Kafka(Arc<Feed>),
    Pull {
        shards: u32,
        is_triggered: bool,
        once: bool,
    },
}

/// What a job must finish for a tick that waits for it.
#[derive(Clone)]
enum Goal {
    Ends(BTreeMap<Origin, Offset>),
    Wake(Option<Offset>),
}

type Commits = Result<BTreeMap<Origin, Stored>, Problem>;

pub(super) struct Watch {
    fleet: Arc<Fleet>,
    targets: Arc<BTreeMap<String, Target>>,
    observers: BTreeMap<String, Observer>,
    /// For each job that takes runs: its topic, that one's id, and its partitions.
    run_topics: BTreeMap<String, (String, u128, i32)>,
    /// The ends of the runs that this owner has written, which Kafka shows a moment later.
    written: BTreeMap<Origin, Offset>,
    goals: BTreeMap<(String, Millis), (Goal, Instant)>,
    /// For one round, so that many triggers of a job cost one request, also if it fails.
    run_commits: BTreeMap<String, Commits>,
    troubles: BTreeMap<String, Problem>,
}

impl Watch {
    pub fn new(fleet: &Arc<Fleet>, targets: &Arc<BTreeMap<String, Target>>) -> Self {
        Self {
            fleet: fleet.clone(),
            targets: targets.clone(),
            observers: BTreeMap::new(),
            run_topics: BTreeMap::new(),
            written: BTreeMap::new(),
            goals: BTreeMap::new(),
            run_commits: BTreeMap::new(),
            troubles: BTreeMap::new(),
        }
    }

    pub fn start_round(&mut self) {
        self.run_commits.clear();
        self.troubles.clear();
        self.goals.retain(|_, (_, asked)| asked.elapsed() < GOAL_MEMORY);
        self.observers.values().for_each(Observer::serve);
    }

    /// A job that has failed to answer is not asked again in this round.
    fn ask<T>(
        &mut self,
        job: &str,
        ask: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.troubles.get(job).cloned().map_or(Ok(()), Err)?;
        ask(self).inspect_err(|problem| _ = self.troubles.insert(job.to_owned(), problem.clone()))
    }

    fn observer(&mut self, job: &str, feed: &Arc<Feed>) -> Result<&Observer, Problem> {
        Ok(match self.observers.entry(job.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Observer::new(feed)?),
        })
    }

    /// Makes sure that the job's topic of runs exists. `None` for a job that has none.
    pub fn run_topic(&mut self, job: &str) -> Result<Option<(String, u128, i32)>, Problem> {
        let Some(Target::Kafka(feed)) = self.targets.get(job).cloned() else { return Ok(None) };
        if let Some(runs) = feed.runs.as_ref().filter(|_| !self.run_topics.contains_key(job)) {
            runs.doubt();
            let found = self.ask(job, |_| runs.prepare(false).and_then(|()| runs.describe()))?;
            let topic =
                found.ok_or_else(|| Problem::passing(format!("cannot find `{}`", runs.name)))?;
            self.run_topics.insert(job.to_owned(), (runs.name.clone(), topic.id, topic.partitions));
        }
        Ok(self.run_topics.get(job).cloned())
    }

    /// Notes where a run of the job was written.
    pub fn mark(&mut self, job: &str, Place { partition, offset }: Place) -> Mark {
        let (topic, id, _) = self.run_topics[job].clone();
        self.written.insert(Origin { topic, partition }, offset + 1);
        Mark { topic: id as u32, partition, offset }
    }

    pub fn wake(&self, job: &str) -> Result<Offset, Problem> {
        Handle::current().block_on(self.fleet.wake(job))
    }

    fn has_drained(&self, job: &str, wake: Option<Offset>) -> bool {
        let Some(&Target::Pull { shards, once, .. }) = self.targets.get(job) else { return true };
        let is_done = |it: &Progress| it.drained >= wake || (once && it.has_ended);
        // A wake beyond the last is from an earlier state topic.
        let is_void = |board: &Board| wake.is_none() || wake > board.last_wake(job);
        self.fleet.look(|board| is_void(board) || board.all_shards(job, shards, is_done))
    }

    pub fn has_finished(&mut self, job: &str, mark: Mark) -> Result<bool, Problem> {
        let (target, topic) = (self.targets.get(job).cloned(), self.run_topic(job)?);
        let (feed, (topic, id, partitions)) = match (target, topic) {
            (Some(Target::Pull { .. }), _) if mark.topic == 0 => {
                return Ok(self.has_drained(job, Some(mark.offset)));
            }
            (Some(Target::Kafka(feed)), Some(topic)) if mark.topic == topic.1 as u32 => {
                (feed, topic)
            }
            // The job or its topic is no longer the one that got the run.
            _ => return Ok(true),
        };
        let origin = |partition| Origin { topic: topic.clone(), partition };
        if mark.partition >= partitions {
            self.run_topics.insert(job.to_owned(), (topic.clone(), id, mark.partition + 1));
            self.run_commits.remove(job);
        }
        if !self.run_commits.contains_key(job) {
            let origins: Vec<_> = (0..partitions.max(mark.partition + 1)).map(origin).collect();
            let commits = self.observer(job, &feed).and_then(|it| it.commits(&origins));
            self.run_commits.insert(job.to_owned(), commits);
        }
        let commit =
            self.run_commits[job].as_ref().map_err(Clone::clone)?.get(&origin(mark.partition));
        if commit.is_some_and(|commit| ![0, id].contains(&commit.topic_id)) {
            self.run_topics.remove(job);
        }
        Ok(commit.is_some_and(|commit| commit.checkpoint.has_finished(mark.offset)))
    }

    fn new_goal(&mut self, job: &str, target: &Target) -> Result<Goal, Problem> {
        Ok(match target {
            Target::Pull { is_triggered: true, .. } => {
                Goal::Wake(self.fleet.look(|it| it.last_wake(job)))
            }
            Target::Pull { .. } => Goal::Wake(Some(self.wake(job)?)),
            Target::Kafka(feed) => {
                let runs = self.run_topic(job)?.map(|(topic, ..)| topic);
                let mut ends = self.observer(job, feed)?.ends()?;
                for (origin, written) in
                    self.written.iter().filter(|it| Some(&it.0.topic) == runs.as_ref())
                {
                    ends.entry(origin.clone())
                        .and_modify(|end| *end = *written.max(end))
                        .or_insert(*written);
                }
                Goal::Ends(ends)
            }
        })
    }

    /// Whether the job has finished all that it had when this was first asked for the tick.
    pub fn has_caught_up(&mut self, job: &str, tick: Millis) -> Result<bool, Problem> {
        let (target, key) = (self.targets[job].clone(), (job.to_owned(), tick));
        self.ask(job, |this| {
            let known = this.goals.get(&key).map(|(goal, _)| goal.clone());
            let goal = known.map_or_else(|| this.new_goal(job, &target), Ok)?;
            this.goals.insert(key, (goal.clone(), Instant::now()));
            match (goal, &target) {
                (Goal::Wake(wake), _) => Ok(this.has_drained(job, wake)),
                (Goal::Ends(ends), Target::Kafka(feed)) => {
                    let commits =
                        this.observer(job, feed)?.commits(&Vec::from_iter(ends.keys().cloned()))?;
                    let committed = |origin| commits.get(origin).map(|it| it.checkpoint.offset);
                    Ok(ends.iter().all(|(origin, end)| committed(origin) >= Some(*end)))
                }
                _ => unreachable!("a goal is of its target's kind"),
            }
        })
    }
}
