//! `kollector replay` and `kollector dead redrive`: starting one, and watching it to its end.

use std::time::Duration;

use hyper::Method;
use tokio::time::{Instant, sleep};

use super::client::{Client, path_of};
use super::logging::progress_bar;
use super::text::{counted, one_line, shortened};
use super::{Done, Failed};
use crate::admin::errands::Selection;
use crate::admin::overview::JobView;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the copy may be away, as for a restart.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Manner {
    /// Go on although old values can overwrite newer ones, on a job with an `upsert_key`
    #[arg(long)]
    pub yes: bool,
    /// Return once it has begun
    #[arg(long)]
    pub detach: bool,
}

#[derive(clap::Args)]
pub(super) struct Replay {
    /// The job's name
    job: String,
    /// A time like 2027-01-02T10:00, in UTC unless it has an offset, or an age like 2h
    #[arg(long, value_name = "TIME", required_unless_present = "cancel")]
    from: Option<String>,
    /// Records of this time and later are left out [default: as far as the job has come]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Stop the job's replay
    #[arg(long, conflicts_with_all = ["from", "to"])]
    cancel: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Replay {
    pub async fn run(&self, client: &Client) -> Result<Done, Failed> {
        let path = path_of(&self.job, "/replay");
        if self.cancel {
            return client.order(Method::DELETE, &path).await;
        }
        let wanted =
            Selection { from: self.from.clone(), to: self.to.clone(), ..Selection::default() };
        start(client, &path, wanted, &self.manner).await
    }
}

pub(super) async fn start(
    client: &Client,
    path: &str,
    wanted: Selection,
    manner: &Manner,
) -> Result<Done, Failed> {
    let query =
        serde_urlencoded::to_string(Selection { yes: manner.yes, ..wanted }).expect("it is flat");
    let begun = client.order(Method::POST, &format!("{path}?{query}")).await?;
    let Some(id) = begun.json["errand"].as_str().filter(|_| !manner.detach) else {
        return Ok(begun);
    };
    eprintln!("{} It goes on if you stop watching.", one_line(&begun.text));
    let JobView { state, done, dead, last_dead, .. } = watch(client, id).await?;
    let mut text = format!(
        "`{id}` is {state}: {} handled, {} written.",
        counted(done, "record"),
        counted(dead, "dead letter")
    );
    let error = last_dead.and_then(|it| it.record.error);
    text.extend(error.map(|error| format!("\nThe last error: {}", one_line(&error))));
    Ok(Done {
        text,
        json: serde_json::json!({ "errand": id, "state": state, "done": done, "dead": dead }),
    })
}

async fn watch(client: &Client, id: &str) -> Result<JobView, Failed> {
    let (bar, mut answered, mut told) = (progress_bar(""), Instant::now(), Vec::new());
    loop {
        sleep(POLL_INTERVAL).await;
        let job: JobView = match client.ask(Method::GET, &path_of(id, "")).await {
            Ok(job) => job,
            Err(Failed::Running(_)) if answered.elapsed() < PATIENCE => continue,
            Err(failed) => {
                return Err(Failed::Running(format!("cannot watch `{id}` any longer: {failed}")));
            }
        };
        answered = Instant::now();
        let Some(errand) = job.errand.as_ref().filter(|errand| !errand.has_ended) else {
            // Other copies report their last counts a moment after the end.
            sleep(POLL_INTERVAL).await;
            return Ok(client.ask(Method::GET, &path_of(id, "")).await.unwrap_or(job));
        };
        bar.set_length(errand.total);
        if job.state == "starting" {
            continue;
        }
        bar.set_position(errand.total.saturating_sub(job.backlog.unwrap_or(errand.total)));
        if let Some(reason) =
            job.reasons.first().filter(|it| job.state != "running" && !told.contains(&it.cause))
        {
            told.push(reason.cause);
            let text = one_line(&shortened(&reason.text, 160));
            bar.suspend(|| eprintln!("{}: {text}; see `kollector why {id}`", job.state));
        }
    }
}
