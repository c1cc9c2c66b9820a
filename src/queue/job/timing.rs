//! Holding a job or its records back until their time: windows, pauses, rates, delays and ages.

use std::collections::BTreeSet;
use std::time::Instant;

use foldhash::HashMap;

use super::JobQueue;
use crate::calendar::Millis;
use crate::model::{Failure, Skip};
use crate::policy::Pause;
use crate::queue::budget::Amount;
use crate::queue::{Key, Signal};
use crate::record::{Offset, Record};

/// Why a record does not run now.
enum Hindrance {
    Until(Instant),
    /// It goes to dead letters instead.
    Doom(Failure),
}

fn skipped() -> Failure {
    Failure::decreed("an operator skipped it")
}

impl JobQueue {
    pub fn is_held(&self) -> bool {
        self.timetable.is_held()
    }

    pub fn set_pause(&mut self, reason: Option<Pause>) {
        if std::mem::replace(&mut self.timetable.pause, reason) != reason {
            (self.listener)(Signal::Hold);
        }
    }

    pub(super) fn set_clock(&mut self, now: Instant, wall: Millis) {
        if self.timetable.set_clock(now, wall) {
            self.log_window();
            (self.listener)(Signal::Hold);
        }
    }

    pub fn log_window(&self) {
        if let Some(window) = self.timetable.window() {
            tracing::info!(job = self.info.journal.job(), "{window}");
        }
    }

    /// Forgets all that a stream has queued, once it has no call under way. Returns the offset
    /// from which it must be offered again.
    pub fn rewind(&mut self, claim: Key, now: Instant) -> Option<Offset> {
        let stream = self.stream(claim).filter(|it| it.in_flight == 0 && it.held.records > 0)?;
        let (held, offset) = (stream.held, stream.rewind(now));
        self.forget(claim, held);
        Some(offset)
    }

    /// Asks for a grant if a call could start but for the rate.
    #[inline]
    pub fn ask_for_rate(&mut self, now: Instant) {
        if self.allowance.is_some()
            && self.may_call_unpaced(now)
            && let Some(units) = self.allowance.as_mut().and_then(|it| it.ask(now))
        {
            self.wanted_rate = Some(units);
            self.info.rate_wanted.notify_one();
        }
    }

    pub fn grant(&mut self, units: u64, now: Instant) {
        self.allowance.iter_mut().for_each(|allowance| allowance.grant(units, now));
    }

    pub(super) fn refund(&mut self, unstarted: &[Record]) {
        self.allowance.iter_mut().for_each(|allowance| allowance.refund(unstarted));
        self.key_rates.iter_mut().for_each(|rates| rates.refund(unstarted));
    }

    pub(super) fn call_size(&self, now: Instant) -> Amount {
        let (size, most) = (self.sizing.size, self.allowance.as_ref().map(|it| it.most(now)));
        let within = |(records, bytes)| Amount {
            records: size.records.min(records),
            bytes: size.bytes.min(bytes),
        };
        most.map_or(size, within)
    }

    /// These records go to dead letters in place of their next attempts.
    pub fn set_skips(&mut self, skips: Vec<Skip>) {
        if skips != self.skips {
            self.skips = skips;
            Vec::from_iter(self.streams.keys().copied()).into_iter().for_each(|it| self.skip(it));
        }
    }

    pub(super) fn skip(&mut self, claim: Key) {
        let Some(stream) = self.streams.get_mut(&claim) else { return };
        let own = self.skips.iter().filter(|skip| skip.is_of(&stream.target.stream));
        let offsets: BTreeSet<Offset> = own.map(|skip| skip.offset).collect();
        if offsets.is_empty() && stream.skips.is_empty() {
            return;
        }
        let is_new = |(_, of, offset): &(_, Key, Offset), _: &mut _| {
            *of == claim && offsets.contains(offset) && !stream.skips.contains(offset)
        };
        let aside = self.delayed.extract_if(.., is_new).chain(self.waiting.extract_if(.., is_new));
        let dying: Vec<_> = aside.map(|(_, record)| (claim, record, skipped())).collect();
        (stream.in_flight, stream.skips) = (stream.in_flight + dying.len(), offsets);
        self.dying.extend(dying);
    }

    /// Unless there is one, the record is charged to its key's rate.
    fn hindrance(&mut self, claim: Key, record: &Record, now: Instant) -> Option<Hindrance> {
        if self.live(claim).skips.contains(&record.offset) {
            Some(Hindrance::Doom(skipped()))
        } else if let Some(age) = self.timetable.outlived(record, now) {
            let why = format!("it is older than the `max_age` of {age:?}");
            Some(Hindrance::Doom(Failure::decreed(why)))
        } else {
            let delayed = self.timetable.delayed_until(record, now);
            delayed
                .or_else(|| self.key_rates.as_mut()?.admit(record, now).err())
                .map(Hindrance::Until)
        }
    }

    /// Takes the records that may not run now out of a call, with those that must follow them.
    pub(super) fn screen(&mut self, claim: Key, records: &mut Vec<Record>, now: Instant) {
        let has_rules = self.timetable.judges_records() || self.key_rates.is_some();
        if !has_rules && !self.live(claim).has_skips() {
            return;
        }
        let (mut is_blocked, mut followers, mut heads) =
            (HashMap::default(), Vec::new(), Vec::new());
        for record in std::mem::take(records) {
            let lane = self.live(claim).lanes.lane_of(&record);
            let before = lane.and_then(|lane| is_blocked.get(&lane).copied());
            if before == Some(true) {
                followers.push(record);
                continue;
            }
            let hindrance = self.hindrance(claim, &record, now);
            is_blocked.extend(lane.map(|lane| (lane, hindrance.is_some())));
            match hindrance {
                None => records.push(record),
                Some(_) if before.is_some() => followers.push(record),
                Some(hindrance) => heads.push((record, hindrance)),
            }
        }
        self.put_back(claim, followers);
        for (record, hindrance) in heads {
            let mut head = self.live(claim).lanes.take_back(vec![record]).remove(0);
            match hindrance {
                Hindrance::Until(time) => {
                    head.detach();
                    self.waiting.insert((time, claim, head.offset), head);
                }
                Hindrance::Doom(failure) => {
                    self.live(claim).in_flight += 1;
                    self.dying.push_back((claim, head, failure));
                }
            }
        }
    }
}
