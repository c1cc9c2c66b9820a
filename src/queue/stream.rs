//! One claim on a stream: its records, its ledger, and whether it may start more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::budget::Amount;
use super::lanes::{Filling, Lanes};
use super::meter::Stamps;
use super::work::{Fate, Target};
use crate::calendar::Millis;
use crate::ledger::{Checkpoint, Ledger};
use crate::model::{Failure, Problem};
use crate::policy::Order;
use crate::record::{Offset, Record};

/// What a claim may still do. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// Takes no more, and runs all that it holds: for records that cannot be fetched again.
    Finishing,
    /// Starts nothing more.
    Draining,
}

/// How an unfinished record last failed.
#[derive(Clone)]
pub(super) struct Setback {
    pub fate: Fate,
    pub failure: Failure,
    pub attempts: u32,
    pub next_attempt: Instant,
}

pub(super) struct StreamQueue {
    pub target: Arc<Target>,
    pub lanes: Lanes,
    pub ledger: Ledger,
    pub phase: Phase,
    pub held: Amount,
    /// The record that its last offer was refused at.
    pub refused: Amount,
    pub loss: Option<Problem>,
    /// Calls and dead letters under way.
    pub in_flight: usize,
    /// Whether it stands in its job's list of runnable streams.
    pub listed: bool,
    /// Until when fresh records wait for a batch to fill.
    pub lingers_until: Option<Instant>,
    pub settled: Arc<Notify>,
    /// `settled` is also notified once it holds no more records than this.
    pub tells_at: Option<usize>,
    /// The stamps of records that it has taken long before their `delay` ends.
    pub early: Vec<Millis>,
    /// How far it had come when it was rewound, and when that was. Or a record with a wrong stamp
    /// would start its `delay` again at each opening of a window.
    pub rewound: Option<(Offset, Instant)>,
    /// What operators have asked to skip.
    pub skips: BTreeSet<Offset>,
    pub setbacks: BTreeMap<Offset, Setback>,
    stamps: Stamps,
    /// Where its source ends, once that is known.
    end: Option<Offset>,
    /// When it last found that its source had more, after it had been offered everything.
    fell_behind: Option<Millis>,
    /// Every offset below this has been offered, or does not exist.
    position: Offset,
    /// The most records that it has held since it last shrank.
    peak: usize,
}

impl StreamQueue {
    pub fn new(target: Arc<Target>, order: Order, checkpoint: Checkpoint) -> Self {
        Self {
            target,
            lanes: Lanes::new(order),
            position: checkpoint.offset,
            ledger: Ledger::restore(checkpoint),
            phase: Phase::Open,
            held: Amount::default(),
            refused: Amount::default(),
            loss: None,
            peak: 0,
            in_flight: 0,
            listed: false,
            lingers_until: None,
            settled: Arc::default(),
            tells_at: None,
            early: Vec::new(),
            rewound: None,
            skips: BTreeSet::new(),
            setbacks: BTreeMap::new(),
            stamps: Stamps::default(),
            end: None,
            fell_behind: None,
        }
    }

    /// Moves the first `count` records in, less those that an earlier claim finished.
    pub fn add(&mut self, records: &mut VecDeque<Record>, count: usize) -> Amount {
        let Some(last) = count.checked_sub(1) else { return Amount::default() };
        if self.held.records == 0 {
            self.note_stamp(&records[0]);
        }
        self.advance(records[last].offset + 1);
        let mut taken = None;
        let taken = if count < records.len() {
            taken.insert(records.drain(..count).collect())
        } else {
            records
        };
        self.ledger.drop_finished(taken);
        let added = Amount::of(&*taken);
        self.lanes.append(taken);
        self.held += added;
        self.peak = self.peak.max(self.held.records);
        added
    }

    pub fn advance(&mut self, position: Offset) {
        self.position = self.position.max(position);
    }

    fn frontier(&self) -> Offset {
        self.lanes.first_fresh().unwrap_or(self.position)
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        self.ledger.checkpoint(self.frontier())
    }

    pub fn handled_to(&self) -> Offset {
        self.ledger.lowest_open().unwrap_or(self.frontier())
    }

    #[inline]
    pub fn note_stamp(&mut self, record: &Record) {
        self.stamps.note(record, || self.ledger.lowest_open().unwrap_or(record.offset));
    }

    pub fn set_end(&mut self, end: Offset, wall: Millis) {
        if self.end.replace(end).is_some_and(|before| before <= self.position) {
            self.fell_behind = Some(wall);
        }
    }

    pub fn backlog(&self) -> u64 {
        let unread = self.end.and_then(|end| u64::try_from(end - self.position).ok());
        unread.unwrap_or(0) + self.held.records as u64
    }

    /// About the stamp of its oldest unfinished record.
    pub fn oldest_stamp(&self) -> Option<Millis> {
        let noted = self.stamps.near(self.handled_to());
        match self.ledger.lowest_open() {
            _ if self.held.records == 0 => noted.max(self.fell_behind),
            None => self.lanes.first_fresh_stamp(),
            Some(_) => noted,
        }
    }

    pub fn id_at(&self, offset: Offset) -> String {
        format!("{}/{}/{offset}", self.target.stream.topic, self.target.stream.partition)
    }

    /// Empties it, and returns the offset from which it must be offered again.
    pub fn rewind(&mut self, now: Instant) -> Offset {
        let (reached, start) = (self.position, self.ledger.rewind(self.frontier()));
        self.rewound = self.rewound.filter(|(below, _)| start < *below).or(Some((reached, now)));
        self.position = start;
        self.lanes.clear();
        self.early.clear();
        self.setbacks.clear();
        self.fell_behind = None;
        (self.held, self.peak, self.listed) = (Amount::default(), 0, false);
        self.position
    }

    pub fn has_skips(&mut self) -> bool {
        while self.skips.first().is_some_and(|offset| *offset < self.handled_to()) {
            self.skips.pop_first();
        }
        !self.skips.is_empty()
    }

    pub fn may_start_fresh(&self) -> bool {
        self.lanes.has_fresh() && !self.ledger.is_crowded()
    }

    pub fn is_runnable(&self, full_batch: Amount) -> bool {
        let fresh = Amount { records: self.lanes.fresh_len(), bytes: self.held.bytes };
        let lingers =
            self.lingers_until.is_some() && self.phase == Phase::Open && !fresh.reaches(full_batch);
        self.phase != Phase::Draining
            && (self.lanes.has_ready(&self.ledger) || (!lingers && self.may_start_fresh()))
    }

    /// A probe prefers fresh records, so that one lane cannot keep an outage going.
    pub fn fill(&mut self, call: &mut Filling<'_>, is_probe: bool) {
        if is_probe && self.may_start_fresh() {
            self.lanes.take_fresh(call, &mut self.ledger);
        }
        if call.records.is_empty() {
            self.lanes.take_ready(call, &self.ledger);
            if !self.ledger.is_crowded() {
                self.lanes.take_fresh(call, &mut self.ledger);
            }
        }
    }

    /// Once a burst is mostly over, it keeps room for only `spare` records more than it holds.
    pub fn finish(&mut self, records: &[Record], spare: usize) -> Amount {
        self.lanes.finish(records);
        self.ledger.finish(records);
        if !self.setbacks.is_empty() {
            records.iter().for_each(|record| drop(self.setbacks.remove(&record.offset)));
        }
        let freed = Amount::of(records);
        self.held -= freed;
        if self.peak > spare && self.peak / 16 >= self.held.records {
            self.peak = self.held.records;
            self.lanes.shrink(self.peak + spare);
        }
        freed
    }

    pub fn is_settled(&self) -> bool {
        self.in_flight == 0 && (self.phase == Phase::Draining || self.held.records == 0)
    }
}
