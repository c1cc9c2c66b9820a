//! What one copy says of itself. The state topic stores this form.

use serde::{Deserialize, Serialize};

use super::Admin;
use super::timeline::TRIGGERS_SHOWN;
use crate::calendar::Millis;
use crate::model::{FailedRecord, Reason};
use crate::queue::JobStatus;
use crate::record::Origin;
use crate::trigger::HeldTick;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Workers {
    pub size: usize,
    pub busy: usize,
    pub min: usize,
    pub max: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fill {
    pub records: usize,
    pub bytes: usize,
    pub max_records: usize,
    pub max_bytes: usize,
}

/// One copy's part in one job.
#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    pub job: String,
    pub has_ended: bool,
    /// Like `orders/0-3,7`.
    pub owns: Vec<String>,
    pub partitions: usize,
    pub all_partitions: Option<usize>,
    pub backlog: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub rate: f64,
    pub gain: f64,
    pub running: usize,
    pub done: u64,
    pub dead: u64,
    pub failed_calls: u64,
    pub calls: u64,
    pub call_seconds: f64,
    pub reasons: Vec<Reason>,
    pub bottleneck: Option<Reason>,
    pub last_dead: Option<(Millis, FailedRecord)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    /// Its host and its process id.
    pub name: String,
    /// That of its admin port, as its own host sees it.
    pub address: String,
    pub release: String,
    pub started: Millis,
    pub workers: Workers,
    pub queue: Fill,
    pub intake_stopped: bool,
    pub problems: Vec<String>,
    #[serde(default)]
    pub held_ticks: Vec<HeldTick>,
    pub shares: Vec<Share>,
}

fn as_ranges(origins: &[Origin]) -> Vec<String> {
    let mut origins = Vec::from_iter(origins);
    origins.sort();
    let range = |run: &[&Origin]| match run {
        [first, .., last] => format!("{}-{}", first.partition, last.partition),
        _ => run[0].partition.to_string(),
    };
    let topic = |own: &[&Origin]| {
        let runs = own.chunk_by(|a, b| a.partition + 1 == b.partition);
        format!("{}/{}", own[0].topic, Vec::from_iter(runs.map(range)).join(","))
    };
    origins.chunk_by(|a, b| a.topic == b.topic).map(topic).collect()
}

impl Share {
    fn of(status: &JobStatus) -> Self {
        Self {
            job: status.id.clone(),
            has_ended: false,
            owns: as_ranges(&status.origins),
            partitions: status.streams,
            all_partitions: status.all_partitions,
            backlog: status.backlog,
            lag_seconds: status.lag.map(|lag| lag.as_secs_f64()),
            rate: status.rate,
            gain: status.gain,
            running: status.running,
            done: status.done,
            dead: status.dead,
            failed_calls: status.failed_calls,
            calls: status.durations.counts.iter().sum(),
            call_seconds: status.durations.sum.as_secs_f64(),
            reasons: status.reasons.clone(),
            bottleneck: status.bottleneck.clone(),
            last_dead: status.last_dead.clone(),
        }
    }
}

impl Admin {
    pub(super) fn gauges(&self) -> (Workers, Fill) {
        let (config, load) = (self.app.config(), self.app.load());
        let (min, max) = (config.scheduler.min_workers, config.scheduler.max_workers);
        let (records, bytes) = (load.queued.records, load.queued.bytes);
        let (max_records, max_bytes) = (config.queue.max_records, config.queue.max_bytes);
        (
            Workers { size: load.workers, busy: load.busy, min, max },
            Fill { records, bytes, max_records, max_bytes },
        )
    }

    pub(super) fn report(&self) -> Report {
        let (status, (workers, queue)) = (self.status(), self.gauges());
        let running = status.jobs.iter().map(Share::of);
        let tallies =
            status.ended_errands.iter().map(|it| Share { has_ended: true, ..Share::of(it) });
        let reload =
            self.app.reload_error().map(|why| format!("the last reload was refused: {why}"));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Report {
            name: format!("{host}/{}", std::process::id()),
            address: self.address.to_string(),
            release: env!("CARGO_PKG_VERSION").into(),
            started: self.started,
            workers,
            queue,
            intake_stopped: status.is_intake_stopped,
            problems: status.trigger_problems.iter().cloned().chain(reload).collect(),
            held_ticks: status.held_ticks.iter().take(TRIGGERS_SHOWN).cloned().collect(),
            shares: running.chain(tallies).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_are_shown_as_ranges() {
        let origins = [("b", 0), ("a", 7), ("a", 1), ("a", 0), ("a", 2), ("b", 1)];
        let origins = origins.map(|(topic, partition)| Origin { topic: topic.into(), partition });
        assert_eq!(as_ranges(&origins), ["a/0-2,7", "b/0-1"]);
    }
}
