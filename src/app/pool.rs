//! The pool of jobs: wiring each to the queue, starting it, and seeing it end.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::watch;

use super::{Config, Error, Job, Wiring};
use crate::fleet::{Fleet, attend, supply_rate};
use crate::kafka::DeadLetterTopic;
use crate::model::{BoxFuture, DeadLetterSink, Problem, Shaper, Stop};
use crate::policy::Policy;
use crate::queue::{Intake, JobStatus, Queue};
use crate::source::Offered;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Ended = Result<JobStatus, Error>;
type Report = watch::Sender<Option<Ended>>;

/// Lets you wait for a job's end.
#[derive(Clone, Debug)]
pub struct JobHandle(pub(super) watch::Receiver<Option<Ended>>);

impl JobHandle {
    /// Resolves to the job's last status once it has drained: because it is finished, was
    /// removed, or the app was shut down.
    ///
    /// # Errors
    /// If the job failed, or could not finish its drain.
    pub async fn ended(&self) -> Result<JobStatus, Error> {
        let mut receiver = self.0.clone();
        let ended = receiver.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
        ended.unwrap_or(Err(Error::ShutDown))
    }
}

pub(super) struct Entry {
    pub job: Job,
    pub handle: JobHandle,
    /// Set once started, for a job without a source.
    pub offered: Option<Arc<Offered>>,
    stop: watch::Sender<Option<Instant>>,
    /// Taken by the job's task.
    report: Option<Report>,
}

impl Entry {
    pub fn has_started(&self) -> bool {
        self.report.is_none()
    }

    pub fn has_ended(&self) -> bool {
        self.handle.0.borrow().is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.borrow().is_some()
    }

    /// An earlier deadline stands.
    pub fn stop_by(&self, deadline: Instant) {
        self.stop.send_modify(|set| _ = set.get_or_insert(deadline));
        if let Some(report) = &self.report {
            report.send_replace(Some(Ok(JobStatus {
                id: self.job.id().to_owned(),
                ..JobStatus::default()
            })));
        }
    }

    /// Gives the job its place in the queue. The future runs it, and returns its end
    /// and where to report it.
    pub fn start(
        &mut self,
        config: &Config,
        queue: &Arc<Queue>,
        fleet: &Arc<Fleet>,
    ) -> Option<BoxFuture<'static, (Ended, Report)>> {
        let has_ended = self.has_ended();
        let (report, job) = (self.report.take_if(|_| !has_ended)?, &self.job);
        let Wiring { feed, puller, dead_letters, destination, shape } =
            Wiring::of(job, config, fleet);
        let dead_letters: DeadLetterSink = job.on_dead_letter.clone().unwrap_or_else(|| {
            let name = job.dead_letter_topic_in(&config.app).unwrap_or_default();
            let for_skips = || DeadLetterTopic::new(&fleet.topic.cluster, job.family(), &name);
            let topic = dead_letters.unwrap_or_else(for_skips);
            Arc::new(move |letter| Box::pin(topic.clone().write(letter)))
        });
        let policy =
            Policy { dead_letter_limit: Some(job.dead_letter_limit()), ..job.policy.clone() };
        // It was checked, but a schema's file may have changed since.
        let (shaper, unusable) = match shape {
            Ok(shape) => (shape.map(|shape| shape as Arc<dyn Shaper>), None),
            Err(problem) => (None, Some(problem)),
        };
        let intake = Arc::new(Intake::new(
            queue,
            job.id(),
            policy,
            destination.clone(),
            dead_letters,
            shaper,
        ));
        if job.handler.is_none() {
            tracing::info!(job = job.id(), "it has no handler, so its records wait to be polled");
        }
        let stop = Stop(self.stop.subscribe());
        let source = match (feed, puller) {
            _ if let Some(problem) = unusable => std::future::ready(Err(problem)).boxed(),
            (Some(feed), _) => feed.run(intake.clone(), stop).boxed(),
            (_, Some(puller)) => puller
                .run(intake.clone(), stop, job.until_drained, config.scheduler.drain_timeout)
                .boxed(),
            _ => self
                .offered
                .insert(Offered::new(intake.clone(), &config.app))
                .clone()
                .run(stop)
                .boxed(),
        };
        // Offered records belong to this copy alone, which may have no Kafka at all.
        let fleet = (!job.takes_offers()).then(|| fleet.clone());
        let family = || job.family().to_owned();
        let orders =
            fleet.clone().map(|fleet| attend(fleet, intake.clone(), family(), job.needs_state()));
        let grants = job.policy.rate.map(|rate| supply_rate(fleet, intake.clone(), family(), rate));
        let source = async {
            tokio::select! {
                ended = source => ended,
                Some(never) = OptionFuture::from(orders) => match never {},
                Some(never) = OptionFuture::from(grants) => match never {},
            }
        };
        Some(Box::pin(async move {
            let ended = AssertUnwindSafe(source).catch_unwind().await;
            let ended = ended.unwrap_or_else(|_| Err(Problem::fatal("its source panicked")));
            let status = intake.status();
            intake.close();
            if let Some(destination) = destination {
                let closed = AssertUnwindSafe(async { destination.close().await }).catch_unwind();
                _ = tokio::time::timeout(CLOSE_TIMEOUT, closed).await;
            }
            let JobStatus { id: job, done, dead, .. } = &status;
            tracing::info!(job, done, dead, "ended");
            let ended = ended
                .map_err(|problem| Error::JobFailed { job: job.clone(), problem })
                .map(|()| status);
            (ended, report)
        }))
    }
}

#[derive(Default)]
pub(super) struct Pool {
    pub entries: BTreeMap<String, Entry>,
}

impl Pool {
    pub fn add(&mut self, job: Job, config: &Config) -> Result<&mut Entry, Error> {
        let (id, app) = (job.id().to_owned(), &config.app);
        let invalid = |mistake| job.refused(mistake);
        job.check(config).map_err(invalid)?;
        self.release();
        if self.entries.contains_key(&id) {
            return Err(Error::DuplicateJob(id));
        }
        let group = |job: &Job| job.kafka_source(app).map(|source| source.group_of(app, job.id()));
        if job.source.as_ref().is_some_and(|source| source.topics.is_empty()) {
            return Err(invalid(("has no topics".into(), "name at least one".into())));
        } else if group(&job).is_some()
            && self.entries.values().any(|other| group(&other.job) == group(&job))
        {
            return Err(invalid((
                "has the group of another job".into(),
                "give each its own".into(),
            )));
        }
        let (report, ended) = watch::channel(None);
        let entry = Entry {
            job,
            handle: JobHandle(ended),
            offered: None,
            stop: watch::Sender::new(None),
            report: Some(report),
        };
        Ok(self.entries.entry(id).or_insert(entry))
    }

    /// Asks the jobs that are `chosen` to drain, and returns their handles.
    pub fn stop(&self, deadline: Instant, chosen: impl Fn(&Job) -> bool) -> Vec<JobHandle> {
        let entries = self.entries.values().filter(|entry| chosen(&entry.job));
        entries.inspect(|entry| entry.stop_by(deadline)).map(|entry| entry.handle.clone()).collect()
    }

    pub fn release(&mut self) -> Vec<String> {
        self.entries.extract_if(.., |_, entry| entry.has_ended()).map(|(id, _)| id).collect()
    }
}
