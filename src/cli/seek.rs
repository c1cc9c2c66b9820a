//! `kollector seek`: moving a stopped job.

use std::sync::Arc;

use serde_json::json;

use super::{Done, Failed, find_job};
use crate::admin::orders::forget_skips;
use crate::app::{Config, Wiring};
use crate::calendar::wall;
use crate::fleet::Fleet;
use crate::kafka::blocking;
use crate::source::{Feed, Move, Puller, Start};

const PREVIEW: &str = "Nothing is changed; add --yes to do it.";

#[derive(clap::Args)]
pub(super) struct Seek {
    /// The job's name
    job: String,
    /// earliest, latest, or a time like 2027-01-02T10:00, in UTC unless it has an offset
    #[arg(long, value_name = "WHERE")]
    to: String,
    /// Really do it
    #[arg(long)]
    yes: bool,
}

impl Seek {
    pub async fn run(&self, config: &Config) -> Result<Done, Failed> {
        let (job, fleet) = (find_job(config, &self.job)?, config.fleet());
        let malformed = || {
            Failed::Usage("--to must be earliest, latest, or a time like 2027-01-02T10:00".into())
        };
        let to = Start::parse(self.to.trim()).ok_or_else(malformed)?;
        if matches!(to, Start::Time(time) if time > wall()) {
            return Err(Failed::Usage(format!("{to} is in the future")));
        }
        let Wiring { feed, puller, .. } = Wiring::of(job, config, &fleet);
        let is_exactly_once = job.handler.as_ref().is_some_and(|it| it.is_exactly_once);
        let mut done = match (feed, puller) {
            (Some(feed), _) => self.move_commits(feed, to, is_exactly_once).await?,
            (_, Some(puller)) if to == Start::Earliest => self.restart(&fleet, &puller).await?,
            _ => return Err(Failed::Usage("a pull source can only go back to `earliest`".into())),
        };
        if self.yes {
            fleet.open(false).await?;
            forget_skips(&fleet, &self.job, i64::MAX).await?;
        }
        done.text += if self.yes { "Done." } else { PREVIEW };
        done.json["done"] = self.yes.into();
        Ok(done)
    }

    async fn move_commits(
        &self,
        feed: Arc<Feed>,
        to: Start,
        is_exactly_once: bool,
    ) -> Result<Done, Failed> {
        let planner = feed.clone();
        let moves = blocking(move || planner.plan_moves(&to)).await?;
        if is_exactly_once && moves.iter().any(|it| it.from > Some(it.to)) {
            return Err(Failed::Running(format!(
                "`{}` writes each record exactly once, so going back would repeat none; `kollector replay` handles old records again",
                self.job
            )));
        }
        let line = |Move { topic, partition, from, to, .. }: &Move| {
            let (from, change) = match from.map(|from| (from, to - from)) {
                None => ("no commit".into(), String::new()),
                Some((from, ahead @ 0..)) => (from.to_string(), format!(", skipping {ahead}")),
                Some((from, back)) => (from.to_string(), format!(", repeating {}", -back)),
            };
            format!("{topic}/{partition}: from {from} to {to}{change}\n")
        };
        let done = Done {
            text: moves.iter().map(line).collect(),
            json: json!({ "job": self.job, "moves": moves }),
        };
        if self.yes {
            let moved = blocking(move || feed.make_moves(&moves)).await;
            moved.map_err(|problem| problem.about("only a stopped job can be moved"))?;
        }
        Ok(done)
    }

    async fn restart(&self, fleet: &Arc<Fleet>, puller: &Puller) -> Result<Done, Failed> {
        fleet.open(self.yes).await?;
        if self.yes {
            // Any write brings the board's time up to date, and so shows who has died.
            fleet.remove("probe").await?;
            if fleet.look(|board| board.is_offered(&self.job)) {
                let why =
                    "only a stopped job can be moved: a copy runs it, or did until seconds ago";
                return Err(Failed::Running(why.into()));
            }
            puller.restart().await?;
        }
        let text = format!(
            "`{}` forgets its checkpoints, and reads its source from the start.\n",
            self.job
        );
        Ok(Done { text, json: json!({ "job": self.job }) })
    }
}
