//! `kollector run`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::Failed;
use super::logging::{LogFormat, progress_bar};
use crate::admin::Admin;
use crate::app::{AppManager, Config};

pub(super) async fn run(
    mut config: Config,
    until_drained: bool,
    log_format: LogFormat,
) -> Result<(), Failed> {
    config.jobs.iter_mut().for_each(|job| job.until_drained = until_drained);
    if until_drained {
        config.triggers.clear();
        config.file = None;
    }
    // Each partition that is archived keeps files open. Failing to allow more is no failure yet.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let app = AppManager::new(config)?;
    // From before the port is announced, since an unhandled SIGHUP ends the process.
    let hangups = app.config().is_live().then(|| signal(SignalKind::hangup())).transpose()?;
    let admin = Admin::start(&app).await?;
    if let Some(mut hangups) = hangups {
        let app = app.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                _ = app.reload().await;
            }
        });
    }
    tokio::select! {
        ended = serve(&admin) => ended,
        never = show_progress(&app), if until_drained && log_format == LogFormat::Text => match never {},
    }
}

/// Runs the app, and stops at once at a second SIGINT.
pub(super) async fn serve(admin: &Admin) -> Result<(), Failed> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let interrupted_twice = async {
        interrupts.recv().await;
        tracing::info!("a second SIGINT stops without draining");
        interrupts.recv().await;
    };
    tokio::select! {
        ended = admin.run() => Ok(ended?),
        () = interrupted_twice => Err(Failed::Running("stopped without draining".into())),
    }
}

async fn show_progress(app: &AppManager) -> Infallible {
    let mut bars = BTreeMap::new();
    loop {
        let jobs = app.status().jobs;
        bars.retain(|id, _| jobs.iter().any(|job| job.id == *id));
        for job in jobs {
            let Some(backlog) = job.backlog else { continue };
            let bar = bars.entry(job.id).or_insert_with_key(|id| progress_bar(id));
            bar.set_length(job.done + job.dead + backlog);
            bar.set_position(job.done + job.dead);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
