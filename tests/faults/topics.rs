//! Reading commits, dead letters and copied records from Kafka, with the brokers' own times.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use bytes::Buf;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset as Position, TopicPartitionList};

use crate::brokers::{Brokers, OFFSETS_TOPIC};
use crate::checker::{Commit, Event, Offset};
use crate::jobs::{COPIES_TOPIC, DEAD_TOPIC, Job};
use crate::tape::{Mark, since_start, tape};
use crate::until;

const PARTITIONS: [(&str, i32); 3] = [(COPIES_TOPIC, 3), (DEAD_TOPIC, 1), (OFFSETS_TOPIC, 1)];

pub async fn create(brokers: &Brokers) {
    for (name, partitions) in &PARTITIONS[..2] {
        brokers
            .create_topic(name, *partitions, &[("message.timestamp.type", "LogAppendTime")])
            .await;
    }
}

pub struct Watcher(Arc<BaseConsumer>);

impl Watcher {
    pub async fn start(brokers: &Brokers) -> Self {
        let mut config = brokers.client();
        config.set("group.id", "watcher").set("enable.auto.commit", "false");
        config.set("auto.offset.reset", "error").set("fetch.queue.backoff.ms", "10");
        let consumer: Arc<BaseConsumer> = Arc::new(config.create().unwrap());
        until("there is a coordinator", async || brokers.coordinator().is_some()).await;
        let mut list = TopicPartitionList::new();
        PARTITIONS.iter().for_each(|(name, count)| list.add_partition_range(name, 0, count - 1));
        list.set_all_offsets(Position::Offset(0)).unwrap();
        consumer.assign(&list).unwrap();
        let polled = consumer.clone();
        std::thread::spawn(move || {
            let mut topic_ids = BTreeMap::new();
            polled.iter().flatten().for_each(|message| note(&message, &mut topic_ids));
        });
        Self(consumer)
    }

    /// Resolves once it has read all that there is.
    pub async fn catch_up(&self) {
        let has_caught_up = || {
            self.0.position().unwrap().elements().iter().all(|at| {
                let ends =
                    self.0.fetch_watermarks(at.topic(), at.partition(), Duration::from_secs(2));
                ends.is_ok_and(|(_, end)| end == 0 || at.offset().to_raw() >= Some(end))
            })
        };
        until("all effects are read", async || tokio::task::block_in_place(has_caught_up)).await;
    }
}

/// Those that each job's commits have named, in order.
type TopicIds = BTreeMap<Job, Vec<String>>;

fn note(message: &BorrowedMessage<'_>, topic_ids: &mut TopicIds) {
    let Some(value) = message.payload() else { return };
    let time = since_start(message.timestamp().to_millis().expect("brokers set times"));
    match message.topic() {
        COPIES_TOPIC => tape().effect(time, Mark::ending(value)),
        DEAD_TOPIC => {
            let Mark { stream, number } = Mark::ending(value);
            tape().streams[stream].events.push((time, Event::Dead(number)));
        }
        _ => _ = note_commit(message.key().unwrap_or_default(), value, topic_ids),
    }
}

fn take_text<'a>(bytes: &mut &'a [u8], len: usize) -> &'a str {
    str::from_utf8(bytes.split_off(..len).unwrap()).unwrap()
}

/// The layouts are Kafka's `OffsetCommitKey`, and version 4 of its `OffsetCommitValue`.
fn note_commit(mut key: &[u8], mut value: &[u8], topic_ids: &mut TopicIds) -> Option<()> {
    if key.get_i16() != 1 {
        return None;
    }
    let [_group, topic] = [(); 2].map(|()| {
        let len = key.get_u16().into();
        take_text(&mut key, len)
    });
    let (job, partition) = (Job::named(topic)?, key.get_i32());
    assert_eq!(value.get_i16(), 4, "this broker stores commits in another version");
    let (offset, _leader_epoch) = (value.get_i64(), value.get_i32());
    let len_and_one = match usize::from(value.get_u8()) {
        low @ 128.. => low - 128 + 128 * usize::from(value.get_u8()),
        whole => whole,
    };
    let (metadata, time) = (take_text(&mut value, len_and_one - 1), since_start(value.get_i64()));

    let ["kollector1", topic_id, _, ranges, _] = Vec::from_iter(metadata.split(':'))[..] else {
        panic!("{topic} has the commit metadata {metadata:?}");
    };
    let known = topic_ids.entry(job).or_default();
    if !known.iter().any(|it| it == topic_id) {
        known.push(topic_id.into());
    }
    let place = (job, known.iter().position(|it| it == topic_id)?, partition);
    let mut tape = tape();
    tape.longest_metadata = tape.longest_metadata.max(metadata.len());
    let stream =
        tape.streams.iter_mut().find(|it| (it.job, it.incarnation, it.partition) == place)?;
    stream.committed = offset;
    stream.events.push((time, Event::Committed(Box::new(read_ranges(offset, ranges)))));
    Some(())
}

/// Read here again, so that a fault in Kollector's coding cannot hide itself.
fn read_ranges(offset: Offset, text: &str) -> Commit {
    let bytes = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(text).unwrap();
    let digits: String = bytes.iter().map(|byte| format!("{byte:08b}")).collect();
    let (mut rest, mut bounds) = (digits.as_str(), vec![offset]);
    while let Some(zeros) = rest.find('1') {
        let number;
        (number, rest) = rest.split_at(2 * zeros + 1);
        bounds.push(bounds[bounds.len() - 1] + Offset::from_str_radix(number, 2).unwrap());
    }
    Commit { offset, finished: bounds[1..].chunks(2).map(|pair| pair[0]..pair[1]).collect() }
}
