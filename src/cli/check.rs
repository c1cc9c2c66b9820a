//! `kollector check`: what each job and trigger needs, and whether it can have it.

use std::fmt;
use std::io::{Write, stdout};
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use serde::Serialize;

use super::Failed;
use crate::app::{Config, Job, Wiring};
use crate::calendar::{Millis, wall};
use crate::fleet::{Fleet, keys};
use crate::kafka::blocking;
use crate::model::Problem;
use crate::trigger::{Trigger, have_fired};

/// How many ticks or openings are shown.
const SHOWN: usize = 5;

#[derive(Serialize)]
struct Opening {
    from: String,
    to: String,
}

#[derive(Default, Serialize)]
struct Findings {
    job: String,
    topics: Vec<String>,
    group: Option<String>,
    dead_letter_topic: Option<String>,
    acls: Vec<String>,
    backlog: Option<u64>,
    paused: bool,
    openings: Vec<Opening>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Ticks {
    trigger: String,
    schedule: String,
    run: Vec<String>,
    paused: bool,
    next: Vec<String>,
    problems: Vec<String>,
}

fn heading(
    out: &mut fmt::Formatter<'_>,
    name: fmt::Arguments<'_>,
    paused: bool,
    problems: &[String],
) -> fmt::Result {
    let (verdict, pause) =
        (if problems.is_empty() { "ok" } else { "FAILED" }, if paused { ", paused" } else { "" });
    writeln!(out, "{name}: {verdict}{pause}")
}

fn rows(
    out: &mut fmt::Formatter<'_>,
    label: &str,
    texts: impl IntoIterator<Item: fmt::Display>,
) -> fmt::Result {
    texts.into_iter().try_for_each(|text| writeln!(out, "  {label:<13}{text}"))
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        heading(out, format_args!("job {}", self.job), self.paused, &self.problems)?;
        rows(out, "topics", Some(self.topics.join(", ")).filter(|it| !it.is_empty()))?;
        rows(out, "group", &self.group)?;
        rows(out, "dead letters", &self.dead_letter_topic)?;
        rows(out, "needs", &self.acls)?;
        rows(out, "backlog", self.backlog.map(|records| format!("{records} records")))?;
        rows(out, "open", self.openings.iter().map(|it| format!("from {} to {}", it.from, it.to)))?;
        rows(out, "problem", &self.problems)
    }
}

impl fmt::Display for Ticks {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        heading(out, format_args!("trigger {}", self.trigger), self.paused, &self.problems)?;
        rows(out, "schedule", [&self.schedule])?;
        rows(out, "runs", [self.run.join(", ")])?;
        rows(
            out,
            "next",
            self.next.iter().map(String::as_str).chain(self.next.is_empty().then_some("never")),
        )?;
        rows(out, "problem", &self.problems)
    }
}

/// What has been found out about the state topic.
struct State {
    fleet: Arc<Fleet>,
    /// `None` if offline.
    usable: Option<Result<(), Problem>>,
    now: Millis,
}

impl State {
    async fn of(config: &Config, offline: bool) -> Self {
        let fleet = config.fleet();
        let topic = fleet.topic.clone();
        let usable = async {
            fleet.open(false).await?;
            blocking(move || topic.prepare(true)).await
        };
        let usable = OptionFuture::from((!offline).then_some(usable)).await;
        Self { fleet, usable, now: wall() }
    }

    fn has(&self, key: &str) -> bool {
        self.fleet.look(|board| board.entry(key).is_some())
    }
}

pub(super) async fn check(config: Config, offline: bool, json: bool) -> Result<(), Failed> {
    let state = State::of(&config, offline).await;
    let jobs = join_all(config.jobs.iter().map(|job| examine(job, &config, &state))).await;
    let is_spent = |trigger: &Trigger| trigger.ticks_after(state.now).next().is_none();
    let (fleet, needs_past) =
        (state.fleet.clone(), !offline && config.triggers.iter().any(is_spent));
    let fired = OptionFuture::from(needs_past.then(|| blocking(move || have_fired(&fleet)))).await;
    let triggers =
        Vec::from_iter(config.triggers.iter().map(|it| foresee(it, fired.as_ref(), &state)));
    let failed_jobs = jobs.iter().filter(|job| !job.problems.is_empty()).count();
    let failed_triggers = triggers.iter().filter(|trigger| !trigger.problems.is_empty()).count();
    if json {
        let ok = failed_jobs + failed_triggers == 0;
        writeln!(
            stdout(),
            "{}",
            serde_json::json!({ "ok": ok, "jobs": jobs, "triggers": triggers })
        )?;
    } else {
        writeln!(stdout(), "The file is valid.")?;
        jobs.iter().try_for_each(|job| write!(stdout(), "\n{job}"))?;
        triggers.iter().try_for_each(|trigger| write!(stdout(), "\n{trigger}"))?;
    }
    match (failed_jobs, failed_triggers) {
        (0, 0) => Ok(()),
        (0, _) => Err(Failed::Running(format!(
            "{failed_triggers} of {} triggers cannot fire",
            triggers.len()
        ))),
        _ => Err(Failed::Running(format!("{failed_jobs} of {} jobs cannot run", jobs.len()))),
    }
}

fn foresee(
    trigger: &Trigger,
    fired: Option<&Result<Vec<String>, Problem>>,
    state: &State,
) -> Ticks {
    let next =
        trigger.ticks_after(state.now).take(SHOWN).map(|tick| trigger.schedule.zone.show(tick));
    let next = Vec::from_iter(next);
    // One that has fired for the last time is no mistake, or the file would stop working by itself.
    let spent = match fired.filter(|_| next.is_empty()) {
        Some(Ok(fired)) if !fired.contains(&trigger.name) => {
            Some("its time has passed, and it has never fired".into())
        }
        Some(Err(problem)) => Some(problem.to_string()),
        _ => None,
    };
    let unusable = state.usable.clone().and_then(Result::err).map(|problem| problem.to_string());
    Ticks {
        trigger: trigger.name.clone(),
        schedule: trigger.schedule.to_string(),
        run: trigger.run.clone(),
        paused: state.has(&keys::trigger_pause(&trigger.name)),
        next,
        problems: unusable.or(spent).into_iter().collect(),
    }
}

async fn examine(job: &Job, config: &Config, state: &State) -> Findings {
    let Wiring { feed, puller, dead_letters, destination, shape } =
        Wiring::of(job, config, &state.fleet);
    let windows = &job.policy.windows;
    let opening = |it: std::ops::Range<Millis>| Opening {
        from: if it.start == state.now { "now".into() } else { windows.show(it.start) },
        to: windows.show(it.end),
    };
    let mut findings = Findings {
        job: job.id().to_owned(),
        topics: job.kafka_source(&config.app).map(|source| source.topics).unwrap_or_default(),
        group: feed.as_ref().map(|feed| feed.group().to_owned()),
        dead_letter_topic: dead_letters.as_ref().map(|topic| topic.name().to_owned()),
        paused: state.has(&keys::job_pause(job.id())),
        openings: windows.openings(state.now).take(SHOWN).map(opening).collect(),
        ..Findings::default()
    };
    let is_triggered = config.triggers.iter().flat_map(Trigger::jobs).any(|id| id == job.id());
    let needs_state = job.needs_state() || is_triggered;
    let runs = feed.as_ref().and_then(|feed| Some(feed.runs.as_ref()?.name.clone()));
    if let Some(usable) = &state.usable {
        let (source, pull, dead_letters, handler) = tokio::join!(
            OptionFuture::from(feed.map(|feed| feed.check())),
            OptionFuture::from(puller.as_ref().map(|puller| puller.check())),
            OptionFuture::from(dead_letters.map(|topic| blocking(move || topic.prepare(true)))),
            OptionFuture::from(destination.as_ref().map(|destination| destination.check())),
        );
        let source = source.map(|found| {
            found.map(|(topics, backlog)| {
                (findings.topics, findings.backlog) = (topics, Some(backlog))
            })
        });
        let schemas = async {
            OptionFuture::from(shape?.as_ref().map(|it| it.check()))
                .await
                .transpose()
                .map(drop)
                .map_err(|it| Problem::passing(it.to_string()))
        };
        let results = [
            source,
            Some(schemas.await),
            needs_state.then(|| usable.clone()),
            pull,
            dead_letters,
            handler,
        ];
        findings.problems =
            results.into_iter().flatten().filter_map(|it| Some(it.err()?.to_string())).collect();
        findings.problems.dedup();
    }
    let state_topic = needs_state.then_some(&state.fleet.topic.name);
    let reads =
        findings.topics.iter().chain(state_topic).map(|topic| format!("Read on topic {topic}"));
    let joins = findings.group.iter().map(|group| format!("Read on group {group}"));
    let own = findings.dead_letter_topic.iter().chain(&runs).chain(state_topic);
    let writes = own.map(|topic| format!("Write, and Create if it is missing, on topic {topic}"));
    let output = job.written_topic().map(|topic| format!("Write on topic {topic}"));
    let transactions =
        state_topic.filter(|_| is_triggered).map(|id| format!("Write on transactional id {id}"));
    findings.acls = reads.chain(joins).chain(output).chain(writes).chain(transactions).collect();
    findings
}
