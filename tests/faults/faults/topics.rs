//! What Kafka and its operators do to topics.

use std::collections::HashSet;

use rdkafka::admin::{AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset as Position, TopicPartitionList};
use rustix::process::Signal;
use tokio::sync::Mutex;

use super::Turn;
use crate::brokers::{insist, options};
use crate::checker::{Event, Removal};
use crate::fleet::COPIES;
use crate::jobs::{Handler, Job};
use crate::load::Load;
use crate::tape::{now, tape};
use crate::until;

/// Two faults must not pause and resume one load at once.
static RESHAPING: Mutex<()> = Mutex::const_new(());

/// Frozen copies fall behind.
fn signal_all(turn: &Turn, signal: Signal) {
    (0..COPIES).for_each(|copy| turn.world.fleet.signal(copy, signal));
}

/// Marks the uncommitted records that Kafka may remove. Returns the partitions' ends.
fn mark_unread(load: &Load, removal: Removal) -> TopicPartitionList {
    let (streams, mut ends) = (load.flow.lock().streams.clone(), TopicPartitionList::new());
    for stream in streams {
        let stream = &mut tape().streams[stream];
        let (committed, end) = (stream.committed, stream.end());
        let mut later_keys = HashSet::new();
        for input in stream.inputs.iter_mut().rev().take_while(|it| it.offset >= committed) {
            let is_superseded = !later_keys.insert(input.lane);
            if input.offset < end && (is_superseded || removal == Removal::Deleted) {
                input.removal = Some(removal);
            }
        }
        ends.add_partition_offset(&load.job.name(), stream.partition, Position::Offset(end))
            .unwrap();
    }
    ends
}

pub async fn compaction(mut turn: Turn) {
    let (load, admin) =
        (turn.world.load(turn.pick(Job::with(&[Handler::Http]))), &turn.world.brokers.admin);
    let name = load.job.name();
    let configure = async |settings: &[(&str, &str)]| {
        let config = AlterConfig::new(ResourceSpecifier::Topic(&name));
        let config = settings.iter().fold(config, |config, (name, value)| config.set(name, value));
        let alter = async || admin.alter_configs([&config], &options()).await;
        insist("a topic is configured", Code::NoError, alter).await;
    };
    signal_all(&turn, Signal::STOP);
    configure(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "500"),
        ("min.cleanable.dirty.ratio", "0"),
    ])
    .await;
    turn.wait(4..5).await;
    configure(&[]).await;
    turn.wait(0..1).await;
    mark_unread(load, Removal::Compacted);
    signal_all(&turn, Signal::CONT);
}

/// The log's start passes the commit.
pub async fn retention(mut turn: Turn) {
    let (load, admin) = (turn.world.load(turn.pick(Job::all())), &turn.world.brokers.admin);
    signal_all(&turn, Signal::STOP);
    turn.wait(1..3).await;
    let ends = mark_unread(load, Removal::Deleted);
    until("records are deleted", async || {
        let deleted = admin.delete_records(&ends, &options()).await;
        deleted.is_ok_and(|it| it.elements().iter().all(|it| it.error().is_ok()))
    })
    .await;
    signal_all(&turn, Signal::CONT);
}

pub async fn recreated_topic(mut turn: Turn) {
    let _alone = RESHAPING.lock().await;
    let (load, brokers) = (turn.world.load(turn.pick(Job::all())), &turn.world.brokers);
    signal_all(&turn, Signal::STOP);
    turn.wait(0..1).await;
    load.pause().await;
    mark_unread(load, Removal::Deleted);
    let delete = async || brokers.admin.delete_topics(&[&load.job.name()], &options()).await;
    insist("a topic is deleted", Code::UnknownTopicOrPartition, delete).await;
    for stream in load.flow.lock().streams.iter() {
        tape().streams[*stream].events.push((now(), Event::Arrived(0)));
    }
    // The copies see the topic missing, or only its successor.
    if turn.random.bool() {
        signal_all(&turn, Signal::CONT);
        turn.wait(1..3).await;
    }
    load.begin(brokers).await;
    turn.wait(0..2).await;
    signal_all(&turn, Signal::CONT);
}

pub async fn new_partition(mut turn: Turn) {
    let _alone = RESHAPING.lock().await;
    let (load, brokers) = (turn.world.load(turn.pick(Job::all())), &turn.world.brokers);
    load.pause().await;
    let name = load.job.name();
    let more = NewPartitions::new(&name, load.flow.lock().streams.len() + 1);
    let add = async || brokers.admin.create_partitions([&more], &options()).await;
    insist("a partition is added", Code::InvalidPartitions, add).await;
    load.add_stream();
    load.resume(brokers).await;
}
