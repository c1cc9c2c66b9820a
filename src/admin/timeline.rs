//! The coming openings of windows, and ticks.

use serde::Serialize;

use super::Failed;
use super::overview::shown;
use crate::app::{Config, Job};
use crate::calendar::Millis;
use crate::trigger::Trigger;

pub(super) const TRIGGERS_SHOWN: usize = 200;
const LONGEST_SECONDS: u32 = 31 * 86_400;
/// Over all rows, since each takes a calendar's work.
const MOST_MARKS: usize = 2000;
const MOST_MARKS_IN_ROW: usize = 120;

#[derive(Serialize)]
struct Row<T> {
    name: String,
    times: Vec<T>,
    /// Whether more follow within the timeline.
    is_cut: bool,
}

#[derive(Serialize)]
pub(super) struct Timeline {
    from: String,
    to: String,
    windows: Vec<Row<[String; 2]>>,
    ticks: Vec<Row<String>>,
}

fn row<T>(name: &str, mut times: impl Iterator<Item = T>, most: usize) -> Row<T> {
    let first = times.by_ref().take(most).collect();
    Row { name: name.to_owned(), times: first, is_cut: times.next().is_some() }
}

pub(super) fn of(config: &Config, now: Millis, seconds: u32) -> Result<Timeline, Failed> {
    if !(1..=LONGEST_SECONDS).contains(&seconds) {
        return Err(Failed::Usage(format!("`seconds` must be from 1 to {LONGEST_SECONDS}")));
    }
    let end = now + 1000 * Millis::from(seconds);
    let jobs = Vec::from_iter(config.jobs.iter().filter(|job| !job.policy.windows.0.is_empty()));
    let triggers = config.triggers.iter().take(TRIGGERS_SHOWN);
    let most = (MOST_MARKS / (jobs.len() + triggers.len()).max(1)).clamp(1, MOST_MARKS_IN_ROW);
    let openings = |job: &Job| {
        let within = job.policy.windows.openings(now).take_while(|it| it.start < end);
        row(job.id(), within.map(|it| [it.start, it.end.min(end)].map(shown)).fuse(), most)
    };
    let ticks = |trigger: &Trigger| {
        let within = trigger.ticks_after(now).take_while(|tick| *tick < end);
        row(&trigger.name, within.map(shown).fuse(), most)
    };
    let (windows, ticks) =
        (jobs.into_iter().map(openings).collect(), triggers.map(ticks).collect());
    Ok(Timeline { from: shown(now), to: shown(end), windows, ticks })
}
