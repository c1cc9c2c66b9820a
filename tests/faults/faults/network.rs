//! Faults of the brokers, and of the way to them.

use std::ops::Range;

use super::Turn;
use crate::brokers::BROKERS;
use crate::fleet::NAMES;
use crate::jobs::{COPIES_TOPIC, GROUP_PREFIX};
use crate::proxy::Fault;
use crate::until;

async fn lose(mut turn: Turn, past_coordinator: usize) {
    let (brokers, mut coordinator) = (&turn.world.brokers, None);
    until("there is a coordinator", async || {
        coordinator = brokers.coordinator();
        coordinator.is_some()
    })
    .await;
    let broker = (coordinator.unwrap() + past_coordinator) % BROKERS;
    brokers.kill(broker);
    turn.wait(2..5).await;
    brokers.launch(broker);
    // Until the controller has noticed, the dead broker is listed as in sync.
    turn.wait(4..5).await;
    brokers.are_in_sync().await;
}

pub async fn coordinator_loss(turn: Turn) {
    lose(turn, 0).await;
}

pub async fn broker_loss(mut turn: Turn) {
    let past_coordinator = turn.pick(1..BROKERS);
    lose(turn, past_coordinator).await;
}

async fn at_all_brokers(turn: &mut Turn, fault: Fault, seconds: Range<u64>) {
    let proxies = &turn.world.brokers.proxies;
    proxies.iter().for_each(|proxy| proxy.set(Some(fault)));
    turn.wait(seconds).await;
    proxies.iter().for_each(|proxy| proxy.set(None));
}

pub async fn cut_connections(mut turn: Turn) {
    at_all_brokers(&mut turn, Fault::Down, 1..4).await;
}

/// It still reaches its destinations, and what it sent arrives late.
pub async fn isolated_copy(mut turn: Turn) {
    let copy = turn.pick(NAMES).as_bytes();
    at_all_brokers(&mut turn, Fault::Hold(copy, b""), 8..11).await;
}

/// One copy can fetch, but neither commit nor keep its membership.
pub async fn unreachable_coordinator(mut turn: Turn) {
    let copy = turn.pick(NAMES).as_bytes();
    at_all_brokers(&mut turn, Fault::Hold(copy, GROUP_PREFIX.as_bytes()), 8..11).await;
}

async fn lose_answers(mut turn: Turn, request: &'static [u8]) {
    for _ in 0..5 {
        at_all_brokers(&mut turn, Fault::LoseAnswerTo(request), 0..2).await;
    }
}

pub async fn lost_commit_answer(turn: Turn) {
    lose_answers(turn, b"kollector1:").await;
}

/// Writes name their topic, like a few other requests.
pub async fn lost_write_answer(turn: Turn) {
    lose_answers(turn, COPIES_TOPIC.as_bytes()).await;
}
