//! Moving records from the client into the queue, and holding partitions back when it is full.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Session;
use super::opening::Stage;
use super::turns::turn_bytes;
use crate::kafka::{Code, Message};
use crate::model::Problem;
use crate::queue::Refusal;
use crate::record::{Origin, Record};
use crate::source::kafka::open::OutOfRange;
use crate::source::kafka::partition::{Flow, Partition};

/// A pause throws the partition's prefetch away, so a refused one first holds up the others:
/// briefly if they could use records, and longer if all are full.
const PATIENCE: Duration = Duration::from_millis(250);
const PATIENCE_WHEN_ALL_FULL: Duration = Duration::from_secs(2);
/// Many jobs that each fetched again that often would leave no time to handle anything.
const JOBS_A_PATIENCE: usize = 8;
/// The fewest records, within that patience, that count as a flow.
const FLOWING: usize = 100;
/// Room is announced in steps, so smaller amounts are found by looking.
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(50);
const AFTER_FETCH_ERROR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Backpressure {
    /// Partitions with pending records. Nothing more is taken from the client meanwhile.
    waiting: Vec<Origin>,
    refused_since: Option<Instant>,
    /// The records that the queue has taken of them since.
    moved: usize,
    /// Pauses in a row. Each halves the patience, or many stuck partitions would add up.
    streak: u32,
    pub any_paused: bool,
    scratch: Origin,
    /// Goes round as the `pending` of whichever partition needs one.
    spare: VecDeque<Record>,
}

impl Backpressure {
    pub fn is_full(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Session {
    /// Returns whether there may be more to do at once.
    pub(super) fn pump(&mut self, now: Instant) -> bool {
        if self.backpressure.is_full() || self.commits.are_overdue {
            self.watch.signs.has_held_back = true;
            return self.backpressure.is_full() && self.offer_waiting(now);
        }
        let consumer = self.consumer.clone();
        let messages = consumer.take();
        // The client tells of a recreated topic before it fetches from it.
        let has_news = consumer.has_callbacks();
        if has_news {
            self.listen(None, now);
        }
        let mut origin = std::mem::take(&mut self.backpressure.scratch);
        for run in messages.runs() {
            run[0].read_origin(&mut origin);
            self.receive(&origin, run, now);
        }
        self.backpressure.scratch = origin;
        if !messages.is_empty() && std::mem::take(&mut self.is_dozing) {
            self.wake_at(now);
        }
        // Listening may have used up the wake-up for later records.
        has_news || !messages.is_empty()
    }

    fn receive(&mut self, origin: &Origin, run: &[Message], now: Instant) {
        let error = run[0].error();
        if let Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) = error {
            // librdkafka cannot seek this partition any more. Opening it finds what is missing.
            let lost = self.reader_of(origin).map(|reader| OutOfRange {
                topic_id: reader.topic_id,
                committed: reader.committed.as_ref().map_or(0, |it| it.offset),
                position: reader.next,
            });
            self.feed.memory.lock().out_of_range.extend(lost.map(|it| (origin.clone(), it)));
            self.restart_after_loss(now);
            return self.wake_at(now);
        }
        // A stalled partition pins a chunk at each end of its queue; all must fit half the share.
        let chunk_bytes = self.share.bytes / (4 * self.partitions.len().max(1));
        let reader = self.partitions.get_mut(origin).and_then(Partition::reader);
        let Some(reader) = reader.filter(|reader| reader.flow == Flow::Fetching) else { return };
        match error {
            None => {
                let (was_waiting, spare) =
                    (!reader.pending.is_empty(), &mut self.backpressure.spare);
                if !was_waiting {
                    reader.pending = std::mem::take(spare);
                }
                reader.receive(run, chunk_bytes, now);
                self.last_delivery = now;
                if reader.turn.is_some_and(|(_, bytes)| bytes >= turn_bytes(self.share.bytes)) {
                    self.chores_at = now;
                }
                if !was_waiting && reader.offer(spare).is_err() {
                    self.backpressure.waiting.push(origin.clone());
                }
            }
            // Transaction markers and aborted records are never delivered; this steps over them.
            Some(Code::PartitionEOF) => reader.next = reader.next.max(run[0].offset()),
            Some(code) => {
                // librdkafka would skip a batch that it cannot read, so it is fetched again.
                reader.halt(Flow::Paused(now + AFTER_FETCH_ERROR));
                reader.has_fetch_problem = true;
                let message = format!("cannot read {origin} at offset {}: {code}", reader.next);
                let is_lasting = matches!(
                    code,
                    Code::BadMessage
                        | Code::BadCompression
                        | Code::NotImplemented
                        | Code::TopicAuthorizationFailed
                );
                let problem =
                    if is_lasting { Problem::lasting(message) } else { Problem::passing(message) };
                self.note_at(Stage::Fetch, origin, Some(problem));
                self.consumer.pause(std::slice::from_ref(origin));
                return self.wake_at(now);
            }
        }
        if std::mem::take(&mut reader.has_fetch_problem) {
            self.note_at(Stage::Fetch, origin, None);
        }
    }

    fn offer_waiting(&mut self, now: Instant) -> bool {
        let (Backpressure { waiting, refused_since, moved, streak, spare, .. }, mut refusal) =
            (&mut self.backpressure, None);
        let mut early = Vec::new();
        waiting.retain(|origin| {
            let reader = self.partitions.get_mut(origin).and_then(Partition::reader);
            let Some(reader) = reader.filter(|it| !it.pending.is_empty()) else { return false };
            let (before, refused) = (reader.pending.len(), reader.offer(spare).err());
            *moved += before - reader.pending.len();
            if let Some(Refusal::Early(until)) = refused {
                reader.halt(Flow::Paused(until));
                early.push(origin.clone());
                return false;
            }
            refusal = refused.or(refusal);
            refused.is_some()
        });
        if !early.is_empty() {
            self.consumer.pause(&early);
            self.chores_at = now;
        }
        // A share can be far smaller than one fetch. What flows through it is not stuck.
        if refused_since.is_none() {
            *moved = 0;
        } else if *moved >= self.share.records.div_ceil(4).max(FLOWING) {
            (*refused_since, *moved, *streak) = (None, 0, 0);
        }
        let patience = match refusal {
            None | Some(Refusal::Early(_)) => {
                (*refused_since, *streak) = (None, 0);
                return true;
            }
            Some(Refusal::Stopped) => return false,
            Some(Refusal::Full { others_starve: true }) => {
                let crowd = (self.jobs / JOBS_A_PATIENCE).max(1) as u32;
                (PATIENCE * crowd).min(PATIENCE_WHEN_ALL_FULL) / (1 << (*streak).min(16))
            }
            Some(Refusal::Full { others_starve: false }) => PATIENCE_WHEN_ALL_FULL,
        };
        let pause_at = *refused_since.get_or_insert(now) + patience;
        if now < pause_at {
            self.wake_at(pause_at.min(now + LOOK_AGAIN));
            return false;
        }
        (*refused_since, *streak) = (None, streak.saturating_add(1));
        let paused = std::mem::take(waiting);
        tracing::debug!(job = self.intake.journal().job(), ?paused, ?patience, "the queue is full");
        for origin in &paused {
            if let Some(reader) = self.reader_of(origin) {
                reader.halt(Flow::Paused(now));
            }
        }
        self.consumer.pause(&paused);
        self.wake_at(now + LOOK_AGAIN);
        true
    }
}
