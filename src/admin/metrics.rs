//! This copy's metrics, in Prometheus's text format. Labels hold only fixed words and the names of
//! the file's jobs, so they are bounded and need no escaping.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};

use super::Admin;
use crate::app::Posted;
use crate::queue::{Durations, JobStatus};

type Reading = fn(&JobStatus) -> Option<f64>;

#[rustfmt::skip]
const OF_JOBS: [(&str, &str, Reading); 11] = [
    ("job_handled_records_total", "Records handled or filtered out.", |job| Some(job.done as f64)),
    ("job_filtered_records_total", "Records that the filter has left out.", |job| Some(job.filtered as f64)),
    ("job_dead_letters_total", "Records written to dead letters.", |job| Some(job.dead as f64)),
    ("job_failed_calls_total", "Calls that failed.", |job| Some(job.failed_calls as f64)),
    ("job_backlog_records", "Unfinished records in this copy's partitions.", |job| Some(job.backlog? as f64)),
    ("job_lag_seconds", "The age of the oldest unfinished record.", |job| Some(job.lag?.as_secs_f64())),
    ("job_queued_records", "Records in the queue.", |job| Some(job.queued_records as f64)),
    ("job_queued_bytes", "Bytes in the queue.", |job| Some(job.queued_bytes as f64)),
    ("job_running_calls", "Calls under way.", |job| Some(job.running as f64)),
    ("job_partitions", "Partitions or shards that this copy holds.", |job| Some(job.streams as f64)),
    ("job_needs_operator", "Whether it has a problem that will not pass by itself.", |job| Some(job.needs_operator.into())),
];

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, help: &str) {
        let kind = match name.rsplit_once('_') {
            Some((_, "total")) => "counter",
            Some((rest, _)) if rest.ends_with("duration") => "histogram",
            _ => "gauge",
        };
        _ = writeln!(self.text, "# HELP kollector_{name} {help}\n# TYPE kollector_{name} {kind}");
        self.family = name;
    }

    /// `rest` is what follows the family's name: a suffix, labels, or both.
    fn sample(&mut self, rest: impl Display, value: impl Display) {
        _ = writeln!(self.text, "kollector_{}{rest} {value}", self.family);
    }

    fn durations(&mut self, job: &str, Durations { counts, sum }: &Durations) {
        let bounds = Durations::BOUNDS_MILLIS.map(|millis| (millis as f64 / 1000.0).to_string());
        let mut calls = 0;
        for (bound, count) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(counts) {
            calls += count;
            self.sample(format_args!("_bucket{{job_name=\"{job}\",le=\"{bound}\"}}"), calls);
        }
        self.sample(format_args!("_sum{{job_name=\"{job}\"}}"), sum.as_secs_f64());
        self.sample(format_args!("_count{{job_name=\"{job}\"}}"), calls);
    }

    fn jobs(&mut self, jobs: &[&JobStatus]) {
        for (name, help, read) in OF_JOBS {
            self.family(name, help);
            for (job, value) in jobs.iter().filter_map(|job| Some((&job.id, read(job)?))) {
                self.sample(format_args!("{{job_name=\"{job}\"}}"), value);
            }
        }
        self.family("job_held", "Present while this cause holds the job back.");
        for job in jobs {
            for cause in BTreeSet::from_iter(job.reasons.iter().map(|reason| reason.cause)) {
                let cause = serde_json::json!(cause);
                self.sample(format_args!("{{job_name=\"{}\",cause={cause}}}", job.id), 1);
            }
        }
        self.family("job_call_duration_seconds", "How long calls have taken.");
        jobs.iter().for_each(|job| self.durations(&job.id, &job.durations));
    }
}

impl Admin {
    pub(super) fn metrics(&self) -> String {
        let (status, (workers, queue), mut page) = (self.status(), self.gauges(), Page::default());
        page.family("build_info", "The release.");
        page.sample(concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1);
        for (name, help, value) in [
            ("start_time_seconds", "When this copy started.", self.started as usize / 1000),
            ("workers", "The size of the pool.", workers.size),
            ("busy_workers", "Workers in a call.", workers.busy),
            ("min_workers", "The pool's least size.", workers.min),
            ("max_workers", "The pool's greatest size.", workers.max),
            ("queue_records", "Records in the queue.", queue.records),
            ("queue_bytes", "Bytes in the queue.", queue.bytes),
            ("queue_max_records", "The queue's bound in records.", queue.max_records),
            ("queue_max_bytes", "The queue's bound in bytes.", queue.max_bytes),
            ("intake_stopped", "Whether the gate is shut.", status.is_intake_stopped.into()),
            (
                "reload_refused",
                "Whether the last reload was refused.",
                self.app.reload_error().is_some().into(),
            ),
            (
                "trigger_problems",
                "Problems that keep triggers from firing.",
                status.trigger_problems.len(),
            ),
        ] {
            page.family(name, help);
            page.sample("", value);
        }
        let config = self.app.config();
        let names = BTreeSet::from_iter(config.jobs.iter().map(|job| job.id()));
        let (live, others): (Vec<_>, Vec<_>) =
            status.jobs.iter().partition(|job| names.contains(job.id.as_str()));
        page.jobs(&live);
        let mut backlogs = BTreeMap::new();
        for Posted { id, errand, .. } in self.app.fleet().look(Posted::pending) {
            if let Some(backlog) =
                others.iter().find(|job| job.id == id).and_then(|job| job.backlog)
            {
                *backlogs.entry((errand.job, errand.kind.name())).or_insert(0) += backlog;
            }
        }
        page.family("errand_backlog_records", "What replays and redrives have yet to read.");
        for ((job, kind), backlog) in backlogs {
            page.sample(format_args!("{{job_name=\"{job}\",kind=\"{kind}\"}}"), backlog);
        }
        page.text
    }
}
