//! Which parts of the fleet's work this copy holds. Nothing here reads a clock or does I/O.
//!
//! A copy names a part in its entry, and holds it if no other living copy names it once that
//! entry has come back. Of two that ask together, the later one always sees the earlier.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Board;
use super::entries::{Member, Part, keys};
use crate::calendar::{Millis, millis};
use crate::record::Offset;

/// The work of firing all triggers. No job can have this name.
pub(crate) const TRIGGERS: &str = ":triggers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hold {
    /// The offset of the entry that won the part, once one has.
    pub epoch: Option<Offset>,
    /// Whether it should be drained and released.
    pub is_leaving: bool,
}

/// This copy's last entry that has come back.
struct Echo {
    sent: Instant,
    time: Millis,
    topic_id: u128,
}

pub(super) struct Roster {
    me: String,
    lease: Duration,
    pub offers: BTreeMap<String, u32>,
    pub holds: BTreeMap<Part, Hold>,
    echo: Option<Echo>,
}

impl Roster {
    pub fn new(me: &str, lease: Duration) -> Self {
        Self {
            me: me.to_owned(),
            lease,
            offers: BTreeMap::new(),
            holds: BTreeMap::new(),
            echo: None,
        }
    }

    pub fn key(&self) -> String {
        format!("{}{}", keys::COPIES, self.me)
    }

    pub fn entry(&self) -> Member {
        let holds = self.holds.keys().cloned().collect();
        Member { lease: millis(self.lease), offers: self.offers.clone(), holds }
    }

    /// When to write the entry again.
    pub fn renewal(&self) -> Option<Instant> {
        Some(self.echo.as_ref()?.sent + self.lease / 5)
    }

    /// When to let go of everything, a little before the others may take it.
    pub fn expiry(&self) -> Option<Instant> {
        Some(self.echo.as_ref()?.sent + self.lease * 9 / 10)
    }

    pub fn lapse_if_due(&mut self, now: Instant) {
        if self.expiry().is_some_and(|expiry| now >= expiry) {
            (self.holds, self.echo) = (BTreeMap::new(), None);
        }
    }

    fn living<'a>(&self, board: &'a Board) -> Vec<(&'a str, Member)> {
        let members = board.members(board.time);
        members
            .filter(|(.., silence)| *silence == 0)
            .map(|(name, member, _)| (name, member))
            .collect()
    }

    fn is_taken(&self, part: &Part, living: &[(&str, Member)]) -> bool {
        living.iter().any(|(name, member)| *name != self.me && member.holds.contains(part))
    }

    /// The `entry` that was `sent` is on the board.
    pub fn echoed(&mut self, entry: &Member, sent: Instant, board: &Board) {
        let Some(own) = board.entry(&self.key()) else { return };
        let was_silent = |last: &Echo| {
            last.time.abs_diff(own.time) >= entry.lease.unsigned_abs()
                || last.topic_id != board.topic_id
        };
        if self.echo.as_ref().is_some_and(was_silent) {
            self.holds.clear();
        }
        self.echo = Some(Echo { sent, time: own.time, topic_id: board.topic_id });
        let living = self.living(board);
        for part in &entry.holds {
            let is_won = !self.is_taken(part, &living) && living.iter().any(|it| it.0 == self.me);
            match self.holds.get_mut(part).filter(|hold| hold.epoch.is_none()) {
                Some(hold) if is_won => hold.epoch = Some(own.offset),
                Some(_) => drop(self.holds.remove(part)),
                None => {}
            }
        }
    }

    /// Deals each work's parts out to the copies that offer it, and asks for or gives up its own.
    pub fn plan(&mut self, board: &Board) {
        let living = self.living(board);
        let is_own = |(work, part): &Part| {
            let able: Vec<_> =
                living.iter().filter(|(_, it)| it.offers.contains_key(work)).collect();
            // The oldest copy has the triggers, so they move seldom.
            let first = if work == TRIGGERS { 0 } else { work.bytes().map(usize::from).sum() };
            let owner = (first + *part as usize).checked_rem(able.len()).map(|index| able[index].0);
            owner == Some(&self.me) && self.offers.contains_key(work)
        };
        let parts =
            self.offers.iter().flat_map(|(work, parts)| (0..*parts).map(|it| (work.clone(), it)));
        let wanted: Vec<Part> =
            parts.filter(|it| is_own(it) && !self.is_taken(it, &living)).collect();
        let unwanted: Vec<Part> = self.holds.keys().filter(|it| !is_own(it)).cloned().collect();
        self.holds.iter_mut().for_each(|(part, hold)| hold.is_leaving |= unwanted.contains(part));
        self.holds.retain(|_, hold| hold.epoch.is_some() || !hold.is_leaving);
        for part in wanted.into_iter().filter(|_| self.echo.is_some()) {
            self.holds.entry(part).or_insert(Hold { epoch: None, is_leaving: false });
        }
    }

    /// Each part that it has won, with its epoch and whether it is leaving.
    pub fn held(&self, work: &str) -> BTreeMap<u32, (Offset, bool)> {
        let own = self.holds.iter().filter(|((of, _), _)| of == work);
        own.filter_map(|((_, part), it)| Some((*part, (it.epoch?, it.is_leaving)))).collect()
    }
}

#[cfg(test)]
mod simulation;
