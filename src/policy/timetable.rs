//! What the wall clock allows: windows, pauses, `delay` and `max_age`.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::Policy;
use crate::calendar::{Millis, Stretch, Windows, between, millis};
use crate::model::{Cause, Reason};
use crate::record::{Offset, Record};

/// The wall clock is read again this often, since it may jump.
const REVIEW: Duration = Duration::from_secs(1);
/// A source that can fetch again offers only records that are due this soon, and a few others.
const LOOKAHEAD: Millis = 3000;
/// Those few, for each stream, so that stamps out of order hold up no other key.
const MOST_EARLY: usize = 64;
/// It starts fetching this long before the records are due.
const LEAD: Millis = 1000;
/// A stamp further ahead is wrong, and says nothing of the records behind it.
const MOST_SKEW: Millis = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Ordered,
    /// The state topic has not been read yet.
    Possible,
}

pub(crate) struct Timetable {
    windows: Windows,
    delay: Option<Duration>,
    max_age: Option<Duration>,
    born: Instant,
    /// Both clocks, as they last read together.
    clock: (Instant, Millis),
    stretch: Stretch,
    /// When the stretch ends, if that is before the next review.
    ends_at: Option<Instant>,
    /// Why the job may start nothing, whatever the time.
    pub pause: Option<Pause>,
}

impl Timetable {
    pub fn new(policy: &Policy, now: Instant, wall: Millis) -> Self {
        let mut timetable = Self {
            windows: policy.windows.clone(),
            delay: policy.delay.filter(|delay| !delay.is_zero()),
            max_age: policy.max_age,
            born: now,
            clock: (now, wall),
            stretch: policy.windows.at(wall),
            ends_at: None,
            pause: None,
        };
        timetable.set_clock(now, wall);
        timetable
    }

    /// Returns whether the window has opened or closed.
    pub fn set_clock(&mut self, now: Instant, wall: Millis) -> bool {
        let was_open = self.stretch.is_open;
        self.clock = (now, wall);
        if !self.windows.0.is_empty() {
            if !self.stretch.during.contains(&wall) {
                self.stretch = self.windows.at(wall);
            }
            self.ends_at = Some(now + between(wall, self.stretch.during.end).min(2 * REVIEW));
        }
        self.stretch.is_open != was_open
    }

    pub fn wall(&self, now: Instant) -> Millis {
        self.clock.1 + millis(now.saturating_duration_since(self.clock.0))
    }

    /// Whether records' times matter.
    pub fn judges_records(&self) -> bool {
        self.delay.is_some() || self.max_age.is_some()
    }

    /// When [`Self::set_clock`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        let review = self.clock.0 + REVIEW;
        self.ends_at.map(|end| end.min(review)).or(self.judges_records().then_some(review))
    }

    pub fn is_held(&self) -> bool {
        self.pause.is_some() || !self.stretch.is_open
    }

    /// A window closes on time even if the timer is late.
    #[inline]
    pub fn is_open(&self, now: Instant) -> bool {
        !self.is_held() && self.ends_at.is_none_or(|end| now < end)
    }

    /// Its state in words, for a job that has windows.
    pub fn window(&self) -> Option<String> {
        let state = if self.stretch.is_open { "is open until" } else { "opens at" };
        self.ends_at
            .map(|_| format!("its window {state} {}", self.windows.show(self.stretch.during.end)))
    }

    pub fn reasons(&self) -> impl Iterator<Item = Reason> {
        let pause = self.pause.map(|pause| match pause {
            Pause::Ordered => Reason::new(Cause::Paused, "it is paused"),
            Pause::Possible => {
                Reason::new(Cause::Starting, "it has yet to find out whether it is paused")
            }
        });
        let until = Some(self.stretch.during.end).filter(|end| *end < Millis::MAX);
        let window = self.window().filter(|_| !self.stretch.is_open);
        pause.into_iter().chain(window.map(|it| Reason { until, ..Reason::new(Cause::Window, it) }))
    }

    /// Records with these stamps are surely due, and not too old.
    pub fn plain_stamps(&self, now: Instant) -> RangeInclusive<Millis> {
        if !self.judges_records() {
            return Millis::MIN..=Millis::MAX;
        }
        let before = |span| self.wall(now) - millis(span);
        self.max_age.map_or(0, before).max(0)..=self.delay.map_or(Millis::MAX, before)
    }

    /// The `max_age` that the record has passed.
    pub fn outlived(&self, record: &Record, now: Instant) -> Option<Duration> {
        let stamp = record.timestamp()?;
        self.max_age.filter(|age| stamp < self.wall(now) - millis(*age))
    }

    /// The records below the offset in `earlier` had arrived by its time already.
    pub fn note_arrival<'a>(
        &self,
        records: impl Iterator<Item = &'a mut Record>,
        earlier: Option<(Offset, Instant)>,
        now: Instant,
    ) {
        for record in records.take_while(|_| self.delay.is_some()) {
            let time = earlier.filter(|(below, _)| record.offset < *below).map_or(now, |it| it.1);
            record.trail.arrival = time.saturating_duration_since(self.born).as_secs() as u32 + 1;
        }
    }

    /// Until when `delay` holds the record. None is younger than its arrival, whatever it says.
    pub fn delayed_until(&self, record: &Record, now: Instant) -> Option<Instant> {
        let delay = self.delay?;
        let left = self.born + Duration::from_secs(record.trail.arrival.into()) + delay - now;
        let by_stamp = |stamp: Millis| between(self.wall(now), stamp.saturating_add(millis(delay)));
        let left = record.timestamp().map_or(left, |stamp| left.min(by_stamp(stamp)));
        (!left.is_zero()).then(|| now + left)
    }

    /// The index of the first record that is better left with its source, and until when.
    /// `early` has the stamps of those that the stream has taken long before their time.
    pub fn first_too_early<'a>(
        &self,
        records: impl Iterator<Item = &'a Record>,
        early: &mut Vec<Millis>,
        now: Instant,
    ) -> Option<(usize, Instant)> {
        let (delay, wall) = (millis(self.delay?), self.wall(now));
        let stamps = wall + LOOKAHEAD - delay..wall + MOST_SKEW;
        early.retain(|stamp| stamps.contains(stamp));
        for (index, record) in records.enumerate() {
            let Some(stamp) = record.timestamp().filter(|it| stamps.contains(it)) else { continue };
            if early.len() == MOST_EARLY {
                let usual = stamp.min(*early.select_nth_unstable(MOST_EARLY / 2).1);
                return Some((index, now + between(wall, usual + delay - LEAD)));
            }
            early.push(stamp);
        }
        None
    }
}
