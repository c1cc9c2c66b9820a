//! Copies' reports in the state topic, through which any of them can speak for the fleet.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Admin;
use super::report::Report;
use crate::calendar::{Millis, wall};
use crate::fleet::{Board, Sight, encode, keys};
use crate::model::Problem;
use crate::queue::JobStatus;

const INTERVAL: Duration = Duration::from_secs(3);
const TROUBLE_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(1);
/// A copy that has been silent this long is left out.
const LIFE: Millis = 10_000;
/// How far this clock may be ahead of the broker's.
const SKEW: Millis = 30_000;
/// For so many intervals a job must lack partitions, before other copies are assumed.
const SIGNS_OF_COMPANY: u32 = 3;

/// The board's time stands still while Kafka is out of reach.
fn is_fresh(board: &Board, key: &str) -> bool {
    board.entry(key).is_some_and(|entry| entry.time + LIFE > board.time.max(wall() - SKEW))
}

impl Admin {
    fn report_key(&self) -> String {
        format!("{}{}", keys::REPORTS, self.app.fleet().copy)
    }

    /// Those of the other copies that are alive, oldest first.
    pub(super) fn other_reports(&self) -> Vec<Report> {
        let own = self.report_key();
        self.app.fleet().look(|board| {
            let others =
                board.all(keys::REPORTS).filter(|(key, ..)| **key != own && is_fresh(board, key));
            others.map(|(.., report)| report).collect()
        })
    }

    async fn post_report(&self) -> Result<(), Problem> {
        let fleet = self.app.fleet();
        fleet.post(&self.report_key(), Some(encode(&self.report()))).await?;
        let is_stale = |board: &Board, key: &str| {
            board.entry(key).is_some_and(|it| it.time + LIFE < board.time)
        };
        let stale = fleet
            .look(|board| board.keys(keys::REPORTS).into_iter().find(|key| is_stale(board, key)));
        let Some(key) = stale.filter(|key| *key != self.report_key()) else { return Ok(()) };
        fleet.post(&key, None).await.map(drop)
    }

    fn has_state_topic(&self) -> bool {
        self.app.fleet().look(|board| board.sight == Sight::Read)
    }

    /// A lone copy of plain jobs needs no state topic, so none is created for it.
    pub(super) async fn publish(&self) -> Infallible {
        let (mut signs, mut has_warned) = (0, false);
        let is_shared =
            |job: &JobStatus| job.backlog.is_some() && Some(job.streams) < job.all_partitions;
        loop {
            let posted = if self.has_state_topic() {
                self.post_report().await
            } else {
                signs = if self.status().jobs.iter().any(is_shared) { signs + 1 } else { 0 };
                if signs < SIGNS_OF_COMPANY { Ok(()) } else { self.app.fleet().topic.ready().await }
            };
            let pause = match posted {
                Err(problem) if problem.ends_job(true) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::info!("other copies' `status` will leave this one out: {problem}");
                    }
                    TROUBLE_INTERVAL
                }
                _ => INTERVAL,
            };
            _ = timeout(pause, self.app.pool_changed()).await;
            sleep(SHORTEST_INTERVAL).await;
        }
    }

    pub(super) async fn withdraw(&self) {
        let (fleet, key) = (self.app.fleet(), self.report_key());
        _ = timeout(WITHDRAW_TIMEOUT, self.app.post_last_endings()).await;
        if fleet.look(|board| board.entry(&key).is_some()) {
            _ = timeout(WITHDRAW_TIMEOUT, fleet.post(&key, None)).await;
        }
    }
}
