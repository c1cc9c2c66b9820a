//! The calls that are booked with one child.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::sync::oneshot;

use crate::handler::service::Answer;
use crate::model::Failure;
use crate::policy::Suspects;

/// Short lines that are ready together are written together, up to about this size.
const WRITE_BYTES: usize = 64 * 1024;

/// It is dropped unused if the call is never sent.
type Sender = oneshot::Sender<Result<Answer, Failure>>;

pub(super) struct Line {
    pub id: String,
    pub bytes: Vec<u8>,
    /// Whether it holds several records, so that a failure splits it and spends no attempt.
    pub is_divisible: bool,
}

struct Booked {
    number: u64,
    id: String,
    is_divisible: bool,
    /// It was one of several when a child ended, so it gets the next to itself.
    is_solo: bool,
    sender: Sender,
}

pub(super) struct Calls {
    in_flight: usize,
    suspects: Arc<Suspects>,
    /// Each with the place of its line in the child's input, the oldest first.
    sent: VecDeque<(Booked, u64)>,
    unsent: VecDeque<(Booked, Vec<u8>)>,
    booked: u64,
    input_len: u64,
    /// Once set, no more lines are sent.
    pub is_closed: bool,
    writer: Option<Waker>,
}

impl Calls {
    pub fn new(in_flight: usize, suspects: Arc<Suspects>) -> Self {
        Self {
            in_flight,
            suspects,
            sent: VecDeque::new(),
            unsent: VecDeque::new(),
            booked: 0,
            input_len: 0,
            is_closed: false,
            writer: None,
        }
    }

    pub fn len(&self) -> usize {
        self.sent.len() + self.unsent.len()
    }

    /// Returns the call's number.
    pub fn book(&mut self, Line { id, bytes, is_divisible }: Line, sender: Sender) -> u64 {
        self.booked += 1;
        if !self.is_closed {
            let is_solo = self.suspects.include_any([&id].into_iter());
            let place = self.unsent.partition_point(|(call, _)| call.is_solo || !is_solo);
            self.unsent.insert(
                place,
                (Booked { number: self.booked, id, is_divisible, is_solo, sender }, bytes),
            );
        }
        self.writer.take_if(|_| self.sent.len() < self.in_flight).into_iter().for_each(Waker::wake);
        self.booked
    }

    /// It does nothing once the call has been sent.
    pub fn withdraw(&mut self, number: u64) {
        self.unsent.retain(|(call, _)| call.number != number);
    }

    /// Whether later calls are held back so that this one can have the child to itself.
    pub fn is_awaited(&self, number: u64) -> bool {
        self.unsent.front().is_some_and(|(call, _)| call.is_solo && call.number == number)
    }

    pub fn is_unanswered(&self, number: u64) -> bool {
        self.sent.iter().any(|(call, _)| call.number == number)
    }

    /// The next bytes for the child, or `None` once it is closed. An answer makes room without a
    /// wake-up, so whoever passes one on must ask again.
    pub fn poll_lines(&mut self, context: &Context<'_>) -> Poll<Option<Vec<u8>>> {
        let mut lines = Vec::new();
        while self.sent.len() < self.in_flight && lines.len() < WRITE_BYTES {
            let may_join = |(next, _): &mut (Booked, _)| {
                self.sent.front().is_none_or(|(first, _)| !first.is_solo && !next.is_solo)
            };
            let Some((call, mut line)) = self.unsent.pop_front_if(may_join) else { break };
            self.sent.push_back((call, self.input_len));
            self.input_len += line.len() as u64;
            if lines.is_empty() { lines = line } else { lines.append(&mut line) }
        }
        if lines.is_empty() && !self.is_closed {
            self.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Some(lines).filter(|lines| !lines.is_empty()))
    }

    /// Whom an answer is for.
    pub fn answered(&mut self, id: &str) -> Option<Sender> {
        let index = self.sent.iter().position(|(call, _)| call.id == id)?;
        let (call, _) = self.sent.remove(index)?;
        if call.is_solo {
            self.suspects.clear(id);
        }
        Some(call.sender)
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.unsent.clear();
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    /// For a child that has ended after reading that many bytes. A record is blamed only if it is
    /// the one that the child had read and not answered.
    pub fn fail(&mut self, why: &Failure, consumed: u64) {
        self.close();
        let read = self.sent.iter().filter(|(_, start)| *start < consumed).count();
        for (call, start) in self.sent.drain(..) {
            let is_blamed = start < consumed && (read == 1 || call.is_divisible);
            if start < consumed && read > 1 {
                self.suspects.add(call.id);
            }
            _ = call.sender.send(Err(if is_blamed {
                why.clone()
            } else {
                Failure::unavailable(why)
            }));
        }
    }
}
