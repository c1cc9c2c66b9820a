//! The orders that reach the whole fleet through Kafka: pause, resume, fire and skip.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::answer::find;
use super::{Done, Failed, find_job};
use crate::app::{Config, Job, Posted, Wiring};
use crate::calendar::{Millis, wall};
use crate::fleet::{Fleet, Order, TRIGGERS, keys};
use crate::kafka::blocking;
use crate::model::Skip;
use crate::record::Origin;

/// Enough for the triggers to move from a copy that has died.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// Pulled records are numbered from the clock's microseconds. Kafka does not know which are held.
const FIRST_PULLED: i64 = 1 << 50;
/// An order to skip is cleared away by the first other one after thirty days.
const SKIP_LIFE: Millis = 30 * 86_400_000;

pub(crate) async fn set_paused(
    config: &Config,
    fleet: &Arc<Fleet>,
    name: &str,
    is_trigger: bool,
    is_paused: bool,
) -> Result<Done, Failed> {
    if !is_trigger && find_job(config, name).is_err() && find_trigger(config, name).is_ok() {
        return Err(Failed::Usage(format!("`{name}` is a trigger; add --trigger")));
    }
    let (kind, key) = match is_trigger {
        true => ("trigger", keys::trigger_pause(find_trigger(config, name)?)),
        false => ("job", keys::job_pause(find_job(config, name)?.id())),
    };
    fleet.open(is_paused).await?;
    let is_changed = fleet.look(|board| board.entry(&key).is_some()) != is_paused;
    if is_changed {
        fleet.set_paused(&key, is_paused).await?;
    }
    let state = match (is_paused, is_changed) {
        (true, true) => "is paused",
        (true, false) => "was paused already",
        (false, true) => "is resumed",
        (false, false) => "was not paused",
    };
    let text = format!("The {kind} `{name}` {state}.");
    Ok(Done { text, json: json!({ kind: name, "paused": is_paused, "changed": is_changed }) })
}

fn find_trigger<'a>(config: &'a Config, name: &str) -> Result<&'a str, Failed> {
    Ok(&find("trigger", name, &config.triggers, |trigger| &trigger.name)?.name)
}

pub(crate) async fn fire(config: &Config, fleet: &Arc<Fleet>, name: &str) -> Result<Done, Failed> {
    let trigger = find_trigger(config, name)?.to_owned();
    fleet.open(true).await?;
    let key = format!("{}{:032x}", keys::ORDERS, fastrand::u128(..));
    fleet.put(&key, &Order { trigger, answer: None }).await?;
    let answered = fleet.until(|board| match board.all::<Order>(&key).next()?.2.answer {
        None if board.is_offered(TRIGGERS) => None,
        answer => Some(answer),
    });
    let answer = timeout(ANSWER_TIMEOUT, answered).await.ok().flatten();
    if answer.is_some() {
        fleet.remove(&key).await?;
    }
    let waits = "no copy has answered, so it fires when one runs, unless `overlap` then skips it";
    let json = json!({ "trigger": name, "answered": answer.is_some() });
    let answer = answer.unwrap_or(Ok(waits.into())).map_err(Failed::Running)?;
    Ok(Done { text: format!("`{name}`: {answer}."), json })
}

fn parse_id(id: &str) -> Option<Skip> {
    let [topic, partition, offset] = id.trim().split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (partition, offset) = (partition.parse().ok()?, offset.parse().ok()?);
    Some(Skip { topic: topic.to_owned(), partition, offset, topic_id: None })
}

async fn find_job_or_errand(
    config: &Config,
    fleet: &Arc<Fleet>,
    name: &str,
) -> Result<Job, Failed> {
    let missing = match find_job(config, name) {
        Ok(job) => return Ok(job.clone()),
        Err(missing) => missing,
    };
    fleet.open(false).await?;
    let errand = fleet.look(|board| {
        let posted = Posted::pending(board).into_iter().find(|it| it.id == name)?;
        Some(posted.job(config.job(&posted.errand.job)?, &config.app, board))
    });
    errand.ok_or(missing)
}

pub(crate) async fn skip(
    config: &Config,
    fleet: &Arc<Fleet>,
    name: &str,
    id: &str,
) -> Result<Done, Failed> {
    let job = find_job_or_errand(config, fleet, name).await?;
    let malformed =
        || Failed::Usage("give the record's id as `why` does, like orders/3/1042".into());
    let mut skip = parse_id(id).ok_or_else(malformed)?;
    let unknown = || Failed::Running(format!("`{name}` has no unfinished record {id}"));
    let Wiring { feed, .. } = Wiring::of(&job, config, fleet);
    match (feed, &job.pull) {
        (Some(feed), _) => {
            let (origin, offset) =
                (Origin { topic: skip.topic.clone(), partition: skip.partition }, skip.offset);
            let topic_id = blocking(move || feed.find_unfinished(&origin, offset))
                .await?
                .ok_or_else(unknown)?;
            skip.topic_id = Some(format!("{topic_id:x}"));
        }
        (_, Some(pull))
            if skip.topic == name
                && skip.offset > FIRST_PULLED
                && (0..pull.shards as i32).contains(&skip.partition) => {}
        _ => return Err(unknown()),
    }
    fleet.open(true).await?;
    forget_skips(fleet, name, wall() - SKIP_LIFE).await?;
    let Skip { topic, partition, offset, .. } = &skip;
    fleet.put(&format!("{}{topic}/{partition}/{offset}", keys::skips(name)), &skip).await?;
    let text = format!("{id} goes to dead letters in place of its next attempt.");
    Ok(Done { text, json: json!({ "job": name, "record": id }) })
}

pub(crate) async fn forget_skips(
    fleet: &Arc<Fleet>,
    job: &str,
    before: Millis,
) -> Result<(), Failed> {
    let is_old =
        |key: &&String| fleet.look(|board| board.entry(key).is_some_and(|it| it.time < before));
    for key in fleet.look(|board| board.keys(&keys::skips(job))).iter().filter(is_old) {
        fleet.remove(key).await?;
    }
    Ok(())
}
