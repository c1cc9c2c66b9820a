//! `kollector check`: what each job needs, and whether it can have it.

use std::fmt;
use std::io::{Write, stdout};
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use serde::Serialize;

use super::Failed;
use crate::app::{Config, Job, Wiring};
use crate::kafka::{Cluster, blocking};

#[derive(Serialize)]
struct Findings {
    job: String,
    topics: Vec<String>,
    group: Option<String>,
    dead_letter_topic: Option<String>,
    acls: Vec<String>,
    backlog: Option<u64>,
    problems: Vec<String>,
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "job {}: {}",
            self.job,
            if self.problems.is_empty() { "ok" } else { "FAILED" }
        )?;
        let mut row = |label, text: &dyn fmt::Display| writeln!(out, "  {label:<13}{text}");
        row("topics", &self.topics.join(", "))?;
        self.group.iter().try_for_each(|group| row("group", group))?;
        self.dead_letter_topic.iter().try_for_each(|topic| row("dead letters", topic))?;
        self.acls.iter().try_for_each(|acl| row("needs", acl))?;
        self.backlog
            .iter()
            .try_for_each(|records| row("backlog", &format_args!("{records} records")))?;
        self.problems.iter().try_for_each(|problem| row("problem", problem))
    }
}

pub(super) async fn check(config: Config, offline: bool, json: bool) -> Result<(), Failed> {
    let cluster = Cluster::new(&config.app, config.kafka.clone());
    let jobs =
        join_all(config.jobs.iter().map(|job| examine(job, &config, &cluster, offline))).await;
    let failed = jobs.iter().filter(|job| !job.problems.is_empty()).count();
    if json {
        writeln!(stdout(), "{}", serde_json::json!({ "ok": failed == 0, "jobs": jobs }))?;
    } else {
        writeln!(stdout(), "The file is valid.")?;
        jobs.iter().try_for_each(|job| write!(stdout(), "\n{job}"))?;
    }
    if failed == 0 {
        Ok(())
    } else {
        Err(Failed::Running(format!("{failed} of {} jobs cannot run", jobs.len())))
    }
}

async fn examine(job: &Job, config: &Config, cluster: &Arc<Cluster>, offline: bool) -> Findings {
    let Wiring { feed, dead_letters, destination } = Wiring::of(job, config, cluster);
    let mut findings = Findings {
        job: job.id().to_owned(),
        topics: job.source.as_ref().map(|source| source.topics.clone()).unwrap_or_default(),
        group: feed.as_ref().map(|feed| feed.group().to_owned()),
        dead_letter_topic: dead_letters.as_ref().map(|topic| topic.name().to_owned()),
        acls: Vec::new(),
        backlog: None,
        problems: Vec::new(),
    };
    if !offline {
        let (source, dead_letters, handler) = tokio::join!(
            OptionFuture::from(feed.map(|feed| feed.check())),
            OptionFuture::from(dead_letters.map(|topic| blocking(move || topic.prepare(true)))),
            OptionFuture::from(destination.as_ref().map(|destination| destination.check())),
        );
        let source = source.map(|found| {
            found.map(|(topics, backlog)| {
                (findings.topics, findings.backlog) = (topics, Some(backlog))
            })
        });
        let problems =
            [source, dead_letters, handler].into_iter().flatten().filter_map(Result::err);
        findings.problems = problems.map(|problem| problem.to_string()).collect();
        findings.problems.dedup();
    }
    let reads = findings.topics.iter().map(|topic| format!("Read on topic {topic}"));
    let joins = findings.group.iter().map(|group| format!("Read on group {group}"));
    let writes = findings
        .dead_letter_topic
        .iter()
        .map(|topic| format!("Write, and Create if it is missing, on topic {topic}"));
    let output = job.written_topic().map(|topic| format!("Write on topic {topic}"));
    findings.acls = reads.chain(joins).chain(output).chain(writes).collect();
    findings
}
