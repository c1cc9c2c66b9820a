//! A job's topic, and the records that flow into it.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use crate::brokers::Brokers;
use crate::checker::{Event, Input, Offset};
use crate::jobs::{Handler, Job};
use crate::tape::{Mark, now, tape};
use crate::until;

pub const TICK: Duration = Duration::from_millis(250);
const PARTITIONS: i32 = 4;
/// In each partition.
pub const KEYS: u16 = 200;
const RECORDS_PER_BAD_ONE: u32 = 2000;

struct Acknowledgements;

impl ClientContext for Acknowledgements {}

impl ProducerContext for Acknowledgements {
    type DeliveryOpaque = Box<Mark>;

    fn delivery(&self, result: &DeliveryResult<'_>, mark: Box<Mark>) {
        let offset = result.as_ref().map(Message::offset).map_err(|(error, _)| error);
        let offset = offset.expect("the load's producer never gives up");
        // Kafka may not name the offset of a write that it got twice.
        assert!(offset < 0 || offset == mark.number, "{mark:?} is stored at {offset}");
        let stream = &mut tape().streams[mark.stream];
        stream.acknowledged += 1;
        if stream.acknowledged == stream.inputs.len() {
            stream.events.push((now(), Event::Arrived(stream.end())));
        }
    }
}

#[derive(Default)]
pub struct Flow {
    /// `None` while no records flow.
    producer: Option<ThreadedProducer<Acknowledgements>>,
    /// On the tape, by partition.
    pub streams: Vec<usize>,
    incarnations: usize,
    /// Records that are due, and not yet sent.
    owed: usize,
    pub has_hot_key: bool,
}

pub struct Load {
    pub job: Job,
    pub flow: Mutex<Flow>,
    per_tick: usize,
}

impl Load {
    /// `rate` is that of all jobs together.
    pub fn new(job: Job, rate: f64) -> Self {
        let per_tick = (rate * job.share_of_load() * TICK.as_secs_f64()).ceil() as usize;
        Self { job, flow: Mutex::default(), per_tick }
    }

    /// Creates the topic, and lets records flow.
    pub async fn begin(&self, brokers: &Brokers) {
        {
            let mut flow = self.flow.lock();
            flow.streams.clear();
            flow.incarnations += 1;
        }
        (0..PARTITIONS).for_each(|_| self.add_stream());
        brokers.create_topic(&self.job.name(), PARTITIONS, &[]).await;
        self.resume(brokers).await;
    }

    pub fn add_stream(&self) {
        let mut flow = self.flow.lock();
        let stream = tape().add_stream(self.job, flow.incarnations - 1, flow.streams.len() as i32);
        flow.streams.push(stream);
    }

    pub async fn resume(&self, brokers: &Brokers) {
        let mut config = brokers.client();
        config.set("enable.idempotence", "true").set("message.timeout.ms", "0");
        config.set("queue.buffering.max.messages", "0").set("compression.type", "lz4");
        config.set("linger.ms", "30").set("batch.num.messages", "1000000");
        let producer: ThreadedProducer<_> = config.create_with_context(Acknowledgements).unwrap();
        let partitions = self.flow.lock().streams.len();
        let knows_all = || {
            let metadata = producer.client().fetch_metadata(Some(&self.job.name()), TICK * 4);
            metadata.is_ok_and(|it| it.topics()[0].partitions().len() == partitions)
        };
        until("a topic has its partitions", async || tokio::task::block_in_place(knows_all)).await;
        self.flow.lock().producer = Some(producer);
    }

    /// Resolves once Kafka has acknowledged all.
    pub async fn pause(&self) {
        let Some(producer) = self.flow.lock().producer.take() else { return };
        until("Kafka has the load", async || producer.in_flight_count() == 0).await;
        tokio::task::spawn_blocking(move || drop(producer));
    }

    pub fn tick(&self) {
        let mut flow = self.flow.lock();
        flow.owed += self.per_tick;
        // librdkafka spins while records wait behind a request, which would starve the brokers.
        if flow.producer.as_ref().is_none_or(|producer| producer.in_flight_count() > 0) {
            return;
        }
        let (count, has_hot_key) = (std::mem::take(&mut flow.owed), flow.has_hot_key);
        drop(flow);
        let key = || if has_hot_key && fastrand::bool() { 0 } else { fastrand::u16(..KEYS) };
        self.send((0..count).map(|_| (fastrand::usize(..), key())));
    }

    /// Each record is a number that picks its partition, and its key.
    pub fn send(&self, records: impl Iterator<Item = (usize, u16)>) {
        let (flow, topic) = (self.flow.lock(), self.job.name());
        let Some(producer) = &flow.producer else { return };
        // The times of their effects are rounded down, so they cannot be compared with a dead letter's.
        let has_coarse_times =
            matches!(self.job.handler(), Handler::File | Handler::S3 | Handler::Stdout);
        for (pick, key) in records {
            let partition = pick % flow.streams.len();
            let (stream, is_bad) =
                (flow.streams[partition], fastrand::u32(..RECORDS_PER_BAD_ONE) == 0);
            let lane = (!(is_bad && has_coarse_times)).then_some(key);
            let number = {
                let inputs = &mut tape().streams[stream].inputs;
                let offset = inputs.len() as Offset;
                inputs.push_mut(Input { offset, lane, is_bad, removal: None }).offset
            };
            let flaw = if is_bad { "no JSON " } else { "" };
            let value = format!(r#"{flaw}{{"stream":{stream},"number":{number}}}"#);
            let (key, mark) = (format!("{stream}-{key}"), Box::new(Mark { stream, number }));
            let record = BaseRecord::with_opaque_to(&topic, mark).partition(partition as i32);
            producer.send(record.key(&key).payload(&value)).map_err(|(error, _)| error).unwrap();
        }
    }
}
