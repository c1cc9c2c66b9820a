//! A task that runs many workers' calls, so that one turn of the queue's lock serves a batch of
//! them. With a task for each call, threads spend their time waiting for that lock.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::coop::has_budget_remaining;

use super::call::perform;
use super::slots::Slots;
use crate::queue::{Queue, now};

/// The most calls resumed, and the most started, in one turn.
const TURN: usize = 48;

pub(crate) async fn run_crew(queue: Arc<Queue>) {
    let mut slots = Slots::new();
    let (mut ended, mut taken) = (Vec::new(), Vec::new());
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    // Calls that never wait are taken one at a time, so that other crews get theirs.
    let mut have_waited = 0;
    loop {
        let wanted = (1 + have_waited).min(TURN);
        queue.exchange(&mut ended, wanted, &mut taken);
        // This may drop the user's sink.
        _ = catch_unwind(AssertUnwindSafe(|| ended.clear()));

        let is_idle = taken.is_empty();
        have_waited = 0;
        for work in taken.drain(..) {
            let deadline = work.deadline();
            match slots.start(perform(&queue, work), deadline) {
                Poll::Ready(end) => ended.push(end),
                Poll::Pending => have_waited += 1,
            }
        }

        if is_idle {
            slots.shrink_if_unused();
        }
        let mut polls = 0;
        let mut more_work = pin!(queue.work_may_be_ready());
        poll_fn(|context| {
            polls += 1;
            while let Some(alarm) = slots.alarm() {
                if timer.deadline() != alarm.into() {
                    timer.as_mut().reset(alarm.into());
                }
                if timer.as_mut().poll(context).is_pending() {
                    break;
                }
                slots.wake_overdue(now());
            }
            if slots.poll_woken(context).is_ready() || !is_idle {
                Poll::Ready(())
            } else {
                more_work.as_mut().poll(context)
            }
        })
        .await;

        // It must not keep the thread, even when there is always more to do.
        if polls == 1 {
            tokio::task::yield_now().await;
        }

        for _ in 0..TURN {
            match slots.resume_next() {
                Some(Poll::Ready(end)) => ended.push(end),
                Some(Poll::Pending) => {}
                None => break,
            }
            if !has_budget_remaining() {
                break;
            }
        }
        have_waited = have_waited.max(ended.len().saturating_sub(1));
    }
}
