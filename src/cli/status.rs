//! `kollector status` and `kollector why`.

use hyper::Method;
use indicatif::HumanCount;
use serde_json::json;

use super::client::{Client, path_of};
use super::text::{counted, duration, moment, one_line, shortened, table};
use super::{Done, Failed};
use crate::admin::overview::{CopyView, Death, Finding, JobView, Overview};
use crate::model::{Cause, FailedRecord};
use crate::trigger::HeldTick;

fn or_dash<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or("-".into(), show)
}

fn rate(rate: f64) -> String {
    if rate > 0.0 && rate < 9.95 {
        format!("{rate:.1}/s")
    } else {
        format!("{}/s", HumanCount(rate.round() as u64))
    }
}

pub(super) fn jobs_table(jobs: &[JobView]) -> String {
    let row = |job: &JobView| {
        [
            job.id.clone(),
            job.state.clone(),
            or_dash(job.backlog, |it| HumanCount(it).to_string()),
            or_dash(job.lag_seconds, duration),
            rate(job.rate),
            or_dash(job.catch_up_seconds, duration),
            job.workers.to_string(),
            HumanCount(job.done).to_string(),
            HumanCount(job.dead).to_string(),
        ]
    };
    let head = ["JOB", "STATE", "BACKLOG", "LAG", "RATE", "CATCH-UP", "WORKERS", "DONE", "DEAD"];
    table(head, 2..9, jobs.iter().map(row))
}

fn copy_lines(copy: &CopyView) -> String {
    let CopyView { name, address, release, workers: pool, queue, .. } = copy;
    let part = |used: usize, most: usize| 100 * used / most.max(1);
    let fill = part(queue.records, queue.max_records).max(part(queue.bytes, queue.max_bytes));
    let gate = if copy.intake_stopped { ", intake stopped" } else { "" };
    let mut text = format!(
        "\nCopy {name} ({address}, {release}): {} of {} workers busy (pool {}-{}), queue {fill}% full{gate}\n",
        pool.busy, pool.size, pool.min, pool.max
    );
    text.extend(copy.problems.iter().map(|it| format!("  ! {}\n", it.replace('\n', "\n    "))));
    text.extend(copy.owns.iter().map(|(job, owned)| format!("  {job}: {}\n", owned.join(" "))));
    text
}

fn held_line(HeldTick { trigger, tick, waits_for }: &HeldTick) -> String {
    let jobs = waits_for.join("` and `");
    format!(
        "`{trigger}` holds its tick of {}, for `{jobs}` to commit what came before.\n",
        moment(tick)
    )
}

pub(super) async fn status(client: &Client) -> Result<Done, Failed> {
    let overview: Overview = client.ask(Method::GET, "status").await?;
    let mut text = jobs_table(&overview.jobs);
    let held = overview.jobs.iter().filter(|job| job.state != "running");
    let held = String::from_iter(held.filter_map(|job| {
        Some(format!("{}: {}\n", job.id, one_line(&shortened(&job.reasons.first()?.text, 160))))
    }));
    if !held.is_empty() {
        text += &format!("\n{held}`kollector why JOB` says more.\n");
    }
    if !overview.triggers.is_empty() {
        let rows = overview.triggers.iter().map(|it| {
            let next = if it.paused {
                "paused".into()
            } else {
                it.next.as_deref().map_or("never".into(), moment)
            };
            [it.name.clone(), it.schedule.clone(), next]
        });
        text += &format!("\n{}", table(["TRIGGER", "SCHEDULE", "NEXT"], 0..0, rows));
        text.extend(overview.triggers.iter().flat_map(|it| &it.held).map(held_line));
    }
    if overview.triggers_left_out > 0 {
        text += &format!("and {} more\n", overview.triggers_left_out);
    }
    text.extend(overview.copies.iter().map(copy_lines));
    Ok(Done { text, json: json!(overview) })
}

fn row(label: &str, text: impl AsRef<str>) -> String {
    format!("  {label:<11}{}\n", one_line(text.as_ref()))
}

fn record_rows(FailedRecord { id, attempts, error }: &FailedRecord, told: &str) -> String {
    let spent = if *attempts > 0 {
        format!(", after {}", counted((*attempts).into(), "attempt"))
    } else {
        String::new()
    };
    let error = error.iter().filter(|it| !told.contains(*it)).map(|it| row("error", it));
    row("record", format!("{id}{spent}")) + &String::from_iter(error)
}

fn finding_lines(finding: &Finding) -> String {
    let Finding { cause, text: sentence, until, record, copy, advice, command } = finding;
    let is_attempt = (Cause::Outage..=Cause::Retry).contains(cause);
    let mut text = format!("\nBecause {}.\n", one_line(sentence.trim_end_matches('.')));
    text.extend(record.iter().map(|record| record_rows(record, sentence)));
    text.extend(
        until.iter().map(|it| row(if is_attempt { "next try" } else { "until" }, moment(it))),
    );
    text.extend(copy.iter().map(|copy| row("on", copy)));
    text += &row("what helps", advice);
    text.extend(command.iter().map(|command| row("command", command)));
    text
}

pub(super) async fn why(client: &Client, name: &str) -> Result<Done, Failed> {
    let job: JobView = client.ask(Method::GET, &path_of(name, "")).await?;
    let mut text = format!("{}: {}", job.id, job.state);
    if let Some(backlog) = job.backlog {
        let age =
            job.lag_seconds.filter(|_| backlog > 0).map(|it| format!(" and {}", duration(it)));
        text += &format!(
            ", {}{} behind, at {}",
            counted(backlog, "record"),
            age.unwrap_or_default(),
            rate(job.rate)
        );
    }
    text += ".\n";
    text.extend(job.reasons.iter().map(finding_lines));
    text.extend(job.held_ticks.iter().map(|it| format!("\n{}", held_line(it))));
    text += match (job.reasons.is_empty() && job.held_ticks.is_empty(), job.state.as_str()) {
        (true, "idle") => "\nNothing holds it back: it has finished all that there is.\n",
        (true, "running") => "\nNothing holds it back.\n",
        (true, "starting") => "\nIt is connecting to its source.\n",
        (true, "ended") => "\nIt has drained a source that is read `once`, or is being reloaded.\n",
        _ => "",
    };
    if let Some(Death { time, record }) = &job.last_dead {
        let family = job.errand.as_ref().map_or(&job.id, |errand| &errand.of);
        text += &format!(
            "\nIt has written {} since it started, the last at {}.\n",
            counted(job.dead, "dead letter"),
            moment(time)
        );
        text += &record_rows(record, "");
        text += &row("read them", format!("kollector dead list {family}"));
        text += &row(
            "run again",
            format!("kollector dead redrive {family}   # takes only those not yet redriven"),
        );
    }
    Ok(Done { text, json: json!(job) })
}
