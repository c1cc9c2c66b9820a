//! What happened to one stream, and a check for each promise about it. The simulation and
//! `scripts/faults` record such histories. It shares no code with Kollector.

#[cfg(test)]
mod tests;
mod times;

use std::collections::HashMap;
use std::ops::Range;

pub use times::*;

pub type Offset = i64;
pub type Millis = i64;
pub type Verdict = Result<(), String>;

/// How Kafka may have taken a record away before it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Compacted,
    /// By retention, or with its topic. That is no loss only if Kollector reports the gap.
    Deleted,
}

#[derive(Clone, Copy, Debug)]
pub struct Input {
    pub offset: Offset,
    /// Records of one lane must keep their order.
    pub lane: Option<u16>,
    /// Whether it may go to dead letters.
    pub is_bad: bool,
    pub removal: Option<Removal>,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub offset: Offset,
    /// Ranges above it.
    pub finished: Vec<Range<Offset>>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The partition ends at this offset now.
    Arrived(Offset),
    /// The destination has the record, whether or not its sender learns that.
    Effect(Offset),
    Dead(Offset),
    Committed(Box<Commit>),
    GapReported(Box<Range<Offset>>),
    /// A reason was given why the job is held back.
    Explained,
    /// A fault begins that no drain can get ahead of, such as a crash or a lost answer.
    Upset,
    /// All such faults are over, and no stale owner is left.
    Calm,
}

/// What was promised for the stream.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub is_exactly_once: bool,
    /// How long a finished record may stay uncommitted while all is calm.
    pub commit_delay: Millis,
    /// How long a backlog may stand still without a reason.
    pub longest_silence: Millis,
}

#[derive(Clone, Debug)]
pub struct History {
    pub terms: Terms,
    /// By rising offset.
    pub inputs: Vec<Input>,
    /// In the order in which they happened.
    pub events: Vec<(Millis, Event)>,
}

/// A place in [`History::events`].
type Moment = usize;
const NEVER: Moment = usize::MAX;

/// When things first happened to one record.
#[derive(Clone, Copy)]
struct Life {
    /// Its effect or its dead letter.
    handled: Moment,
    committed: Moment,
    /// Whether Kafka's removal of it excuses Kollector.
    is_excused: bool,
}

impl History {
    /// The first violation of each promise.
    pub fn violations(&self) -> Vec<String> {
        let lives = self.lives();
        let verdicts = [
            self.nothing_is_lost(&lives),
            self.no_commit_leads_its_effect(&lives),
            self.only_bad_records_are_dead(),
            self.first_effects_follow_their_lanes(&lives),
            self.repeats_follow_only_from_upsets(&lives),
            self.sinks_hold_each_record_once(),
            self.standstills_have_reasons(),
        ];
        verdicts.into_iter().filter_map(Result::err).collect()
    }

    fn index_of(&self, offset: Offset) -> usize {
        self.inputs.partition_point(|input| input.offset < offset)
    }

    fn indices_of(&self, offsets: &Range<Offset>) -> Range<usize> {
        self.index_of(offsets.start)..self.index_of(offsets.end)
    }

    /// Each effect and dead letter, with its record's index.
    pub fn outcomes(&self) -> impl Iterator<Item = (Moment, usize, &Event)> {
        self.events.iter().enumerate().filter_map(|(moment, (_, event))| match event {
            Event::Effect(offset) | Event::Dead(offset) => {
                Some((moment, self.index_of(*offset), event))
            }
            _ => None,
        })
    }

    fn lives(&self) -> Vec<Life> {
        let born = |input: &Input| Life {
            handled: NEVER,
            committed: NEVER,
            is_excused: input.removal == Some(Removal::Compacted),
        };
        let (mut lives, mut committed_to): (Vec<Life>, _) =
            (self.inputs.iter().map(born).collect(), 0);
        for (moment, index, _) in self.outcomes() {
            lives[index].handled = lives[index].handled.min(moment);
        }
        for (moment, (_, event)) in self.events.iter().enumerate() {
            if let Event::Committed(commit) = event {
                let prefix = committed_to..commit.offset;
                committed_to = committed_to.max(commit.offset);
                for index in
                    commit.finished.iter().chain([&prefix]).flat_map(|it| self.indices_of(it))
                {
                    lives[index].committed = lives[index].committed.min(moment);
                }
            } else if let Event::GapReported(gap) = event {
                for index in self.indices_of(gap) {
                    lives[index].is_excused |= self.inputs[index].removal.is_some();
                }
            }
        }
        lives
    }

    fn violation(&self, index: usize, what: &str, moment: Moment) -> Verdict {
        let when = self.events.get(moment).map(|(time, _)| format!(", at {time} ms"));
        Err(format!("offset {} {what}{}", self.inputs[index].offset, when.unwrap_or_default()))
    }

    fn nothing_is_lost(&self, lives: &[Life]) -> Verdict {
        let lost = lives.iter().position(|life| life.handled == NEVER && !life.is_excused);
        lost.map_or(Ok(()), |index| self.violation(index, "is lost", NEVER))
    }

    fn no_commit_leads_its_effect(&self, lives: &[Life]) -> Verdict {
        let early = lives.iter().position(|life| life.committed < life.handled && !life.is_excused);
        early.map_or(Ok(()), |index| {
            self.violation(index, "was committed before its effect", lives[index].committed)
        })
    }

    fn only_bad_records_are_dead(&self) -> Verdict {
        let mut dead = self.outcomes().filter(|(.., event)| matches!(event, Event::Dead(_)));
        let good = dead.find(|(_, index, _)| !self.inputs[*index].is_bad);
        good.map_or(Ok(()), |(moment, index, _)| self.violation(index, "is good and dead", moment))
    }

    /// A dead letter frees its lane, but may itself pass records that are written and not sealed.
    fn first_effects_follow_their_lanes(&self, lives: &[Life]) -> Verdict {
        let mut latest: HashMap<u16, Moment> = HashMap::new();
        for (index, (input, life)) in self.inputs.iter().zip(lives).enumerate() {
            let Some(lane) = input.lane.filter(|_| !life.is_excused) else { continue };
            let latest = latest.entry(lane).or_default();
            if life.handled < *latest && matches!(self.events[life.handled].1, Event::Effect(_)) {
                return self.violation(index, "took effect before one of its key", life.handled);
            }
            *latest = life.handled.max(*latest);
        }
        Ok(())
    }

    fn upsets(&self) -> Vec<Range<Moment>> {
        let mut upsets: Vec<Range<Moment>> = Vec::new();
        for (moment, (_, event)) in self.events.iter().enumerate() {
            match (event, upsets.last_mut().filter(|last| last.end == NEVER)) {
                (Event::Upset, None) => upsets.push(moment..NEVER),
                (Event::Calm, Some(last)) => last.end = moment,
                _ => {}
            }
        }
        upsets
    }

    /// An upset may repeat what was in flight, and what had only just finished.
    fn repeats_follow_only_from_upsets(&self, lives: &[Life]) -> Verdict {
        let (upsets, mut latest) = (self.upsets(), vec![NEVER; lives.len()]);
        for (moment, index, _) in self.outcomes() {
            let before = std::mem::replace(&mut latest[index], moment);
            let explains = |upset: &Range<Moment>| {
                upset.start < moment.min(lives[index].committed)
                    && self.events[upset.start].0 - self.events[before].0 <= self.terms.commit_delay
            };
            if before != NEVER && !upsets.iter().find(|it| it.end > before).is_some_and(explains) {
                return self.violation(index, "was repeated needlessly", moment);
            }
        }
        Ok(())
    }

    fn sinks_hold_each_record_once(&self) -> Verdict {
        let mut is_held = vec![false; self.inputs.len()];
        let mut effects = self.outcomes().filter(|(.., event)| matches!(event, Event::Effect(_)));
        let twice = effects.find(|(_, index, _)| std::mem::replace(&mut is_held[*index], true));
        twice.filter(|_| self.terms.is_exactly_once).map_or(Ok(()), |(moment, index, _)| {
            self.violation(index, "is in its sink twice", moment)
        })
    }

    /// The times in which records waited, and none was handled or committed.
    pub fn standstills(&self) -> Vec<Range<Millis>> {
        let (mut standstills, mut since, mut end, mut committed) = (Vec::new(), None, 0, 0);
        for (time, event) in &self.events {
            match event {
                Event::Arrived(offset) if std::mem::replace(&mut end, *offset) < *offset => {
                    since = since.or((committed < end).then_some(*time));
                    continue;
                }
                Event::Committed(commit) if commit.offset > committed => committed = commit.offset,
                Event::Effect(_) | Event::Dead(_) | Event::Arrived(_) => {}
                _ => continue,
            }
            standstills.extend(since.filter(|since| since < time).map(|since| since..*time));
            since = (committed < end).then_some(*time);
        }
        standstills.extend(since.zip(self.events.last()).map(|(since, (last, _))| since..*last));
        standstills
    }

    fn standstills_have_reasons(&self) -> Verdict {
        let limit = self.terms.longest_silence;
        let is_explained = |since: Millis| {
            // What is queued may still be handled for a while after the reason is given.
            let is_near = |time: Millis| (-limit / 3..=limit).contains(&(time - since));
            self.events
                .iter()
                .any(|(time, event)| matches!(event, Event::Explained) && is_near(*time))
        };
        let mut long = self.standstills().into_iter().filter(|it| it.end - it.start > limit);
        let silent = long.find(|it| !is_explained(it.start));
        silent
            .map_or(Ok(()), |times| Err(format!("it stood still without a reason at {times:?} ms")))
    }
}

/// `held` is what was measured from time to time, in the unit of `budget`.
pub fn stays_in_budget(held: &[usize], budget: usize) -> Verdict {
    let most = held.iter().max().filter(|most| **most > budget);
    most.map_or(Ok(()), |most| Err(format!("{most} is held, over the budget of {budget}")))
}
