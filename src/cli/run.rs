//! `kollector run`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::Failed;
use super::logging::{BARS, LogFormat};
use crate::app::{AppManager, Config};

const BAR: &str = "{prefix} [{wide_bar}] {human_pos}/{human_len} records, {eta} left";

pub(super) async fn run(
    mut config: Config,
    until_drained: bool,
    log_format: LogFormat,
) -> Result<(), Failed> {
    config.jobs.iter_mut().for_each(|job| job.until_drained = until_drained);
    if until_drained {
        config.triggers.clear();
    }
    // Each partition that is archived keeps files open. Failing to allow more is no failure yet.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let app = AppManager::new(config)?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let interrupted_twice = async {
        interrupts.recv().await;
        tracing::info!("a second SIGINT stops without draining");
        interrupts.recv().await;
    };
    crate::admin::start(&app).await?;
    tokio::select! {
        ended = app.run() => Ok(ended?),
        () = interrupted_twice => Err(Failed::Running("stopped without draining".into())),
        never = show_progress(&app), if until_drained && log_format == LogFormat::Text => match never {},
    }
}

/// A bar for each job. They are drawn only on a terminal.
async fn show_progress(app: &AppManager) -> Infallible {
    let style =
        ProgressStyle::with_template(BAR).expect("the template is valid").progress_chars("=> ");
    let mut bars = BTreeMap::new();
    loop {
        let jobs = app.status().jobs;
        bars.retain(|id, _| jobs.iter().any(|job| job.id == *id));
        for job in jobs {
            let Some(backlog) = job.backlog else { continue };
            let bar = bars.entry(job.id).or_insert_with_key(|id| {
                let bar = ProgressBar::new(0).with_style(style.clone()).with_prefix(id.clone());
                BARS.add(bar.with_finish(ProgressFinish::AndClear))
            });
            bar.set_length(job.done + job.dead + backlog);
            bar.set_position(job.done + job.dead);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
