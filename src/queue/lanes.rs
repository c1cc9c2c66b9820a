//! The order in which one stream's records may run.
//!
//! A lane exists for each key that has a record *out*. Either all of a lane's out records are in
//! one call, or one alone is: the head, which may also be ready or held by the job for a retry.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::parking::{Line, Parking};
use crate::calendar::Millis;
use crate::ledger::{Ledger, span_of};
use crate::policy::Order;
use crate::record::{Offset, Record};

/// Numbers a job's calls, from 1.
pub(super) type CallId = u64;

const NO_CALL: CallId = 0;

struct Lane {
    out: u32,
    call: CallId,
    parked: Line,
}

impl Lane {
    fn new(call: CallId) -> Self {
        Self { out: 0, call, parked: Line::default() }
    }

    #[inline]
    fn is_closed_to(&self, call: &Filling<'_>) -> bool {
        self.call != call.id || !self.parked.is_empty() || (call.distinct_keys && self.out > 0)
    }
}

/// A call being filled.
pub(super) struct Filling<'a> {
    pub id: CallId,
    pub max_records: usize,
    pub max_bytes: usize,
    pub bytes: usize,
    /// Whether it may hold each key only once.
    pub distinct_keys: bool,
    /// A record stamped otherwise goes alone, so that it is cheap to take out again.
    pub stamps: RangeInclusive<Millis>,
    /// How many bytes of fetches the stream's parked records may keep alive.
    pub pin_allowance: usize,
    pub records: &'a mut Vec<Record>,
}

impl Filling<'_> {
    #[inline]
    fn accepts(&self, record: &Record) -> bool {
        self.records.is_empty()
            || (self.records.len() < self.max_records.min(record.trail.batch_limit.into())
                && self.bytes + record.size() <= self.max_bytes
                && self.stamps.contains(&record.timestamp))
    }

    #[inline]
    fn add(&mut self, record: Record) {
        let is_plain = self.stamps.contains(&record.timestamp);
        self.max_records =
            self.max_records.min(if is_plain { record.trail.batch_limit.into() } else { 1 });
        self.bytes += record.size();
        self.records.push(record);
    }
}

pub(super) struct Lanes {
    order: Order,
    /// Not yet looked at, in offset order.
    fresh: VecDeque<Record>,
    /// Heads that may run now.
    ready: VecDeque<Record>,
    /// Heads that could run, but would split a range of a crowded ledger.
    deferred: BTreeMap<Offset, Record>,
    lanes: HashMap<u64, Lane>,
    parking: Parking,
}

impl Lanes {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            fresh: VecDeque::new(),
            ready: VecDeque::new(),
            deferred: BTreeMap::new(),
            lanes: HashMap::default(),
            parking: Parking::default(),
        }
    }

    #[inline]
    pub fn lane_of(&self, record: &Record) -> Option<u64> {
        match self.order {
            Order::Key => record.has_key().then_some(record.key_hash),
            Order::Partition => Some(0),
            Order::None => None,
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.order);
    }

    pub fn append(&mut self, records: &mut VecDeque<Record>) {
        self.fresh.append(records);
    }

    pub fn first_fresh(&self) -> Option<Offset> {
        self.fresh.front().map(|it| it.offset)
    }

    pub fn first_fresh_stamp(&self) -> Option<Millis> {
        self.fresh.front()?.timestamp()
    }

    pub fn fresh_len(&self) -> usize {
        self.fresh.len()
    }

    pub fn has_ready(&self, ledger: &Ledger) -> bool {
        !self.ready.is_empty() || !(self.deferred.is_empty() || ledger.is_crowded())
    }

    /// Whether [`Self::take_fresh`] has anything to look at.
    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty() && (self.order != Order::Partition || self.lanes.is_empty())
    }

    #[inline]
    fn next_head(&mut self, call: &Filling<'_>, ledger: &Ledger) -> Option<Record> {
        while let Some(mut head) = self.ready.pop_front_if(|head| call.accepts(head)) {
            if !ledger.is_crowded() || ledger.has_range_at(head.offset) {
                return Some(head);
            }
            head.detach();
            self.deferred.insert(head.offset, head);
        }
        let lowest = self.deferred.first_entry()?;
        (!ledger.is_crowded() && call.accepts(lowest.get())).then(|| lowest.remove())
    }

    /// Fills the call with ready heads, each followed by what is parked behind it.
    pub fn take_ready(&mut self, call: &mut Filling<'_>, ledger: &Ledger) {
        while let Some(head) = self.next_head(call, ledger) {
            let lane = self.lane_of(&head);
            call.add(head);
            let Some(lane) = lane.and_then(|lane| self.lanes.get_mut(&lane)) else { continue };
            lane.call = call.id;
            if call.distinct_keys || ledger.is_crowded() {
                continue;
            }
            while let Some(next) = self.parking.pop_if(&mut lane.parked, |next| call.accepts(next))
            {
                call.add(next);
                lane.out += 1;
            }
        }
    }

    /// Fills the call with fresh records, and parks those whose lanes are taken.
    pub fn take_fresh(&mut self, call: &mut Filling<'_>, ledger: &mut Ledger) {
        if self.order == Order::Partition {
            return self.take_slice(call, ledger);
        }
        let mut started = 0..0;
        while let Some(next) = self.fresh.front().filter(|next| call.accepts(next)) {
            let lane =
                self.lane_of(next).map(|lane| self.lanes.entry(lane).or_insert(Lane::new(call.id)));
            let taken = lane.as_ref().is_some_and(|lane| lane.is_closed_to(call));
            let mut record = self.fresh.pop_front().expect("it was just seen");
            let span = ledger.prepare(&mut record, self.fresh.front().map(|it| it.offset));
            self.parking.pass(record.size(), call.pin_allowance);
            ledger.start_after(&mut started, span);
            match lane {
                Some(lane) if taken => {
                    self.parking.push_back(&mut lane.parked, record);
                }
                Some(lane) => {
                    lane.out += 1;
                    call.add(record);
                }
                None => call.add(record),
            }
        }
        ledger.start(started);
    }

    /// With one lane, nothing needs to be looked up or parked for each record.
    fn take_slice(&mut self, call: &mut Filling<'_>, ledger: &mut Ledger) {
        if self.lanes.get(&0).is_some_and(|lane| lane.is_closed_to(call)) {
            return;
        }
        let (before, mut started) = (call.records.len(), 0..0);
        call.records.reserve(self.fresh.len().min(call.max_records));
        while let Some(mut record) = self.fresh.pop_front_if(|next| call.accepts(next)) {
            let span = ledger.prepare(&mut record, self.fresh.front().map(|it| it.offset));
            ledger.start_after(&mut started, span);
            call.add(record);
        }
        ledger.start(started);
        if call.records.len() > before {
            let lane = self.lanes.entry(0).or_insert(Lane::new(call.id));
            lane.out += (call.records.len() - before) as u32;
        }
    }

    /// Lets the lanes of finished records move on.
    pub fn finish(&mut self, mut records: &[Record]) {
        if !self.deferred.is_empty() {
            let now_first = |record| self.deferred.remove(&span_of(record).end);
            self.ready.extend(records.iter().filter_map(now_first));
        }
        if let (Order::Partition, [others @ .., _]) = (self.order, records) {
            self.lanes.get_mut(&0).expect("they are out").out -= others.len() as u32;
            records = &records[others.len()..];
        }
        for record in records {
            let Some(lane) = self.lane_of(record) else { continue };
            let Entry::Occupied(mut entry) = self.lanes.entry(lane) else {
                unreachable!("a record that is out has a lane")
            };
            let lane = entry.get_mut();
            if lane.out > 1 {
                lane.out -= 1;
            } else if let Some(head) = self.parking.pop_if(&mut lane.parked, |_| true) {
                lane.call = NO_CALL;
                self.ready.push_back(head);
            } else {
                entry.remove();
            }
        }
    }

    /// Takes back the unfinished end of a call. Returns the records that now head their lanes,
    /// in order; they stay out, until they are finished or made ready.
    pub fn take_back(&mut self, records: Vec<Record>) -> Vec<Record> {
        let mut heads = Vec::new();
        for mut record in records.into_iter().rev() {
            match self.lane_of(&record).and_then(|lane| self.lanes.get_mut(&lane)) {
                Some(lane) if lane.out > 1 => {
                    lane.out -= 1;
                    // A partition's records leave together, so they pin nothing but each other.
                    if self.order != Order::Partition {
                        record.detach();
                    }
                    self.parking.push_front(&mut lane.parked, record);
                }
                Some(lane) => {
                    lane.call = NO_CALL;
                    heads.push(record);
                }
                None => heads.push(record),
            }
        }
        heads.reverse();
        heads
    }

    pub fn make_ready(&mut self, heads: impl IntoIterator<Item = Record>) {
        self.ready.extend(heads);
    }

    /// Gives back what a burst has made it allocate beyond this many records.
    pub fn shrink(&mut self, records: usize) {
        self.fresh.shrink_to(records);
        self.ready.shrink_to(records);
        self.lanes.shrink_to(records);
        self.parking.shrink(records, self.lanes.values_mut().map(|lane| &mut lane.parked));
    }
}
