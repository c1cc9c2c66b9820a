//! Noticing that the client has stopped delivering a partition, which it does without a word.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Event, Session};
use crate::kafka::{Edge, Topic, blocking};
use crate::model::Problem;
use crate::record::{Offset, Origin};
use crate::source::kafka::partition::Flow;
use crate::source::kafka::upgrade;

/// Just below the survey's, whose answers start the looks.
const INTERVAL: Duration = Duration::from_secs(9);
/// Looks that fail in a row, while the survey gets its answers, before the client is blamed.
const FAILED_LOOKS: u32 = 6;
/// The suspicion at which a partition counts as stalled.
const STALLED: u32 = 4;
/// How long heartbeats must have been answered again, before a client is replaced for an earlier one.
const CALM: Duration = Duration::from_secs(3);

/// What has happened since the last look.
#[derive(Default)]
pub(super) struct Signs {
    /// The job has held records back itself.
    pub has_held_back: bool,
    /// It has waited for records in vain.
    pub has_gone_hungry: bool,
}

impl Signs {
    /// How much it counts against the client that a lagging partition has not moved meanwhile.
    fn suspicion(&self) -> u32 {
        if self.has_held_back { self.has_gone_hungry.into() } else { STALLED }
    }
}

pub(super) struct Watch {
    pub signs: Signs,
    /// `None` while a look is under way.
    due: Option<Instant>,
    /// At the last look, each with the suspicion that it has gathered.
    unread: BTreeMap<Origin, (Range<Offset>, u32)>,
    failed_looks: u32,
    /// When it lost its partitions, unless it has been given any since.
    pub dispossessed_at: Option<Instant>,
    /// When a heartbeat last timed out, unless that is dealt with.
    pub unanswered_at: Option<Instant>,
}

impl Watch {
    pub fn new(now: Instant) -> Self {
        Self {
            signs: Signs::default(),
            due: Some(now + INTERVAL),
            unread: BTreeMap::new(),
            failed_looks: 0,
            dispossessed_at: None,
            unanswered_at: None,
        }
    }
}

impl Session {
    pub(super) fn mind_rebalances(&mut self, now: Instant) {
        // A drain pauses partitions, and during a rebalance the client fetches none.
        if self.deadline().is_some() {
            self.watch.unread.clear();
        }
        // Under KIP-848, librdkafka can miss the assignment that follows, and yet stay a member.
        // Asking the coordinator is no way out: librdkafka can abort if that request times out.
        let is_overdue = self.watch.dispossessed_at.take_if(|at| now >= *at + INTERVAL).is_some();
        if is_overdue && !self.feed.cluster.uses_classic_groups() {
            self.replace_client("it lost its partitions, and has been given none since", now);
        }
    }

    /// Only joining anew is sure to get the assignment that a lost answer held. That waits until
    /// the drain can commit.
    fn mind_lost_answers(&mut self, topics: &BTreeMap<String, Topic>, now: Instant) {
        let is_calm = self.deadline().is_none() && self.commits.are_prompt(now);
        let is_due = self.watch.unanswered_at.take_if(|at| is_calm && now >= *at + CALM).is_some();
        let all: usize = topics.values().map(|topic| topic.partitions as usize).sum();
        if is_due && self.partitions.len() < all {
            self.replace_client("a heartbeat timed out, and may have given it partitions", now);
        }
    }

    pub(super) fn look(&mut self, topics: &BTreeMap<String, Topic>, now: Instant) {
        self.mind_lost_answers(topics, now);
        let has_no_leader = |it: &Origin| {
            topics.get(&it.topic).is_some_and(|topic| topic.leaderless.contains(&it.partition))
        };
        let leaderless = self.partitions.keys().find(|it| has_no_leader(it));
        self.note("leaders", leaderless.map(|it| Problem::passing(format!("{it} has no leader"))));
        if self.watch.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        let origins = self.readers().map(|(origin, _)| origin.clone());
        let origins: Vec<Origin> = origins.filter(|it| !has_no_leader(it)).collect();
        let consumer = Arc::downgrade(&self.consumer);
        let ends = blocking(move || upgrade(&consumer)?.offsets(&origins, Edge::End));
        self.spawn(async { Event::Looked(ends.await) });
    }

    pub(super) fn looked(&mut self, ends: Result<BTreeMap<Origin, Offset>, Problem>, now: Instant) {
        let Watch { signs, unread, due, failed_looks, .. } = &mut self.watch;
        let (signs, last) = (std::mem::take(signs), std::mem::take(unread));
        *due = Some(now + INTERVAL);
        *failed_looks = if ends.is_ok() { 0 } else { *failed_looks + 1 };
        if *failed_looks == FAILED_LOOKS {
            self.replace_client("Kafka answers other clients, and not this one", now);
        }
        let unseen = |problem| Problem::passing(format!("a partition cannot be read: {problem}"));
        self.note("ends", ends.as_ref().err().map(unseen));
        for (origin, end) in ends.unwrap_or_default() {
            let Some(reader) = self.reader_of(&origin) else { continue };
            // So the others rest for it, if they would else keep the client busy.
            reader.end = reader.end.max(end);
            let next = reader.next;
            if !matches!(reader.flow, Flow::Fetching | Flow::Seeking) {
                continue;
            }
            let before = last.get(&origin).filter(|(it, _)| !it.is_empty() && it.start == next);
            let suspicion = before.map_or(0, |(_, suspicion)| suspicion + signs.suspicion());
            if suspicion >= STALLED && self.is_out_of_patience(&origin, next, suspicion) {
                let why = format!("{origin} has records from offset {next} on, and none arrives");
                return self.replace_client(&why, now);
            }
            self.watch.unread.insert(origin, (next..end, suspicion));
        }
    }

    /// The client may only be slow, as through a large aborted transaction. So each replacement
    /// gets twice as long at the same offset.
    fn is_out_of_patience(&self, origin: &Origin, next: Offset, suspicion: u32) -> bool {
        let stalls = &mut self.feed.memory.lock().stalls;
        let patience = stalls.get(origin).filter(|(at, _)| *at == next).map_or(STALLED, |it| it.1);
        let is_out = suspicion >= patience;
        stalls.extend(is_out.then(|| (origin.clone(), (next, patience.saturating_mul(2)))));
        is_out
    }

    fn replace_client(&mut self, why: &str, now: Instant) {
        tracing::warn!(job = self.intake.journal().job(), "the consumer is replaced: {why}");
        self.restart(now);
        self.wake_at(now);
    }
}
