//! One job's streams, and which of them runs next. Nothing here reads a clock or does I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use super::budget::{Amount, Share};
use super::lanes::{CallId, Filling};
use super::meter::Meter;
use super::sizing::Sizing;
use super::stream::{Phase, StreamQueue};
use super::work::{JobInfo, Key, Target, Work};
use super::{JobStatus, Signal};
use crate::calendar::Millis;
use crate::ledger::Checkpoint;
use crate::model::{Calls, Failure, Limits, Skip};
use crate::policy::{
    Admission, Allowance, DeadLetterTokens, KeyRates, Order, Policy, Suspicion, Timetable, Verdict,
};
use crate::record::{Offset, Record};

mod endings;
mod status;
mod timing;

pub(super) type Listener = Box<dyn Fn(Signal) + Send + Sync>;

/// Who is asking for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Taker {
    Worker,
    Caller,
}

/// A source waiting for room.
struct Want {
    /// It is told once this much is free, so that it wakes for batches, not records.
    enough: Amount,
    freed: Amount,
}

pub(super) struct JobQueue {
    pub info: Arc<JobInfo>,
    pub held: Amount,
    /// Calls and dead letters under way.
    pub running: usize,
    /// Those of them that no longer take up their handler.
    delivering: usize,
    pub listener: Listener,
    /// Whether its source has said where all its streams end.
    pub knows_backlog: bool,
    /// The grant to ask for, until whoever asks has taken it.
    pub wanted_rate: Option<u64>,
    timetable: Timetable,
    skips: Vec<Skip>,
    allowance: Option<Allowance>,
    key_rates: Option<KeyRates>,
    policy: Policy,
    limits: Limits,
    served_by: Taker,
    sizing: Sizing,
    admission: Admission,
    suspicion: Suspicion,
    tokens: DeadLetterTokens,
    random: fastrand::Rng,
    streams: HashMap<Key, StreamQueue>,
    runnable: VecDeque<Key>,
    /// Heads of lanes, waiting out a backoff.
    delayed: BTreeMap<(Instant, Key, Offset), Record>,
    /// Heads of lanes, waiting for their `delay` or their key's rate.
    waiting: BTreeMap<(Instant, Key, Offset), Record>,
    dying: VecDeque<(Key, Record, Failure)>,
    /// When batches stop lingering, in order. An entry is stale if its stream disagrees.
    lingering: VecDeque<(Instant, Key)>,
    /// The caller's leases, oldest first, kept so that they can time out.
    leases: BTreeMap<CallId, Work>,
    /// When an outage next allows a probe, until that time has been announced.
    probe_at: Option<Instant>,
    want: Option<Want>,
    pin_allowance: usize,
    spare_records: usize,
    last_call: CallId,
    pub counts: JobStatus,
    meter: Meter,
    /// When a call last ended, or the first after a rest began.
    last_stir: Instant,
    /// Since when records have been held back from dead letters, with none succeeding.
    holding_since: Option<Instant>,
}

impl JobQueue {
    /// With no `limits`, the job has no handler, and the library's caller polls it.
    pub fn new(
        info: Arc<JobInfo>,
        policy: Policy,
        limits: Option<Limits>,
        (now, wall): (Instant, Millis),
        seed: u64,
    ) -> Self {
        let served_by = if limits.is_some() { Taker::Worker } else { Taker::Caller };
        let mut limits =
            limits.unwrap_or(Limits::new(Calls::Batch { max_records: 1, max_bytes: usize::MAX }));
        let max_workers = policy.max_workers.unwrap_or(usize::MAX);
        limits.max_calls = limits.max_calls.min(max_workers);
        limits.standby_calls = limits.standby_calls.min(max_workers - limits.max_calls);
        limits.distinct_keys &= policy.order == Order::Key && !limits.sequential;
        Self {
            info,
            held: Amount::default(),
            running: 0,
            delivering: 0,
            listener: Box::new(drop),
            knows_backlog: false,
            wanted_rate: None,
            skips: Vec::new(),
            timetable: Timetable::new(&policy, now, wall),
            allowance: policy.rate.map(|rate| Allowance::new(rate, now)),
            key_rates: policy.key_rate.map(KeyRates::new),
            sizing: Sizing::new(limits.calls, policy.batch),
            admission: Admission::new(&policy.retry, limits.may_queue),
            suspicion: Suspicion::new(policy.retry.backoff),
            tokens: DeadLetterTokens::new(policy.dead_letter_limit.unwrap_or(0), now),
            random: fastrand::Rng::with_seed(seed),
            policy,
            limits,
            served_by,
            streams: HashMap::default(),
            runnable: VecDeque::new(),
            delayed: BTreeMap::new(),
            waiting: BTreeMap::new(),
            dying: VecDeque::new(),
            lingering: VecDeque::new(),
            leases: BTreeMap::new(),
            probe_at: None,
            want: None,
            pin_allowance: 0,
            spare_records: 0,
            last_call: 0,
            counts: JobStatus::default(),
            meter: Meter::default(),
            last_stir: now,
            holding_since: None,
        }
    }

    pub fn add_stream(&mut self, target: Arc<Target>, checkpoint: Checkpoint) {
        let order = if self.limits.sequential { Order::Partition } else { self.policy.order };
        let claim = target.claim;
        self.streams.insert(claim, StreamQueue::new(target, order, checkpoint));
        self.skip(claim);
    }

    /// Returns the stream so that it can be dropped outside the lock.
    pub fn remove_stream(&mut self, claim: Key) -> Option<StreamQueue> {
        let stream = self.streams.remove(&claim)?;
        stream.settled.notify_waiters();
        self.forget(claim, stream.held);
        Some(stream)
    }

    fn forget(&mut self, claim: Key, held: Amount) {
        self.runnable.retain(|listed| *listed != claim);
        self.waiting.retain(|(_, waiting, _), _| *waiting != claim);
        self.delayed.retain(|(_, delayed, _), _| *delayed != claim);
        self.dying.retain(|(dying, ..)| *dying != claim);
        self.free(held, true);
    }

    pub fn stream(&mut self, claim: Key) -> Option<&mut StreamQueue> {
        self.streams.get_mut(&claim)
    }

    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Moves in as many records as fit, or all of them if there is no `share` to keep to. If the
    /// rest are better fetched again later, it returns when.
    pub fn offer(
        &mut self,
        claim: Key,
        records: &mut VecDeque<Record>,
        share: Option<&Share>,
        now: Instant,
    ) -> Option<Instant> {
        let stream = self.streams.get_mut(&claim)?;
        let count = share.map_or(records.len(), |share| share.admit(stream.held, records.iter()));
        let can_wait = records.iter().take(if stream.target.can_fetch_again { count } else { 0 });
        let early = self.timetable.first_too_early(can_wait, &mut stream.early, now);
        let count = early.map_or(count, |(index, _)| index);
        self.timetable.note_arrival(records.iter_mut().take(count), stream.rewound, now);
        if let Some(share) = share {
            (self.pin_allowance, self.spare_records) =
                (share.pin_allowance(), share.spare_records());
        }
        let was_empty = stream.lanes.fresh_len() == 0;
        self.held += stream.add(records, count);
        stream.refused = Amount::of(records.front());
        if !records.is_empty() {
            // The batch cannot grow, so there is nothing to wait for.
            stream.lingers_until = None;
        } else if was_empty {
            self.linger(claim, now);
        }
        self.review(claim);
        early.map(|(_, until)| until)
    }

    fn linger(&mut self, claim: Key, now: Instant) {
        if self.sizing.linger.is_zero() {
            return;
        }
        let Some(stream) = self.streams.get_mut(&claim) else { return };
        stream.lingers_until = (stream.lanes.fresh_len() > 0).then(|| now + self.sizing.linger);
        self.lingering.extend(stream.lingers_until.map(|until| (until, claim)));
    }

    pub fn want_room(&mut self, share: Amount) {
        self.want.get_or_insert(Want { enough: share.divided(64), freed: Amount::default() });
    }

    fn free(&mut self, amount: Amount, emptied_stream: bool) {
        self.held -= amount;
        let Some(want) = &mut self.want else { return };
        want.freed += amount;
        if emptied_stream || want.freed.reaches(want.enough) {
            self.want = None;
            (self.listener)(Signal::Room);
        }
    }

    pub fn has_starving_stream(&self, share: &Share) -> bool {
        self.streams
            .values()
            .any(|s| s.phase == Phase::Open && share.is_starving(s.held, s.refused))
    }

    /// Acts on whatever has changed in a stream.
    pub fn review(&mut self, claim: Key) {
        let Some(stream) = self.streams.get_mut(&claim) else { return };
        if !stream.listed && stream.is_runnable(self.sizing.size) {
            stream.listed = true;
            self.runnable.push_back(claim);
        }
        let is_low = stream.tells_at.take_if(|most| stream.held.records <= *most).is_some();
        if is_low || (stream.phase != Phase::Open && stream.is_settled()) {
            stream.settled.notify_waiters();
        }
    }

    pub fn has_work(&self, taker: Taker, now: Instant) -> bool {
        (taker == Taker::Worker && !self.dying.is_empty()) || self.may_call(taker, now)
    }

    fn may_call(&self, taker: Taker, now: Instant) -> bool {
        taker == self.served_by
            && self.may_call_unpaced(now)
            && self.allowance.as_ref().is_none_or(|allowance| allowance.left(now) > 0)
    }

    fn may_call_unpaced(&self, now: Instant) -> bool {
        let standby = if self.sizing.is_quick { self.limits.standby_calls } else { 0 };
        !self.runnable.is_empty()
            && self.timetable.is_open(now)
            && self.calls() < self.limits.max_calls + standby
            && self.admission.admits(self.calls(), now)
    }

    fn calls(&self) -> usize {
        self.running - self.delivering
    }

    pub fn start_delivering(&mut self, work: &mut Work) {
        self.delivering += usize::from(!std::mem::replace(&mut work.is_delivering, true));
    }

    /// After `None`, `has_work` is false.
    pub fn take(&mut self, taker: Taker, now: Instant) -> Option<Work> {
        self.last_call += 1;
        let mut records = Vec::with_capacity(self.sizing.size.records.min(1024));
        let (claim, dying_of) = match self.start_call(taker, &mut records, now) {
            Some(claim) => (claim, None),
            None => {
                let (claim, record, failure) =
                    self.dying.pop_front_if(|_| taker == Taker::Worker)?;
                records.push(record);
                (claim, Some(failure))
            }
        };
        if self.running == 0 {
            self.last_stir = now;
        }
        self.running += 1;
        let target = self.streams[&claim].target.clone();
        let work = Work {
            id: self.last_call,
            target,
            records,
            started: now,
            dying_of,
            is_delivering: false,
            has_filtered: false,
        };
        if taker == Taker::Caller {
            self.leases.insert(work.id, work.clone());
        }
        Some(work)
    }

    /// Dead letters go first.
    fn start_call(&mut self, taker: Taker, records: &mut Vec<Record>, now: Instant) -> Option<Key> {
        let is_probe = self.admission.verdict(now) != Verdict::Open;
        let Amount { records: max_records, bytes: max_bytes } = self.call_size(now);
        // One bad record in each batch must not keep a suspicion alive.
        let max_records =
            if self.suspicion.blames_destination(self.running, now) { 1 } else { max_records };
        if is_probe {
            let has_fresh = |claim: &Key| self.streams[claim].may_start_fresh();
            self.runnable.rotate_left(self.runnable.iter().position(has_fresh).unwrap_or(0));
        }
        while (taker == Taker::Caller || self.dying.is_empty()) && self.may_call(taker, now) {
            let claim = self.runnable.pop_front()?;
            let stream = self.streams.get_mut(&claim).expect("listed streams exist");
            stream.listed = false;
            if !stream.is_runnable(self.sizing.size) {
                continue;
            }
            stream.fill(
                &mut Filling {
                    id: self.last_call,
                    max_records,
                    max_bytes,
                    bytes: 0,
                    distinct_keys: self.limits.distinct_keys,
                    stamps: self.timetable.plain_stamps(now),
                    pin_allowance: self.pin_allowance,
                    records,
                },
                is_probe,
            );
            let Some(first) = records.first() else { continue };
            stream.note_stamp(first);
            self.screen(claim, records, now);
            if records.is_empty() {
                self.review(claim);
                continue;
            }
            self.allowance.iter_mut().for_each(|allowance| allowance.spend(records));
            self.live(claim).in_flight += 1;
            self.probe_at = self.admission.call_started(self.calls() + 1, now, &mut self.random);
            self.linger(claim, now);
            self.review(claim);
            return Some(claim);
        }
        None
    }

    /// Whether the caller's lease is still its own to end.
    pub fn end_lease(&mut self, id: CallId) -> bool {
        self.leases.remove(&id).is_some()
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let [delayed, waiting] =
            [&self.delayed, &self.waiting].map(|it| it.keys().next().map(|(due, ..)| *due));
        let lingering = self.lingering.front().map(|(until, _)| *until);
        let lease = self.leases.first_key_value().map(|(_, work)| work.deadline());
        [delayed, waiting, lingering, lease, self.probe_at, self.timetable.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Does what is due, and appends the leases that have timed out to `expired`.
    pub fn tick(&mut self, now: Instant, wall: Millis, expired: &mut Vec<Work>) {
        self.set_clock(now, wall);
        self.probe_at.take_if(|at| *at <= now);
        let due = ..=(now, Key::MAX, Offset::MAX);
        let heads =
            [&mut self.delayed, &mut self.waiting].map(|it| it.extract_if(due, |_, _| true));
        for ((_, claim, _), record) in Vec::from_iter(heads.into_iter().flatten()) {
            self.live(claim).lanes.make_ready([record]);
            self.review(claim);
        }
        while let Some((until, claim)) = self.lingering.pop_front_if(|(until, _)| *until <= now) {
            self.stream(claim).map(|stream| stream.lingers_until.take_if(|own| *own == until));
            self.review(claim);
        }
        while let Some(lease) = self.leases.first_entry().filter(|l| l.get().deadline() <= now) {
            expired.push(lease.remove());
        }
    }
}
