//! Making the topics, and checking what was written from them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::order::{Format, order};
use crate::{Result, tally};

const PATIENCE: Duration = Duration::from_secs(120);

fn admin(brokers: &str) -> Result<AdminClient<DefaultClientContext>> {
    Ok(ClientConfig::new().set("bootstrap.servers", brokers).create()?)
}

pub async fn delete_topic(brokers: &str, topic: &str) -> Result<Value> {
    let deleted = admin(brokers)?.delete_topics(&[topic], &AdminOptions::new()).await?.remove(0);
    Ok(deleted.map(|_| json!({})).map_err(|(_, code)| code)?)
}

pub fn watch(brokers: &str, topic: &str, records: u64) -> Result<Value> {
    let consumer: BaseConsumer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    let (mut ends, tally, mut seen) = (TopicPartitionList::new(), tally::Tally::new(records), 0);
    ends.add_partition_range(topic, 0, 15);
    ends.set_all_offsets(Offset::End)?;
    while !tally.is_complete() {
        let found = consumer.offsets_for_times(ends.clone(), PATIENCE)?;
        let total =
            found.elements().iter().filter_map(|it| it.offset().to_raw()).sum::<i64>() as u64;
        tally.add(total - std::mem::replace(&mut seen, total), 0);
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(tally.result())
}

pub async fn create_topic(brokers: &str, topic: &str, partitions: i32) -> Result<()> {
    let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
    let created = admin(brokers)?.create_topics([&new], &AdminOptions::new()).await?.remove(0);
    Ok(created.map(drop).map_err(|(_, code)| code)?)
}

/// A topic's contents. Key i has the weight i^-skew
#[derive(clap::Args)]
pub struct Contents {
    partitions: i32,
    records: u64,
    skew: f64,
    value_bytes: usize,
    keys: usize,
    format: Format,
}

pub async fn produce(brokers: &str, topic: &str, contents: Contents) -> Result<Value> {
    let Contents { partitions, records, skew, value_bytes, keys, format } = contents;
    create_topic(brokers, topic, partitions).await?;
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("enable.idempotence", "true")
        .set("compression.type", "lz4")
        .set("linger.ms", "50")
        .set("partitioner", "murmur2_random")
        .create()?;
    let add_weight = |total: &mut f64, rank: usize| {
        *total += (rank as f64).powf(-skew);
        Some(*total)
    };
    let totals: Vec<f64> = (1..=keys).scan(0.0, add_weight).collect();
    let (mut random, mut counts) = (fastrand::Rng::with_seed(1), vec![0u64; keys]);
    let mut latest = vec![None; keys];
    for id in 0..records {
        let point = random.f64() * totals[keys - 1];
        let customer = totals.partition_point(|total| *total < point);
        (counts[customer], latest[customer]) = (counts[customer] + 1, Some(id));
        let key = format!("customer-{customer:06}");
        let value = order(format, id, &key, value_bytes, &mut random);
        while producer.send(BaseRecord::to(topic).key(&key).payload(&value)).is_err() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    producer.flush(PATIENCE)?;

    let end = |partition| {
        producer.client().fetch_watermarks(topic, partition, PATIENCE).map(|(_, end)| end as u64)
    };
    let ends = (0..partitions).map(end).collect::<std::result::Result<Vec<u64>, _>>()?;
    Ok(json!({
        "records": ends.iter().sum::<u64>(),
        "checksum": tally::checksum(ends.iter().map(|end| end * end.saturating_sub(1) / 2).sum()),
        "hottest": counts.iter().max(),
        "latest": [latest.iter().flatten().count() as u64, latest.iter().flatten().sum::<u64>()],
    }))
}

/// From a value, or from an envelope in which it is escaped.
pub fn order_id(text: &[u8]) -> Option<u64> {
    let after = &text[memchr::memmem::find(text, b"order_id")?..];
    let digits = after.split(|it| !it.is_ascii_digit()).find(|it| !it.is_empty())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Squares are summed too, so that a lost record and a repeated one cannot cancel out.
pub fn digest(path: &Path) -> Result<Value> {
    let (mut paths, mut lines, mut sum, mut squares) = (vec![path.to_owned()], 0u64, 0u128, 0u128);
    while let Some(path) = paths.pop() {
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        } else if path.is_dir() {
            paths.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            continue;
        }
        for line in BufReader::new(File::open(path)?).lines() {
            let id = u128::from(order_id(line?.as_bytes()).ok_or("a line holds no order")?);
            (lines, sum, squares) = (lines + 1, sum + id, squares + id * id);
        }
    }
    Ok(json!({ "records": lines, "sum": sum.to_string(), "squares": squares.to_string() }))
}
