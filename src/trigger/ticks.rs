//! What a trigger does next, from its memory and the time. Nothing here reads a clock or does I/O.

use serde::{Deserialize, Serialize};

use super::{Missed, Overlap, Trigger};
use crate::calendar::{Millis, millis, timestamp};
use crate::model::Problem;
use crate::record::Offset;

/// After a smaller step back of the clock, ticks wait until it has passed the last one again.
const LONGEST_SILENCE: Millis = 3_600_000;
/// A tick is missed once it is late by a tenth of the time to the next, within these bounds.
const GRACE: (Millis, Millis) = (1000, 60_000);
/// How often a held tick looks at the jobs that it waits for.
const LOOK_AGAIN: Millis = 250;
/// The most ticks that are held, and the most whose runs are followed.
const MOST_OPEN: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Reason {
    Schedule,
    Missed,
    Fire,
    Late,
    Expired,
}

/// Where a run was written, or the number of a pull job's wake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The low bits of the topic's id.
    pub topic: u32,
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub job: String,
    /// `None` until it is written.
    pub mark: Option<Mark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tick {
    pub time: Millis,
    /// Later than its time, if it is made up for.
    pub admitted: Millis,
    pub reason: Reason,
    /// Those not known to be finished; `None` while the tick is held.
    pub runs: Option<Vec<Run>>,
    pub was_late: bool,
}

impl Tick {
    /// Whether it is for the trigger's `run`.
    fn is_own(&self) -> bool {
        !matches!(self.reason, Reason::Late | Reason::Expired)
    }
}

/// What is stored of a trigger.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Memory {
    pub schedule: String,
    /// All ticks up to this time are dealt with.
    pub last: Millis,
    pub has_fired: bool,
    /// The `until` whose passing is dealt with.
    pub expired: Option<Millis>,
    /// The offset of the last `kollector fire` that is dealt with.
    pub last_order: Option<Offset>,
    /// Oldest first.
    pub open: Vec<Tick>,
}

/// How far jobs have come.
pub(super) trait Jobs {
    fn has_finished(&mut self, job: &str, mark: Mark) -> Result<bool, Problem>;

    /// Whether it has finished all that there was for it at this time.
    fn has_caught_up(&mut self, job: &str, time: Millis) -> bool;
}

impl Memory {
    /// The runs that a step has decided on, each with its tick's time and reason.
    pub fn unwritten(&mut self) -> impl Iterator<Item = (Millis, Reason, &mut Run)> {
        self.open.iter_mut().flat_map(|Tick { time, reason, runs, .. }| {
            runs.iter_mut()
                .flatten()
                .filter(|run| run.mark.is_none())
                .map(|run| (*time, *reason, run))
        })
    }

    pub fn drop_unwritten(&mut self, job: &str) {
        for runs in self.open.iter_mut().filter_map(|tick| tick.runs.as_mut()) {
            runs.retain(|run| run.mark.is_some() || run.job != job);
        }
    }

    pub fn held(&self) -> impl Iterator<Item = &Tick> {
        self.open.iter().filter(|tick| tick.runs.is_none())
    }

    fn is_running(&self, job: &str) -> bool {
        let own = self.open.iter().filter(|tick| tick.is_own());
        own.flat_map(|tick| tick.runs.iter().flatten()).any(|run| run.job == job)
    }
}

impl Trigger {
    fn late_at(&self, tick: &Tick) -> Option<Millis> {
        Some(tick.time + millis(self.late.as_ref().filter(|_| !tick.was_late)?.after))
    }

    /// When it next needs a [`Step`].
    pub(super) fn deadline(&self, memory: &Memory, now: Millis) -> Option<Millis> {
        let expiry = self.until.filter(|_| memory.expired != self.until);
        let look = memory.held().next().map(|_| now + LOOK_AGAIN);
        let late = memory.open.iter().filter_map(|tick| self.late_at(tick));
        [self.ticks_after(memory.last).next(), expiry, look].into_iter().flatten().chain(late).min()
    }

    /// Whether a tick of this time or before has yet to give its jobs their runs.
    pub(super) fn owes_runs(&self, memory: &Memory, time: Millis) -> bool {
        let held = memory.held().map(|tick| tick.time);
        held.chain(self.ticks_after(memory.last).next()).any(|tick| tick <= time)
    }

    /// Once all runs are written, forgets those whose end nothing will ask about.
    pub(super) fn prune(&self, memory: &mut Memory) {
        let newest = memory.open.len().saturating_sub(1);
        let mut index = 0..;
        memory.open.retain(|tick| {
            let index = index.next().unwrap_or(0);

            let can_be_late =
                self.late_at(tick).is_some() && (index < MOST_OPEN || index == newest);
            let is_followed = tick.is_own() && (self.overlap == Overlap::Skip || can_be_late);
            tick.runs.as_ref().is_none_or(|runs| is_followed && !runs.is_empty())
        });
    }
}

/// One look at a trigger. If it fails, its memory must be thrown away.
pub(super) struct Step<'a, J> {
    pub trigger: &'a Trigger,
    pub memory: &'a mut Memory,
    pub now: Millis,
    pub jobs: &'a mut J,
    /// What an operator should know of it.
    pub remarks: Vec<String>,
}

impl<J: Jobs> Step<'_, J> {
    /// Ticks that pass while it `is_paused` are dropped.
    pub fn advance(&mut self, is_paused: bool) -> Result<(), Problem> {
        self.find_bearings();
        self.forget_finished()?;
        self.release_held();
        for (time, reason) in self.due_ticks() {
            if !is_paused {
                self.admit(time, reason);
            }
        }
        self.mind_deadlines();
        Ok(())
    }

    /// For `kollector fire`. The error says why nothing will run.
    pub fn obey(&mut self, time: Millis) -> Result<String, String> {
        let (remarks, ticks) = (self.remarks.len(), self.memory.open.len());
        self.admit(time, Reason::Fire);
        let remarks = self.remarks[remarks..].join("; ");
        let tick = timestamp(time);
        match self.memory.open[ticks..].first().map(|tick| &tick.runs) {
            Some(None) => Ok(format!(
                "the tick {tick} is held until all of its `wait_for` have caught up; `kollector status` names those that lag"
            )),
            Some(Some(_)) if remarks.is_empty() => Ok(format!("the tick {tick} is fired")),
            Some(Some(runs)) if !runs.is_empty() => Ok(remarks),
            _ => Err(remarks),
        }
    }

    fn find_bearings(&mut self) {
        let Self { trigger, memory, now, remarks, .. } = self;
        let schedule = trigger.schedule.to_string();
        if memory.schedule.is_empty() {
            memory.expired = trigger.until.filter(|until| until <= now);
        }
        if memory.last > *now + LONGEST_SILENCE {
            let last = timestamp(std::mem::replace(&mut memory.last, *now));
            remarks.push(format!("the clock has gone back from {last}; ticks go on from now"));
        }
        if memory.schedule != schedule {
            (memory.schedule, memory.last, memory.has_fired) =
                (schedule, memory.last.max(*now), false);
            let is_over = trigger.ticks_after(*now).next().is_none();
            remarks.extend(is_over.then(|| "its time has passed, so it will never fire".into()));
        }
    }

    fn forget_finished(&mut self) -> Result<(), Problem> {
        for runs in self.memory.open.iter_mut().filter_map(|tick| tick.runs.as_mut()) {
            for run in std::mem::take(runs) {
                let is_finished =
                    run.mark.map_or(Ok(false), |it| self.jobs.has_finished(&run.job, it))?;
                runs.extend((!is_finished).then_some(run));
            }
        }
        self.memory.open.retain(|tick| tick.runs.as_ref().is_none_or(|runs| !runs.is_empty()));
        Ok(())
    }

    fn due_ticks(&mut self) -> Vec<(Millis, Reason)> {
        let Self { trigger, memory, now, remarks, .. } = self;
        let mut coming = trigger.schedule.ticks_after(memory.last);
        let Some(first) = coming.next().filter(|first| first <= now) else { return Vec::new() };
        let grace =
            coming.next().map_or(GRACE.1, |next| ((next - first) / 10).clamp(GRACE.0, GRACE.1));
        let (mut due, is_expired) = (Vec::new(), trigger.until.is_some_and(|until| until <= *now));
        if let Some(last) = trigger.schedule.latest(*now - grace - 1).filter(|last| *last >= first)
        {
            memory.last = last;
            let is_made_up = trigger.missed == Missed::Once && !is_expired;
            due.extend(is_made_up.then_some((last, Reason::Missed)));
            let fate = if is_made_up { "the last runs now" } else { "none runs" };
            let remark = format!(
                "the ticks from {} to {} were missed; {fate}",
                timestamp(first),
                timestamp(last)
            );
            remarks.extend(trigger.until.is_none_or(|until| first < until).then_some(remark));
        }
        let on_time = trigger.ticks_after(memory.last).take_while(|tick| tick <= now);
        due.extend(on_time.map(|tick| (tick, Reason::Schedule)));
        memory.last = due.last().map_or(memory.last, |(tick, _)| memory.last.max(*tick));
        memory.has_fired = true;
        due
    }

    fn admit(&mut self, time: Millis, reason: Reason) {
        let most_held = if self.trigger.overlap == Overlap::Skip { 1 } else { MOST_OPEN };
        if self.memory.held().count() >= most_held {
            let why = "an earlier one is still held for its `wait_for`";
            self.remarks.push(format!("the tick {} is skipped: {why}", timestamp(time)));
            return;
        }
        self.memory.open.push(Tick {
            time,
            admitted: self.now,
            reason,
            runs: None,
            was_late: false,
        });
        self.release_held();
    }

    /// In order, as far as the jobs that they wait for have come.
    fn release_held(&mut self) {
        while let Some(index) = self.memory.open.iter().position(|tick| tick.runs.is_none()) {
            let (time, trigger) = (self.memory.open[index].time, self.trigger);
            // All are asked, so that each takes its bearings at the tick.
            let answers = trigger.wait_for.iter().map(|job| self.jobs.has_caught_up(job, time));
            if Vec::from_iter(answers).contains(&false) {
                break;
            }
            let may_run =
                |job: &&String| trigger.overlap != Overlap::Skip || !self.memory.is_running(job);
            let (free, busy): (Vec<_>, Vec<_>) = trigger.run.iter().partition(may_run);
            let tick = timestamp(time);
            let skipped = |job| {
                format!("the tick {tick} is skipped for `{job}`, whose last run is not finished")
            };
            self.remarks.extend(busy.into_iter().map(skipped));
            self.memory.open[index].runs = Some(runs_of(free));
        }
    }

    fn mind_deadlines(&mut self) {
        let Self { trigger, memory, now, remarks, .. } = self;
        let follow_up = |time, reason, jobs| Tick {
            time,
            admitted: *now,
            reason,
            runs: Some(runs_of(jobs)),
            was_late: true,
        };
        let mut follow_ups = Vec::new();
        for tick in
            memory.open.iter_mut().filter(|it| it.runs.as_ref().is_none_or(|it| !it.is_empty()))
        {
            let name = timestamp(tick.time);
            let waited_out =
                trigger.max_wait.is_some_and(|most| tick.admitted + millis(most) <= *now);
            let is_dropped = waited_out && tick.runs.is_none();
            // One that is dropped will never be finished.
            if trigger.late_at(tick).is_some_and(|late_at| late_at <= *now || is_dropped) {
                tick.was_late = true;
                remarks.push(format!("the tick {name} is late"));
                follow_ups.extend(
                    trigger.late.iter().map(|it| follow_up(tick.time, Reason::Late, &it.run)),
                );
            }
            if is_dropped {
                tick.runs = Some(Vec::new());
                remarks
                    .push(format!("the tick {name} is dropped, since its `max_wait` has passed"));
            }
        }
        memory.open.append(&mut follow_ups);
        if let Some(until) =
            trigger.until.filter(|until| until <= now && memory.expired != Some(*until))
        {
            memory.expired = Some(until);
            memory.open.push(follow_up(until, Reason::Expired, &trigger.on_expire));
            remarks.push("it has expired".into());
        }
    }
}

fn runs_of<'a>(jobs: impl IntoIterator<Item = &'a String>) -> Vec<Run> {
    jobs.into_iter().map(|job| Run { job: job.clone(), mark: None }).collect()
}

#[cfg(test)]
mod tests;
