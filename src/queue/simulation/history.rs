//! What happened to one stream, and a check for each promise about it.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::Checkpoint;
use crate::record::Offset;

#[derive(Clone, Debug)]
pub(super) enum Event {
    /// A copy begins to own the stream, from the last commit.
    Claimed,
    /// The owner hands a record to its handler.
    Started(Offset),
    /// The destination or the dead-letter topic has it, whether or not the owner learns that.
    Effect(Offset),
    /// The owner's call with it is over, and it is done or not.
    Ended(Offset, bool),
    Committed(Checkpoint),
}

#[derive(Default)]
pub(super) struct History {
    /// Each record, and its lane if it must keep an order.
    pub inputs: BTreeMap<Offset, Option<u8>>,
    pub events: Vec<Event>,
}

type Verdict = Result<(), String>;

fn covers(commit: &Checkpoint, offset: Offset) -> bool {
    offset < commit.offset || commit.finished.iter().any(|range| range.contains(&offset))
}

impl History {
    pub fn check(&self) -> Verdict {
        self.no_commit_leads_its_effect()?;
        self.first_effects_follow_their_lanes()?;
        self.nothing_is_repeated_needlessly()?;
        self.all_is_committed()
    }

    fn no_commit_leads_its_effect(&self) -> Verdict {
        let mut without_effect: BTreeSet<Offset> = self.inputs.keys().copied().collect();
        for event in &self.events {
            match event {
                Event::Effect(offset) => _ = without_effect.remove(offset),
                Event::Committed(commit) => {
                    if let Some(lost) = without_effect.iter().find(|it| covers(commit, **it)) {
                        return Err(format!("{commit:?} passes {lost}, which has had no effect"));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// With the check above, this means that nothing is lost.
    fn all_is_committed(&self) -> Verdict {
        let last = self.events.iter().rev().find_map(|event| match event {
            Event::Committed(commit) => Some(commit.offset),
            _ => None,
        });
        let left = self.inputs.range(last.unwrap_or(0)..).next();
        left.map_or(Ok(()), |(offset, _)| Err(format!("{offset} was never committed")))
    }

    fn first_effects_follow_their_lanes(&self) -> Verdict {
        let laned = self.inputs.iter().filter_map(|(offset, lane)| Some(((*lane)?, *offset)));
        let mut awaited: BTreeSet<(u8, Offset)> = laned.collect();
        for event in &self.events {
            let Event::Effect(offset) = *event else { continue };
            let Some(lane) = self.inputs[&offset] else { continue };
            awaited.remove(&(lane, offset));
            if let Some((_, earlier)) = awaited.range((lane, 0)..(lane, offset)).next() {
                return Err(format!("{offset} took effect before {earlier}"));
            }
        }
        Ok(())
    }

    /// No owner starts what it is running, has finished, or found committed.
    fn nothing_is_repeated_needlessly(&self) -> Verdict {
        let (mut latest, mut found) = (Checkpoint::default(), Checkpoint::default());
        let mut taken = BTreeSet::new();
        for event in &self.events {
            match event {
                Event::Claimed => (found, taken) = (latest.clone(), BTreeSet::new()),
                Event::Committed(commit) => latest = commit.clone(),
                Event::Started(offset) if covers(&found, *offset) || !taken.insert(*offset) => {
                    return Err(format!("{offset} was started again"));
                }
                Event::Ended(offset, false) => _ = taken.remove(offset),
                _ => {}
            }
        }
        Ok(())
    }
}

#[test]
fn each_check_refuses_its_own_kind_of_history() {
    use Event::*;
    let commit = |offset| Committed(Checkpoint::at(offset));
    for (events, words) in [
        (vec![Effect(0), commit(2), Effect(1)], "has had no effect"),
        (vec![Effect(1), Effect(0), commit(2)], "took effect before"),
        (vec![Effect(0), commit(1), Claimed, Started(0)], "started again"),
        (vec![Started(0), Ended(0, true), Started(0)], "started again"),
        (vec![Effect(0), Effect(1), commit(1)], "never committed"),
    ] {
        let history = History { inputs: [(0, Some(7)), (1, Some(7))].into(), events };
        assert!(history.check().unwrap_err().contains(words), "{words}");
    }
}
