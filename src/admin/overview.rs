//! The whole fleet at a glance, as `status`, `why` and the console show it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Admin;
use super::advice::{advice, state};
use super::report::{Fill, Report, Share, Workers};
use super::timeline::TRIGGERS_SHOWN;
use crate::app::{ErrandKind, Job, Posted};
use crate::calendar::{Millis, timestamp, wall};
use crate::fleet::keys;
use crate::model::{Cause, FailedRecord, Reason};
use crate::trigger::HeldTick;

/// An errand stays in sight this long after its end.
const AFTERGLOW: Millis = 60_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Overview {
    pub app: String,
    pub time: String,
    pub jobs: Vec<JobView>,
    pub triggers: Vec<TriggerView>,
    pub triggers_left_out: usize,
    /// The one that answers comes first.
    pub copies: Vec<CopyView>,
}

/// Counts are sums over the copies, each since its job started.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobView {
    pub id: String,
    pub state: String,
    pub paused: bool,
    pub upserts: bool,
    pub errand: Option<ErrandView>,
    pub backlog: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub rate: f64,
    /// Unless the backlog is not shrinking.
    pub catch_up_seconds: Option<f64>,
    pub workers: usize,
    pub done: u64,
    pub dead: u64,
    pub failed_calls: u64,
    pub calls: u64,
    pub call_seconds: f64,
    /// The weightiest first.
    pub reasons: Vec<Finding>,
    pub last_dead: Option<Death>,
    /// Those that will give it a run.
    pub held_ticks: Vec<HeldTick>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ErrandView {
    pub of: String,
    pub kind: ErrandKind,
    /// The offsets that it has to read.
    pub total: u64,
    pub has_ended: bool,
}

/// A reason, and what to do about it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finding {
    pub cause: Cause,
    pub text: String,
    pub until: Option<String>,
    pub record: Option<FailedRecord>,
    /// The copy, unless it holds for all.
    pub copy: Option<String>,
    pub advice: String,
    pub command: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Death {
    pub time: String,
    pub record: FailedRecord,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TriggerView {
    pub name: String,
    pub schedule: String,
    pub run: Vec<String>,
    pub paused: bool,
    pub next: Option<String>,
    pub held: Option<HeldTick>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CopyView {
    pub name: String,
    pub address: String,
    pub release: String,
    pub started: String,
    pub workers: Workers,
    pub queue: Fill,
    pub intake_stopped: bool,
    pub problems: Vec<String>,
    /// Partitions and shards, by job.
    pub owns: BTreeMap<String, Vec<String>>,
}

pub(super) fn shown(time: Millis) -> String {
    timestamp(time).to_string()
}

/// A copy, and its part in a job.
type Part<'a> = (&'a Report, &'a Share);

/// One of each kind, but all distinct problems.
fn reasons<'a>(parts: &[Part<'a>]) -> Vec<(Option<&'a Report>, Reason)> {
    let owned: usize = parts.iter().map(|(_, share)| share.partitions).sum();
    let wanted = parts.iter().filter_map(|(_, share)| share.all_partitions).max().unwrap_or(0);
    let mut all = Vec::new();
    for (copy, share) in parts {
        // A copy that stands by holds nothing up.
        let counts = |it: &&Reason| {
            owned == 0 || share.partitions > 0 || (it.cause == Cause::Problem && owned != wanted)
        };
        all.extend(share.reasons.iter().filter(counts).map(|reason| (*copy, reason)));
    }
    // Beside a weightier reason, only the destination's own slowness is worth naming.
    let is_clear = all.is_empty();
    let bottlenecks =
        parts.iter().filter_map(|(copy, share)| Some((*copy, share.bottleneck.as_ref()?)));
    all.extend(bottlenecks.filter(|(_, it)| is_clear || it.cause <= Cause::Pushback));
    fn kind(reason: &Reason) -> (Cause, Option<&str>) {
        (reason.cause, (reason.cause == Cause::Problem).then_some(&reason.text))
    }
    all.sort_by_key(|(_, it)| {
        (kind(it), Reverse(it.record.as_ref().map(|record| record.attempts)))
    });
    let worst = |alike: &[(&'a Report, &Reason)]| {
        ((alike.len() < parts.len()).then_some(alike[0].0), alike[0].1.clone())
    };
    let mut reasons = Vec::from_iter(all.chunk_by(|a, b| kind(a.1) == kind(b.1)).map(worst));
    if owned < wanted
        && reasons.iter().all(|(_, it)| !matches!(it.cause, Cause::Problem | Cause::Starting))
    {
        let text = format!(
            "{} of its {wanted} partitions are with no copy that is known here",
            wanted - owned
        );
        reasons.push((None, Reason::new(Cause::Starting, text)));
    }
    reasons
}

impl JobView {
    fn new(id: &str, job: &Job, paused: bool, posted: Option<&Posted>, all: &[Part<'_>]) -> Self {
        let ending = posted.and_then(|it| it.ended).map(|(_, ending)| ending);
        let parts =
            Vec::from_iter(all.iter().copied().filter(|it| !it.1.has_ended && ending.is_none()));
        let (live, ever) = (|| parts.iter().map(|it| it.1), || all.iter().map(|it| it.1));
        let backlog = live().filter_map(|it| it.backlog).reduce(u64::saturating_add);
        let (rate, gain) = live().fold((0.0, 0.0), |sum, it| (sum.0 + it.rate, sum.1 + it.gain));
        let reasons = reasons(&parts);
        let finding = |(copy, reason): (Option<&Report>, Reason)| {
            let (advice, command) =
                advice(&reason, id, job.id(), copy.map(|it| it.address.as_str()));
            let Reason { cause, text, until, record } = reason;
            let (until, copy) = (until.map(shown), copy.map(|it| it.name.clone()));
            Finding { cause, text, until, record, copy, advice: advice.into(), command }
        };
        let state = match (ending, reasons.first()) {
            (Some(ending), _) if ending.cancelled => "cancelled",
            (Some(_), _) => "finished",
            (None, Some((_, reason))) => state(reason.cause),
            _ if parts.is_empty() && posted.is_none() => "ended",
            _ if backlog.is_none() => "starting",
            _ if backlog == Some(0) && rate == 0.0 => "idle",
            _ => "running",
        };
        let last_dead = ever().filter_map(|it| it.last_dead.clone()).max_by_key(|(time, _)| *time);
        let catch_up = |backlog: u64| {
            if backlog == 0 { Some(0.0) } else { (gain > 0.0).then(|| backlog as f64 / gain) }
        };
        Self {
            id: id.to_owned(),
            state: state.into(),
            paused,
            upserts: job.upserts(),
            errand: posted.map(|Posted { errand, ended, .. }| ErrandView {
                of: errand.job.clone(),
                kind: errand.kind,
                total: errand.len(),
                has_ended: ended.is_some(),
            }),
            backlog,
            lag_seconds: live()
                .try_fold(0.0, |most: f64, it| {
                    Some(most.max(it.lag_seconds.or(it.backlog.is_none().then_some(0.0))?))
                })
                .filter(|_| backlog.is_some()),
            rate,
            catch_up_seconds: backlog.and_then(catch_up),
            workers: live().map(|it| it.running).sum(),
            done: ever().map(|it| it.done).sum(),
            dead: ever().map(|it| it.dead).sum(),
            failed_calls: ever().map(|it| it.failed_calls).sum(),
            calls: ever().map(|it| it.calls).sum(),
            call_seconds: ever().fold(0.0, |sum, it| sum + it.call_seconds),
            reasons: reasons.into_iter().map(finding).collect(),
            last_dead: last_dead.map(|(time, record)| Death { time: shown(time), record }),
            held_ticks: Vec::new(),
        }
    }
}

impl From<Report> for CopyView {
    fn from(report: Report) -> Self {
        let Report {
            name,
            address,
            release,
            started,
            workers,
            queue,
            intake_stopped,
            problems,
            shares,
            ..
        } = report;
        let owning = shares.into_iter().filter(|it| !it.has_ended && !it.owns.is_empty());
        let (started, owns) = (shown(started), owning.map(|it| (it.job, it.owns)).collect());
        Self { name, address, release, started, workers, queue, intake_stopped, problems, owns }
    }
}

impl Admin {
    pub(super) fn overview(&self) -> Overview {
        let (config, fleet, now) = (self.app.config(), self.app.fleet(), wall());
        let reports = Vec::from_iter([self.report()].into_iter().chain(self.other_reports()));
        let mut parts = BTreeMap::<&str, Vec<Part<'_>>>::new();
        for (report, share) in
            reports.iter().flat_map(|it| it.shares.iter().map(move |share| (it, share)))
        {
            parts.entry(&share.job).or_default().push((report, share));
        }
        let is_set = |key: String| fleet.look(|board| board.entry(&key).is_some());
        let errands = fleet.look(|board| Posted::since(board, board.time - AFTERGLOW));
        let mut jobs = Vec::new();
        for job in &config.jobs {
            let paused = is_set(keys::job_pause(job.id()));
            let own = errands.iter().filter(|it| it.errand.job == job.id()).map(Some);
            for posted in [None].into_iter().chain(own) {
                let id = posted.map_or(job.id(), |it| &it.id);
                jobs.push(JobView::new(
                    id,
                    job,
                    paused,
                    posted,
                    parts.get(id).map_or(&[], Vec::as_slice),
                ));
            }
        }
        let held = reports.iter().flat_map(|it| &it.held_ticks);
        let held = BTreeMap::from_iter(held.map(|it| (&it.trigger, it.clone())));
        for (trigger, tick) in config.triggers.iter().flat_map(|it| Some((it, held.get(&it.name)?)))
        {
            let awaiting = jobs.iter_mut().filter(|job| trigger.run.contains(&job.id));
            awaiting.for_each(|job| job.held_ticks.push(tick.clone()));
        }
        let triggers = config.triggers.iter().take(TRIGGERS_SHOWN).map(|trigger| TriggerView {
            name: trigger.name.clone(),
            schedule: trigger.schedule.to_string(),
            run: trigger.run.clone(),
            paused: is_set(keys::trigger_pause(&trigger.name)),
            next: trigger.ticks_after(now).next().map(shown),
            held: held.get(&trigger.name).cloned(),
        });
        Overview {
            app: config.app.clone(),
            time: shown(now),
            jobs,
            triggers: triggers.collect(),
            triggers_left_out: config.triggers.len().saturating_sub(TRIGGERS_SHOWN),
            copies: reports.into_iter().map(Into::into).collect(),
        }
    }
}
