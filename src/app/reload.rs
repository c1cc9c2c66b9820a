//! Taking on a changed file while running.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::Serialize;

use super::{AppManager, Config, Error, Job, JobHandle};
use crate::queue::now;

/// What differs between two files.
#[derive(Default, Serialize)]
pub(crate) struct Changes {
    pub added: Vec<String>,
    pub replaced: Vec<String>,
    pub removed: Vec<String>,
    /// Those of `queue`, `scheduler`, `admin` and `triggers` that have changed.
    pub tables: Vec<&'static str>,
}

impl Changes {
    fn between(old: &Config, new: &Config) -> Result<Self, Error> {
        let differs = |path: &[&str]| old.snapshot.differs_at(&new.snapshot, path);
        let fixed: [&[&str]; 4] = [&["app"], &["kafka"], &["registry"], &["admin", "listen"]];
        if let Some(path) = fixed.into_iter().find(|path| differs(path)) {
            let name = path.join(".");
            return Err(Error::Invalid(format!("`{name}` has changed, which takes a restart")));
        }
        let mut gone = BTreeMap::from_iter(old.jobs.iter().map(|job| (job.id(), job)));
        let mut changes = Self::default();
        for (id, job) in new.jobs.iter().map(|job| (job.id(), job)) {
            match gone.remove(id) {
                None => changes.added.push(id.into()),
                Some(was) if was.takes_runs != job.takes_runs || differs(&["jobs", id]) => {
                    changes.replaced.push(id.into())
                }
                Some(_) => {}
            }
        }
        changes.removed = gone.into_keys().map(Into::into).collect();
        changes.tables =
            ["queue", "scheduler", "admin"].into_iter().filter(|it| differs(&[it])).collect();
        let mut named = new.triggers.iter().flat_map(|it| it.jobs().chain(&it.wait_for));
        if old.triggers != new.triggers || named.any(|job| changes.replaced.contains(job)) {
            changes.tables.push("triggers");
        }
        Ok(changes)
    }

    fn stops(&self, job: &Job) -> bool {
        self.replaced.iter().chain(&self.removed).any(|id| id == job.family())
    }
}

impl std::fmt::Display for Changes {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lists = [
            ("added", self.added.join(", ")),
            ("replaced", self.replaced.join(", ")),
            ("removed", self.removed.join(", ")),
            ("applied", self.tables.join(", ")),
        ];
        let told =
            lists.iter().filter(|it| !it.1.is_empty()).map(|(verb, it)| format!("{verb} {it}"));
        match Vec::from_iter(told).join("; ").as_str() {
            "" => out.write_str("nothing has changed"),
            told => out.write_str(told),
        }
    }
}

impl AppManager {
    /// Reads the file again, and drains and replaces what has changed. It must not be cancelled.
    pub(crate) async fn reload(&self) -> Result<Changes, Error> {
        let _turn = self.0.reloading.lock().await;
        let reloaded = async {
            let (config, changes) = self.read_again().await?;
            self.take_on(config, &changes).await.map(|()| changes)
        };
        let reloaded = reloaded.await;
        match &reloaded {
            Ok(changes) => tracing::info!("reloaded: {changes}"),
            Err(error) => tracing::error!("the reload is refused, and all runs as before: {error}"),
        }
        self.0.state.lock().reload_error = reloaded.as_ref().err().map(ToString::to_string);
        self.0.changed.notify_waiters();
        reloaded
    }

    pub(crate) fn reload_error(&self) -> Option<String> {
        self.0.state.lock().reload_error.clone()
    }

    async fn read_again(&self) -> Result<(Config, Changes), Error> {
        let old = self.config();
        let read = move || {
            let fixed =
                || Error::Invalid("it runs until drained, with the settings of its start".into());
            let new = Config::load_whole(old.file.as_ref().ok_or_else(fixed)?)?;
            Changes::between(&old, &new).map(|changes| (new, changes))
        };
        tokio::task::spawn_blocking(read).await.map_err(|it| Error::Invalid(it.to_string()))?
    }

    async fn take_on(&self, config: Config, changes: &Changes) -> Result<(), Error> {
        let restarts_triggers = changes.tables.contains(&"triggers");
        let draining = {
            let state = &mut *self.0.state.lock();
            let Some((runtime, scheduler)) = state.running.as_mut().filter(|_| !state.is_shut_down)
            else {
                return Err(Error::ShutDown);
            };
            scheduler.set_size(&self.0.queue, config.scheduler, runtime);
            self.0.queue.set_bounds(config.queue);
            state.is_reloading = true;
            let deadline = now() + config.scheduler.drain_timeout;
            let mut draining = state.pool.stop(deadline, |job| changes.stops(job));
            let triggers = state.triggers.as_ref().filter(|_| restarts_triggers);
            draining.extend(triggers.map(|triggers| triggers.stop_by(deadline)));
            draining
        };
        // What a drain leaves uncommitted is repeated, as after any stop.
        for error in join_all(draining.iter().map(JobHandle::ended))
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            tracing::warn!("{error}");
        }
        let state = &mut *self.0.state.lock();
        state.is_reloading = false;
        if state.is_shut_down {
            return Err(Error::ShutDown);
        }
        state.triggers.take_if(|_| restarts_triggers);
        let is_new =
            |job: &&Job| changes.added.iter().chain(&changes.replaced).any(|id| id == job.id());
        for job in config.jobs.iter().filter(is_new) {
            if let Err(error) = state.pool.add(job.clone(), &config) {
                tracing::error!("{error}");
            }
        }
        *self.0.config.lock() = config.into();
        self.start_jobs(state);
        Ok(())
    }
}
