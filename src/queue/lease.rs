//! Work in the hands of the library's caller.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::job::Taker;
use super::{Ending, Queue, Work, now};
use crate::model::{Failure, Outcome, Shaped};
use crate::record::Record;

/// Records that may run now, from [`AppManager::poll`](crate::AppManager::poll): one, or as many
/// as the job's `batch` allows.
///
/// Their keys wait until the lease ends. Dropping it, or keeping it past the job's `timeout`,
/// fails the attempt.
#[must_use = "dropping a lease fails its attempt"]
pub struct Lease {
    queue: Arc<Queue>,
    /// `None` once it has ended.
    work: Option<Work>,
    /// `None` until it is the caller's.
    shaped: Option<Shaped>,
}

impl Lease {
    fn work(&self) -> &Work {
        self.work.as_ref().expect("only `end` takes the work, and it is the last call")
    }

    /// The job's id.
    pub fn job(&self) -> &str {
        self.work().target.job.journal.job()
    }

    /// At least one record. Those with the same key are in offset order.
    pub fn records(&self) -> &[Record] {
        self.shaped.as_ref().map_or(&[], |shaped| shaped.records(&self.work().records))
    }

    /// Reports one outcome for all the records. Returns `false` if the lease had timed out.
    pub fn finish(mut self, outcome: Outcome) -> bool {
        self.end(outcome)
    }

    fn end(&mut self, outcome: Outcome) -> bool {
        let count = self.records().len();
        // If a poll is cancelled while a schema is fetched, the records go back.
        let ending = self
            .shaped
            .as_ref()
            .map_or(Ending::stopped(0, None), |it| Ending::all(count, outcome).of_originals(it));
        self.end_with(ending)
    }

    fn end_with(&mut self, ending: Ending) -> bool {
        self.work.take().is_some_and(|work| self.queue.settle_lease(work, ending, true))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.work.is_some() {
            self.end(Err(Failure::retry("the lease was dropped")));
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Lease")
            .field("job", &self.job())
            .field("records", &self.records())
            .finish()
    }
}

impl Queue {
    pub async fn poll(self: &Arc<Self>, timeout: Duration) -> Option<Lease> {
        let next = async {
            loop {
                let change = self.for_callers.notified();
                if self.is_closed.load(Ordering::SeqCst) {
                    return None;
                }
                let Some(work) = self.change(|state, now| state.take(Taker::Caller, now)) else {
                    change.await;
                    continue;
                };
                let mut lease = Lease { queue: self.clone(), work: Some(work), shaped: None };
                let work = lease.work.as_mut().expect("it was just put there");
                match work.shape().await {
                    Ok(shaped) if shaped.records(&work.records).is_empty() => {
                        lease.end_with(Ending::all(shaped.len, Ok(())))
                    }
                    Ok(shaped) => {
                        lease.shaped = Some(shaped);
                        return Some(lease);
                    }
                    Err(ending) => lease.end_with(ending),
                };
                tokio::task::consume_budget().await;
            }
        };
        tokio::time::timeout(timeout, next).await.ok().flatten()
    }

    /// The timer has removed the leases that it ends; the caller must still find its own.
    pub(super) fn settle_lease(&self, mut work: Work, ending: Ending, by_caller: bool) -> bool {
        let settled = self.change(|state, now| {
            let job = state.jobs.get_mut(&work.target.job.key)?;
            (!by_caller || job.end_lease(work.id)).then(|| job.settle(&mut work, &ending, now))
        });
        let Some(incidents) = settled else { return false };
        for incident in incidents {
            work.target.job.journal.report(incident, now());
        }
        true
    }
}
