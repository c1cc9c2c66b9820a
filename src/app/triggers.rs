//! How triggers and jobs fit together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::{AppManager, Config, Error, Job, JobHandle, Wiring};
use crate::fleet::Fleet;
use crate::model::Stop;
use crate::policy::Order;
use crate::queue::JobStatus;
use crate::source::PullSource;
use crate::trigger::{Overlap, Target, Trigger, Triggers};

pub(super) struct Misfit {
    pub trigger: String,
    /// The trigger's setting that is at fault, if one is.
    pub key: Option<&'static str>,
    pub problem: String,
    pub fix: String,
}

fn misfit(
    trigger: &Trigger,
    jobs: &BTreeMap<&str, &Job>,
) -> Result<(), (&'static str, String, &'static str)> {
    let late = trigger.late.iter().flat_map(|late| &late.run).map(|id| ("late", id));
    let lists =
        [("run", &trigger.run), ("on_expire", &trigger.on_expire), ("wait_for", &trigger.wait_for)];
    let named = lists.into_iter().flat_map(|(key, ids)| ids.iter().map(move |id| (key, id)));
    let mut seen = BTreeSet::new();
    for (key, id) in named.chain(late) {
        let refuse = |why: &str, fix| Err((key, format!("names `{id}`, {why}"), fix));
        let Some(job) = jobs.get(id.as_str()) else {
            return refuse("which is no enabled job", "name one of `[jobs]`");
        };
        if !seen.insert((key, id)) {
            return refuse("twice", "remove one");
        } else if key != "wait_for" && job.source.is_some() {
            return refuse(
                "which reads Kafka all the time",
                "give that job `windows`, or no source",
            );
        } else if key == "wait_for" && job.source.is_none() && job.pull.is_none() && !job.takes_runs
        {
            return refuse(
                "which takes only offered records",
                "wait for a job with a source or runs",
            );
        } else if key == "run"
            && trigger.overlap == Overlap::Queue
            && job.policy.order == Order::None
        {
            return refuse(
                "whose `order = \"none\"` lets runs overlap",
                "remove that, or allow overlap",
            );
        }
    }
    Ok(())
}

/// A trigger whose ticks would wait, through others or not, for their own runs.
fn in_cycle(triggers: &[Trigger]) -> Option<&Trigger> {
    let mut awaits = BTreeMap::<&String, BTreeSet<&String>>::new();
    for (trigger, job) in triggers.iter().flat_map(|it| it.run.iter().map(move |job| (it, job))) {
        awaits.entry(job).or_default().extend(&trigger.wait_for);
    }
    triggers.iter().find(|trigger| {
        let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(&trigger.wait_for));
        while let Some(job) = next.pop() {
            next.extend(awaits.get(job).filter(|_| !reached.contains(job)).into_iter().flatten());
            reached.insert(job);
        }
        trigger.run.iter().any(|job| reached.contains(job))
    })
}

impl Config {
    /// Makes the jobs that triggers run wait for them, and returns what does not fit.
    pub(super) fn bind_triggers(&mut self) -> Vec<Misfit> {
        let triggered: BTreeSet<&str> =
            self.triggers.iter().flat_map(Trigger::jobs).map(String::as_str).collect();
        for job in &mut self.jobs {
            job.takes_runs |= job.source.is_none() && triggered.contains(job.id());
        }
        let jobs = self.jobs.iter().map(|job| (job.id(), job)).collect();
        let (mut names, mut misfits) = (BTreeSet::new(), Vec::new());
        let mut add = |of: &Trigger, key, problem, fix| {
            misfits.push(Misfit { trigger: of.name.clone(), key, problem, fix });
        };
        for trigger in &self.triggers {
            if let Err((problem, fix)) = trigger.check() {
                add(trigger, None, problem, fix);
            } else if let Err((key, problem, fix)) = misfit(trigger, &jobs) {
                add(trigger, Some(key), problem, fix.into());
            } else if !names.insert(&trigger.name) {
                add(trigger, None, "is there twice".into(), "rename one".into());
            }
        }
        if let Some(trigger) = in_cycle(&self.triggers) {
            let problem = "closes a cycle: the tick would wait for its own run".into();
            add(trigger, Some("wait_for"), problem, "remove one of the cycle's waits".into());
        }
        misfits
    }

    fn wire_triggers(&self, fleet: &Arc<Fleet>) -> Arc<Triggers> {
        let target = |job: &Job| {
            let pull = |it: &PullSource| Target::Pull {
                shards: it.shards,
                is_triggered: job.takes_runs,
                once: it.once,
            };
            let target = Wiring::feed(job, self, &fleet.topic.cluster, None).map(Target::Kafka);
            Some((job.id().to_owned(), target.or(job.pull.as_ref().map(pull))?))
        };
        Triggers::new(fleet, &self.triggers, self.jobs.iter().filter_map(target).collect())
    }
}

pub(super) struct RunningTriggers {
    pub triggers: Arc<Triggers>,
    stop: watch::Sender<Option<Instant>>,
    handle: JobHandle,
}

impl RunningTriggers {
    pub fn stop_by(&self, deadline: Instant) -> JobHandle {
        self.stop.send_modify(|set| _ = set.get_or_insert(deadline));
        self.handle.clone()
    }
}

impl AppManager {
    pub(super) fn start_triggers(&self) -> RunningTriggers {
        let (config, fleet) = (self.config(), &self.0.fleet);
        let ((stop, stopped), (report, ended)) = (watch::channel(None), watch::channel(None));
        let (triggers, app) = (config.wire_triggers(fleet), Arc::downgrade(&self.0));
        let firing = triggers.clone().run(Stop(stopped), config.scheduler.drain_timeout);
        tokio::spawn(async move {
            let ended = firing
                .await
                .map_err(|problem| Error::JobFailed { job: "triggers".into(), problem });
            report.send_replace(Some(ended.clone().map(|()| JobStatus::default())));
            let app = app.upgrade()?;
            app.state.lock().failure.get_or_insert(ended.err()?);
            app.changed.notify_waiters();
            Some(())
        });
        RunningTriggers { triggers, stop, handle: JobHandle(ended) }
    }
}
