//! The calls that are booked with one child.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use tokio::sync::oneshot;

use crate::handler::service::Answer;
use crate::model::Failure;

/// Short lines that are ready together are written together, up to about this size.
const WRITE_BYTES: usize = 64 * 1024;

/// It is dropped unused if the call is never sent.
type Sender = oneshot::Sender<Result<Answer, Failure>>;

struct Booked {
    number: u64,
    id: String,
    sender: Sender,
}

pub(super) struct Calls {
    in_flight: usize,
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
    pub fn new(in_flight: usize) -> Self {
        Self {
            in_flight,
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
    pub fn book(&mut self, id: String, line: Vec<u8>, sender: Sender) -> u64 {
        self.booked += 1;
        if !self.is_closed {
            self.unsent.push_back((Booked { number: self.booked, id, sender }, line));
        }
        self.writer.take_if(|_| self.sent.len() < self.in_flight).into_iter().for_each(Waker::wake);
        self.booked
    }

    /// It does nothing once the call has been sent.
    pub fn withdraw(&mut self, number: u64) {
        self.unsent.retain(|(call, _)| call.number != number);
    }

    pub fn is_unanswered(&self, number: u64) -> bool {
        self.sent.iter().any(|(call, _)| call.number == number)
    }

    /// The next bytes for the child, or `None` once it is closed. An answer makes room without a
    /// wake-up, so whoever passes one on must ask again.
    pub fn poll_lines(&mut self, context: &Context<'_>) -> Poll<Option<Vec<u8>>> {
        let mut lines = Vec::new();
        while self.sent.len() < self.in_flight && lines.len() < WRITE_BYTES {
            let Some((call, mut line)) = self.unsent.pop_front() else { break };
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
        Some(self.sent.remove(index)?.0.sender)
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.unsent.clear();
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    /// For a child that has ended after reading that many bytes. A record that it never read did
    /// not bring it down.
    pub fn fail(&mut self, why: &Failure, consumed: u64) {
        self.close();
        for (call, start) in self.sent.drain(..) {
            _ = call.sender.send(Err(if consumed > start {
                why.clone()
            } else {
                Failure::unavailable(why)
            }));
        }
    }
}
