//! Asking for replays and redrives.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Done, Failed, find_job};
use crate::app::{AppManager, Config, Errand, ErrandKind, Filter, Job, Posted, Wiring};
use crate::calendar::{Millis, Zone, millis, wall};
use crate::config::parse_duration;
use crate::fleet::{Fleet, keys};
use crate::kafka::blocking;
use crate::model::is_valid_name;
use crate::source::Span;

/// Of one job. Each has a consumer on each copy.
const MOST_REDRIVES: usize = 8;
const LONGEST_WORDS: usize = 1024;

/// Which records are meant, as an operator says it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Selection {
    pub from: Option<String>,
    pub to: Option<String>,
    pub error: Option<String>,
    pub yes: bool,
}

fn read_time(name: &str, text: &str, now: Millis) -> Result<Millis, Failed> {
    let ago = parse_duration(text.trim_end_matches("ago").trim()).map(|it| now - millis(it));
    ago.or_else(|| Zone::default().read(text).ok()).ok_or_else(|| {
        Failed::Usage(format!(
            "`{name}` must be a time like 2027-01-02T10:00, in UTC unless it has an offset, or an age like 2h"
        ))
    })
}

impl Selection {
    pub fn filter(&self) -> Result<Filter, Failed> {
        let now = wall();
        let time = |name, text: &Option<String>| {
            text.as_ref().map(|it| read_time(name, it.trim(), now)).transpose()
        };
        let (from, to) = (time("from", &self.from)?, time("to", &self.to)?);
        let error = self.error.as_ref().map(|words| words.to_lowercase());
        let refuse = |why: &str| Err(Failed::Usage(why.into()));
        match &error {
            _ if from > Some(now) => {
                refuse("`from` is in the future; a time is in UTC unless it has an offset")
            }
            _ if to.is_some() && from >= to => refuse("`from` must come before `to`"),
            // As from a script's unset variable, which must not mean all.
            Some(words) if words.is_empty() || words.len() > LONGEST_WORDS => {
                refuse("`error` must have from 1 to 1024 bytes")
            }
            _ => Ok(Filter { from, to, error }),
        }
    }
}

/// All that a job's dead-letter topic holds.
pub(super) async fn dead_spans(
    config: &Config,
    fleet: &Arc<Fleet>,
    job: &Job,
) -> Result<Vec<Span>, Failed> {
    let topic = job.dead_letter_topic_in(&config.app).unwrap_or_default();
    let (cluster, group) = (fleet.topic.cluster.clone(), job.group_in(&config.app));
    Ok(blocking(move || Span::of_topic(&cluster, &group, &topic)).await?)
}

fn find_consenting<'a>(
    config: &'a Config,
    name: &str,
    wanted: &Selection,
) -> Result<&'a Job, Failed> {
    let job = find_job(config, name)?;
    if !config.is_live() {
        return Err(Failed::Running("this copy runs until drained, and takes no more work".into()));
    } else if job.upserts() && !wanted.yes {
        return Err(Failed::Usage(format!(
            "`{name}` has an `upsert_key`, so old values can overwrite newer ones; add --yes to go on"
        )));
    }
    Ok(job)
}

fn pending(fleet: &Fleet, job: &str, kind: ErrandKind) -> Vec<Posted> {
    fleet
        .look(|board| Posted::of(board, job, kind))
        .into_iter()
        .filter(|it| it.ended.is_none())
        .collect()
}

fn under_way(Posted { id, errand, .. }: &Posted, is_new: bool) -> Done {
    let state = if is_new { "has begun" } else { "is under way already" };
    let extent = match errand.kind {
        ErrandKind::Replay => "records, as far as the job has committed",
        ErrandKind::Redrive => "dead letters, of which it takes those that match",
    };
    let text =
        format!("The {} `{id}` {state}. It reads {} {extent}.", errand.kind.name(), errand.len());
    Done { text, json: json!({ "errand": id, "new": is_new }) }
}

fn nothing(text: String) -> Done {
    Done { text, json: json!({ "errand": null, "new": false }) }
}

async fn post(
    config: &Config,
    fleet: &Arc<Fleet>,
    job: &Job,
    mut errand: Errand,
) -> Result<Done, Failed> {
    let suffix = format!(".{}-{:08x}", errand.kind.name(), fastrand::u32(..));
    let id = format!("{}{suffix}", errand.job);
    errand.group += &suffix;
    if !is_valid_name(&id) {
        return Err(Failed::Usage("the job's name is too long for this".into()));
    }
    let posted = Posted { id, errand, ended: None };
    // What is posted is tried for ever, so a denied group is better found now.
    let trial = fleet.look(|board| posted.job(job, &config.app, board));
    if let Some(feed) = Wiring::of(&trial, config, fleet).feed {
        feed.check().await?;
    }
    fleet.put(&format!("{}{}", keys::ERRANDS, posted.id), &posted.errand).await?;
    Ok(under_way(&posted, true))
}

pub(super) async fn redrive(
    app: &AppManager,
    name: &str,
    wanted: &Selection,
) -> Result<Done, Failed> {
    let (config, fleet, kind) = (app.config(), app.fleet(), ErrandKind::Redrive);
    let (job, filter) = (find_consenting(&config, name, wanted)?, wanted.filter()?);
    let mut spans = dead_spans(&config, fleet, job).await?;
    fleet.open(true).await?;
    Errand::pass_claimed(&mut spans, &filter, &fleet.look(|board| Posted::of(board, name, kind)));
    let (errand, pending) = (
        Errand { job: name.into(), kind, group: job.group_in(&config.app), filter, spans },
        pending(fleet, name, kind),
    );
    match pending.last() {
        Some(last) if errand.len() == 0 => Ok(under_way(last, false)),
        None if errand.len() == 0 => {
            Ok(nothing(format!("`{name}` has no such dead letter left to redrive.")))
        }
        _ if pending.len() >= MOST_REDRIVES => Err(Failed::Running(format!(
            "`{name}` has {MOST_REDRIVES} redrives under way; wait for one"
        ))),
        _ => post(&config, fleet, job, errand).await,
    }
}

pub(super) async fn replay(
    app: &AppManager,
    name: &str,
    wanted: &Selection,
) -> Result<Done, Failed> {
    let (config, fleet, kind) = (app.config(), app.fleet(), ErrandKind::Replay);
    let (job, filter) = (find_consenting(&config, name, wanted)?, wanted.filter()?);
    let Filter { from: Some(from), to, error: None } = filter else {
        return Err(Failed::Usage("a replay needs `from`, and takes no `error`".into()));
    };
    let Some(feed) = Wiring::of(job, &config, fleet).feed else {
        return Err(Failed::Usage(format!(
            "`{name}` pulls its records; `seek --to earliest` starts it over"
        )));
    };
    let spans = blocking(move || feed.finished_between(from, to)).await?;
    fleet.open(true).await?;
    let errand = Errand { job: name.into(), kind, group: job.group_in(&config.app), filter, spans };
    match pending(fleet, name, kind).first() {
        Some(same) if same.errand.filter == errand.filter => Ok(under_way(same, false)),
        Some(Posted { id, .. }) => Err(Failed::Running(format!(
            "`{id}` is under way; wait for it, or run `kollector replay {name} --cancel`"
        ))),
        None if errand.len() == 0 => Ok(nothing(format!(
            "`{name}` has finished no record of that time that Kafka still holds."
        ))),
        None => post(&config, fleet, job, errand).await,
    }
}

pub(super) async fn cancel_replay(app: &AppManager, name: &str) -> Result<Done, Failed> {
    app.fleet().open(false).await?;
    let replays = pending(app.fleet(), name, ErrandKind::Replay);
    // The job may have left the file since.
    if replays.is_empty() {
        find_job(&app.config(), name)?;
    }
    for posted in &replays {
        app.end_errand(posted, true).await?;
    }
    let state = if replays.is_empty() { "has no replay under way" } else { "stops its replay" };
    let cancelled = Vec::from_iter(replays.iter().map(|it| &it.id));
    Ok(Done { text: format!("`{name}` {state}."), json: json!({ "cancelled": cancelled }) })
}
