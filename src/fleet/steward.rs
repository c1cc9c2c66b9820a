//! What a job needs of the fleet while it runs: operators' orders, and grants of its rate.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::entries::{Request, keys};
use super::{Board, Fleet, Sight};
use crate::calendar::wall;
use crate::model::{Problem, Skip};
use crate::policy::{Pace, Pause, Rate, reopen_delay};
use crate::queue::Intake;

/// A grant that is further off is asked for later.
const LONGEST_LINE: Duration = Duration::from_secs(2);

/// Passes pauses and skips on, from this call on. Unless the job `needs_state`, it runs without
/// the state topic too. It is paused with its `family`: the job that it replays, or else itself.
pub(crate) fn attend(
    fleet: Arc<Fleet>,
    intake: Arc<Intake>,
    family: String,
    needs_state: bool,
) -> impl Future<Output = Infallible> {
    fleet.follow(needs_state);
    intake.set_orders(Some(Pause::Possible), Vec::new());
    async move {
        let journal = intake.journal();
        let (pause, skips) = (keys::job_pause(&family), keys::skips(journal.job()));
        let read = |board: &Board| {
            let is_blind = board.sight == Sight::Unknown;
            let hold =
                is_blind.then_some(Pause::Possible).or(board.entry(&pause).map(|_| Pause::Ordered));
            let skips: Vec<Skip> = board.all(&skips).map(|(.., skip)| skip).collect();
            (hold, skips, board.problem.clone().filter(|_| needs_state || is_blind))
        };
        let mut last = (Some(Pause::Possible), Vec::new(), None);
        loop {
            let orders = fleet.until(|board| Some(read(board)).filter(|it| *it != last)).await;
            let (hold, skips, problem) = orders.clone();
            journal.note("state topic", problem);
            if (hold == Some(Pause::Ordered)) != (last.0 == Some(Pause::Ordered)) {
                tracing::info!(
                    job = journal.job(),
                    "it is {}",
                    hold.map_or("resumed", |_| "paused")
                );
            }
            intake.set_orders(hold, skips);
            last = orders;
        }
    }
}

impl Fleet {
    /// Joins the line for a grant, and returns how long to wait for it.
    async fn reserve(
        &self,
        (job, asker): (&str, &str),
        rate: Rate,
        units: u64,
    ) -> Result<Duration, Problem> {
        self.until(|board| (board.sight == Sight::Read).then_some(())).await;
        let (name, nanos) = (rate.to_string(), |time: Duration| time.as_nanos() as u64);
        let (line, cost) = ((job, name.as_str()), rate.time_for(units));
        // A copy that stops while it is in line wastes its place, so restarts could pile places up.
        let wait = self.look(|board| board.wait(line, cost, wall()));
        if wait > LONGEST_LINE {
            sleep(wait - LONGEST_LINE).await;
        }
        let request = Request {
            copy: format!("{}/{asker}", self.copy),
            cost_nanos: nanos(cost),
            credit_nanos: nanos(rate.credit()),
            backlog_nanos: nanos(self.look(|board| board.wait(line, Duration::ZERO, 0))),
            rate: name,
        };
        self.put(&format!("{}{job}", keys::RATES), &request).await?;
        let wait = self.look(|board| board.own_wait(job, &request.copy));
        wait.ok_or_else(|| Problem::passing("the request has vanished from the state topic"))
    }
}

/// Grants the job its `family`'s rate: in turn with the other copies, or alone if it has no `fleet`.
pub(crate) async fn supply_rate(
    fleet: Option<Arc<Fleet>>,
    intake: Arc<Intake>,
    family: String,
    rate: Rate,
) -> Infallible {
    let (journal, born, mut own_pace) = (intake.journal(), Instant::now(), None);
    loop {
        let (units, mut failures) = (intake.rate_wanted().await, 0);
        let wait = loop {
            let Some(fleet) = &fleet else {
                let pace =
                    own_pace.get_or_insert_with(|| Pace::new(born.elapsed(), Duration::ZERO));
                break pace.reserve(born.elapsed(), rate.time_for(units), rate.credit());
            };
            let reserved = fleet.reserve((&family, journal.job()), rate, units).await;
            journal.note(
                "rate",
                reserved.clone().err().map(|it| it.about("its `rate` cannot be shared")),
            );
            match reserved {
                Ok(wait) => break wait,
                Err(_) => failures += 1,
            }
            sleep(reopen_delay(failures)).await;
        };
        if !wait.is_zero() {
            sleep(wait).await;
        }
        intake.grant(units);
    }
}
