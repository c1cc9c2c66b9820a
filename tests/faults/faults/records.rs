//! Records that are hard to get through.

use super::Turn;
use crate::jobs::{Handler, Job};
use crate::load::KEYS;

pub async fn hot_key(mut turn: Turn) {
    let (world, jobs) = (turn.world, Job::with(&[Handler::Http, Handler::Pipe, Handler::Kafka]));
    jobs.iter().for_each(|job| world.load(*job).flow.lock().has_hot_key = true);
    turn.wait(4..7).await;
    jobs.iter().for_each(|job| world.load(*job).flow.lock().has_hot_key = false);
}

/// One key in each partition is refused, and the commits stay behind it.
pub async fn stuck_record(mut turn: Turn) {
    let stuck = turn.pick(0..KEYS);
    turn.world.service.0.lock().stuck =
        Some(Box::new(move |stream, key| key == stuck && stream.job.handler() != Handler::Exec));
    turn.wait(7..10).await;
    turn.world.service.0.lock().stuck = None;
}

/// A burst in which every fourth key is stuck makes more ranges than a commit can hold.
pub async fn full_metadata(mut turn: Turn) {
    let job = turn.pick(Job::with(&[Handler::Pipe]));
    turn.world.service.0.lock().stuck =
        Some(Box::new(move |stream, key| (stream.job, stream.partition, key % 4) == (job, 0, 0)));
    turn.world.load(job).send((0..36_000).map(|_| (0, turn.random.u16(..KEYS))));
    turn.wait(7..10).await;
    turn.world.service.0.lock().stuck = None;
}
