//! Running the errands that are on the board, and clearing ended ones away.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::errand::Ending;
use super::pool::Ended;
use super::{AppManager, ErrandKind, Posted, State};
use crate::calendar::Millis;
use crate::fleet::{Board, Sight, encode, keys};
use crate::model::Problem;
use crate::queue::{JobStatus, now};

const TALLIES_KEPT: usize = 50;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// An ended replay is cleared away when another errand ends, this much later.
const REPLAY_LIFE: Millis = 3_600_000;

/// What this copy did for an errand.
pub(super) struct Tally {
    pub status: JobStatus,
    /// Whether it saw all copies' commits reach the end.
    is_finished: bool,
}

impl State {
    fn has_finished(&self, posted: &Posted) -> bool {
        self.ended_errands.iter().any(|it| it.is_finished && it.status.id == posted.id)
    }

    pub(super) fn tally_errand(&mut self, ended: &Ended, was_stopped: bool) {
        match ended.clone() {
            Ok(status) => {
                self.ended_errands.push_front(Tally { status, is_finished: !was_stopped })
            }
            Err(error) => tracing::warn!("{error}; it is taken up again"),
        }
        self.ended_errands.truncate(TALLIES_KEPT);
    }
}

fn marks(board: &Board) -> (Sight, [Vec<String>; 2]) {
    (board.sight, [keys::ERRANDS, keys::ENDINGS].map(|prefix| board.keys(prefix)))
}

/// Those that nobody needs to remember.
fn spent(board: &Board, job: &str) -> Vec<String> {
    let is_old = |it: &Posted| it.ended.is_some_and(|(time, _)| time + REPLAY_LIFE < board.time);
    let replays = Posted::of(board, job, ErrandKind::Replay).into_iter().filter(is_old);
    let redrives = Posted::of(board, job, ErrandKind::Redrive);
    // One that is under way may have to look back again, after a restart.
    let is_calm = redrives.iter().all(|it| it.ended.is_some());
    let is_covered = |(index, old): &(usize, &Posted)| {
        is_calm
            && is_old(old)
            && redrives[index + 1..].iter().any(|it| it.errand.covers(&old.errand))
    };
    let covered = redrives.iter().enumerate().filter(is_covered).map(|(_, it)| it.id.clone());
    replays.map(|it| it.id).chain(covered).collect()
}

impl AppManager {
    pub(crate) async fn end_errand(&self, posted: &Posted, cancelled: bool) -> Result<(), Problem> {
        let fleet = self.fleet();
        fleet.put(&format!("{}{}", keys::ENDINGS, posted.id), &Ending { cancelled }).await?;
        for id in fleet.look(|board| spent(board, &posted.errand.job)) {
            // Without its ending it would start again, so that goes last.
            fleet.remove(&format!("{}{id}", keys::ERRANDS)).await?;
            fleet.remove(&format!("{}{id}", keys::ENDINGS)).await?;
        }
        Ok(())
    }

    /// For an errand that has finished just as the app shut down.
    pub(crate) async fn post_last_endings(&self) {
        let mut finished = self.fleet().look(Posted::pending);
        finished.retain(|posted| self.0.state.lock().has_finished(posted));
        for Posted { id, .. } in finished {
            let ending = encode(&Ending { cancelled: false });
            _ = self.fleet().post(&format!("{}{id}", keys::ENDINGS), Some(ending)).await;
        }
    }

    /// Starts and stops jobs to match the board. Returns the errands that have just finished.
    fn match_errands(&self) -> Vec<Posted> {
        let (state, fleet) = (&mut *self.0.state.lock(), self.fleet());
        if state.is_shut_down || state.is_reloading {
            return Vec::new();
        }
        let (config, pending) = (self.config(), fleet.look(Posted::pending));
        let deadline = now() + config.scheduler.drain_timeout;
        state
            .pool
            .stop(deadline, |job| job.errand.is_some() && pending.iter().all(|it| it.id != job.id));
        let (finished, unfinished): (Vec<_>, Vec<_>) =
            pending.into_iter().partition(|posted| state.has_finished(posted));
        for posted in unfinished {
            let Some(parent) = config.job(&posted.errand.job) else { continue };
            if !state.pool.entries.contains_key(&posted.id) {
                let job = fleet.look(|board| posted.job(parent, &config.app, board));
                match state.pool.add(job, &config) {
                    Ok(_) => tracing::info!(job = posted.id, "begun"),
                    Err(error) => tracing::error!("{error}"),
                }
            }
        }
        self.start_jobs(state);
        finished
    }

    pub(crate) async fn run_errands(&self) -> Infallible {
        loop {
            let (changed, seen) = (self.0.changed.notified(), self.fleet().look(marks));
            let mut has_failed = false;
            for posted in self.match_errands() {
                let failed = self.end_errand(&posted, false).await.err();
                has_failed |=
                    failed.inspect(|it| tracing::warn!(job = posted.id, "{it}")).is_some();
            }
            tokio::select! {
                () = sleep(RETRY_DELAY), if has_failed => {}
                // A job that fails at once must not be started again at once.
                () = changed => sleep(RETRY_DELAY / 10).await,
                () = self.fleet().until(|board| (marks(board) != seen).then_some(())) => {}
            }
        }
    }
}
