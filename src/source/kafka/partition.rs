//! An assigned partition, from its opening to its last commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::Sieve;
use super::open::Opening;
use crate::kafka::Message;
use crate::ledger::Checkpoint;
use crate::queue::{Claim, Refusal};
use crate::record::{ChunkBuilder, Offset, Origin, Record};

pub(super) struct Partition {
    pub state: State,
    /// Openings and claims that have failed since it last made progress.
    pub failures: u32,
}

pub(super) enum State {
    Closed {
        until: Instant,
    },
    /// The number tells this opening from one under an earlier assignment.
    Opening(u64),
    Open(Box<Reader>),
}

impl Partition {
    pub fn reader(&mut self) -> Option<&mut Reader> {
        if let State::Open(reader) = &mut self.state { Some(reader) } else { None }
    }
}

/// Whatever arrives is discarded unless the partition is `Fetching`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    /// The client must be moved to `next`.
    Seeking,
    Fetching,
    /// Until the queue has room for it, and not before this time.
    Paused(Instant),
    /// Until other lagging partitions have had their turns. It keeps its pending records.
    Resting,
    Draining,
    /// It leaves once its checkpoint is committed.
    Drained,
}

pub(super) struct Reader {
    origin: Arc<Origin>,
    pub claim: Claim,
    pub topic_id: u128,
    pub flow: Flow,
    /// Fetched, and not yet taken by the queue.
    pub pending: VecDeque<Record>,
    /// The offset after `pending`.
    pub next: Offset,
    /// Where the claim started.
    pub start: Offset,
    /// The partition's end, when last seen.
    pub end: Offset,
    /// Nothing is read from here on.
    pub stop: Offset,
    sieve: Option<Sieve>,
    pub committed: Option<Checkpoint>,
    /// Where a job that ends must flush, until it has.
    pub goal: Option<Offset>,
    pub has_fetch_problem: bool,
    /// Since when it has been fetched in this round, and how many bytes.
    pub turn: Option<(Instant, usize)>,
}

impl Reader {
    pub fn new(origin: Origin, opening: Opening, goal: Option<Offset>) -> Self {
        let Opening { claim, topic_id, start, end, stop, sieve } = opening;
        Self {
            origin: Arc::new(origin),
            claim,
            topic_id,
            flow: Flow::Seeking,
            pending: VecDeque::new(),
            next: start,
            start,
            end,
            stop,
            sieve,
            committed: None,
            goal,
            has_fetch_problem: false,
            turn: None,
        }
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.flow, Flow::Draining | Flow::Drained)
    }

    /// Copies records out of the client's buffers. A pause can make it deliver some twice.
    pub fn receive(&mut self, run: &[Message], chunk_bytes: usize, now: Instant) {
        let run = &run[run.partition_point(|message| message.offset() < self.next)..];
        let Some(last) = run.last() else { return };
        self.next = (last.offset() + 1).min(self.stop).max(self.next);
        let (run, before) =
            (&run[..run.partition_point(|it| it.offset() < self.stop)], self.pending.len());
        self.turn.get_or_insert((now, 0)).1 += run.iter().map(Message::len).sum::<usize>();
        ChunkBuilder::pack(
            &self.origin,
            chunk_bytes,
            run,
            Message::len,
            Message::read,
            &mut self.pending,
        );
        if let Some(sieve) = &self.sieve {
            let fetched = self.pending.split_off(before);
            self.pending.extend(fetched.iter().filter_map(|record| sieve(record)));
        }
    }

    /// Once the queue has taken all that was pending, the emptied list goes to `spare`.
    pub fn offer(&mut self, spare: &mut VecDeque<Record>) -> Result<(), Refusal> {
        self.claim.offer(&mut self.pending)?;
        *spare = std::mem::take(&mut self.pending);
        Ok(())
    }

    /// The offset below which the queue has been offered everything.
    pub fn offered_to(&self) -> Offset {
        self.pending.front().map_or(self.next, |it| it.offset)
    }

    /// Stops taking records, and forgets those that the queue has not taken.
    pub fn halt(&mut self, flow: Flow) {
        (self.next, self.flow) = (self.offered_to(), flow);
        self.pending = VecDeque::new();
    }

    /// The last commit, if it covers all that has been fetched.
    fn whole_commit(&self) -> Option<&Checkpoint> {
        self.committed.as_ref().filter(|it| it.offset == self.next && it.finished.is_empty())
    }

    pub fn is_settled(&self) -> bool {
        self.flow == Flow::Fetching && self.whole_commit().is_some()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        // An idle partition does not need the queue's lock.
        if let Some(committed) = self.whole_commit() {
            return committed.clone();
        }
        self.claim.advance(self.offered_to());
        self.claim.checkpoint()
    }

    pub fn has_reached_goal(&self) -> bool {
        self.goal.is_some_and(|goal| {
            self.offered_to() >= goal && {
                self.claim.advance(self.offered_to());
                self.claim.handled_to() >= goal
            }
        })
    }
}
