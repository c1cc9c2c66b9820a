//! Futures in reusable slots, of which only the woken ones are polled.
//!
//! Unlike `FuturesUnordered` it allocates nothing for a future, keeps all deadlines with one
//! timer, and lets its owner stop between two polls when tokio's budget is spent.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use parking_lot::Mutex;

/// This many slots stay allocated when none is in use.
const SPARE_SLOTS: usize = 128;

#[derive(Default)]
struct Woken {
    slots: Vec<usize>,
    /// Set while the owner sleeps.
    owner: Option<Waker>,
}

struct SlotWaker {
    index: usize,
    woken: Arc<Mutex<Woken>>,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut woken = self.woken.lock();
        woken.slots.push(self.index);
        let owner = woken.owner.take();
        drop(woken);
        owner.into_iter().for_each(Waker::wake);
    }
}

struct Slot<F> {
    future: Pin<Box<Option<F>>>,
    waker: Waker,
    /// `None` while it is free, and once it has been woken for being overdue.
    deadline: Option<Instant>,
    /// The last round in which it was polled. A future may be woken many times for one poll.
    round: u64,
}

pub(super) struct Slots<F> {
    slots: Vec<Slot<F>>,
    free: Vec<usize>,
    woken: Arc<Mutex<Woken>>,
    /// What was woken before the present round began, and has not been polled since.
    due: VecDeque<usize>,
    round: u64,
    /// No deadline is before this.
    alarm: Option<Instant>,
}

impl<F: Future> Slots<F> {
    pub fn new() -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
            woken: Arc::default(),
            due: VecDeque::new(),
            round: 0,
            alarm: None,
        }
    }

    /// Polls a new future, and keeps it if it waits. It is polled at `deadline` at the latest.
    pub fn start(&mut self, future: F, deadline: Instant) -> Poll<F::Output> {
        let index = self.free.pop().unwrap_or_else(|| {
            let waker =
                Arc::new(SlotWaker { index: self.slots.len(), woken: self.woken.clone() }).into();
            self.slots.push(Slot { future: Box::pin(None), waker, deadline: None, round: 0 });
            self.slots.len() - 1
        });
        self.slots[index].future.set(Some(future));
        self.slots[index].deadline = Some(deadline);
        let polled = self.poll(index);
        if polled.is_pending() {
            self.alarm = Some(self.alarm.map_or(deadline, |alarm| alarm.min(deadline)));
        }
        polled
    }

    fn poll(&mut self, index: usize) -> Poll<F::Output> {
        let slot = &mut self.slots[index];
        let Some(future) = slot.future.as_mut().as_pin_mut() else { return Poll::Pending };
        let output = std::task::ready!(future.poll(&mut Context::from_waker(&slot.waker)));
        slot.future.set(None);
        slot.deadline = None;
        self.free.push(index);
        Poll::Ready(output)
    }

    /// Whether any future has been woken. If none has, `owner` is woken with the next.
    pub fn poll_woken(&mut self, owner: &Context<'_>) -> Poll<()> {
        if self.due.is_empty() {
            let mut woken = self.woken.lock();
            self.due.extend(woken.slots.drain(..));
            self.round += 1;
            woken.owner = self.due.is_empty().then(|| owner.waker().clone());
        }
        if self.due.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Polls one of the futures that [`Self::poll_woken`] found, unless none is left.
    pub fn resume_next(&mut self) -> Option<Poll<F::Output>> {
        let (index, round) = (self.due.pop_front()?, self.round);
        let is_new = self
            .slots
            .get_mut(index)
            .is_some_and(|slot| std::mem::replace(&mut slot.round, round) != round);
        Some(if is_new { self.poll(index) } else { Poll::Pending })
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }

    pub fn wake_overdue(&mut self, now: Instant) {
        for slot in &mut self.slots {
            if slot.deadline.take_if(|deadline| *deadline <= now).is_some() {
                slot.waker.wake_by_ref();
            }
        }
        self.alarm = self.slots.iter().filter_map(|slot| slot.deadline).min();
    }

    pub fn shrink_if_unused(&mut self) {
        if self.free.len() == self.slots.len() && self.slots.len() > SPARE_SLOTS {
            *self = Self::new();
        }
    }
}
