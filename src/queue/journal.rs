//! What a job tells its operator: standing problems, and failures at a bearable rate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::work::Incident;
use crate::model::Problem;
use crate::policy::Throttle;

const LINES_PER_PERIOD: u32 = 5;
const PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Journal {
    job: String,
    problems: Mutex<BTreeMap<String, Problem>>,
    /// One for each fate, so that a flood of retries hides no dead letter.
    throttles: Mutex<BTreeMap<u8, Throttle>>,
}

impl Journal {
    pub fn new(job: &str) -> Self {
        Self { job: job.to_owned(), problems: Mutex::default(), throttles: Mutex::default() }
    }

    pub fn job(&self) -> &str {
        &self.job
    }

    /// Records what is wrong with `subject`, or that nothing is. Only a change is logged.
    pub fn note(&self, subject: &str, problem: Option<Problem>) {
        let mut problems = self.problems.lock();
        match problem {
            Some(problem) if problems.get(subject) != Some(&problem) => {
                if !problems.values().any(|known| *known == problem) {
                    tracing::warn!(job = self.job, "{problem}");
                }
                problems.insert(subject.to_owned(), problem);
            }
            Some(_) => {}
            None => {
                let Some(solved) = problems.remove(subject) else { return };
                if !problems.values().any(|known| *known == solved) {
                    tracing::info!(job = self.job, "no longer so: {solved}");
                }
            }
        }
    }

    /// For a problem that is no longer this copy's, and may well go on.
    pub fn forget(&self, subject: &str) {
        self.problems.lock().remove(subject);
    }

    pub fn forget_all(&self) {
        self.problems.lock().clear();
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<Problem> = self.problems.lock().values().cloned().collect();
        problems.dedup();
        problems
    }

    pub(super) fn report(&self, Incident { record, failure, fate }: Incident, now: Instant) {
        let new = || Throttle::new(LINES_PER_PERIOD, PERIOD);
        let admitted = self.throttles.lock().entry(fate as u8).or_insert_with(new).admit(now);
        let Some(unlogged) = admitted else { return };
        // As a field, the error is escaped: it may quote a record.
        let error = failure.message();
        tracing::warn!(job = self.job, record, error, unlogged, "{}", fate.describe());
    }
}
