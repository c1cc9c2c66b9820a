//! Making the topics, and checking what was written from them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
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
    let (admin, began) = (admin(brokers)?, Instant::now());
    admin.create_topics([&new], &AdminOptions::new()).await?.remove(0).map_err(|(_, code)| code)?;
    // Its partitions get their leaders a little later.
    for partition in 0..partitions {
        while let Err(error) = admin.inner().fetch_watermarks(topic, partition, PATIENCE) {
            if began.elapsed() > PATIENCE {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(())
}

/// A topic's contents. Key i has the weight i^-skew
#[derive(clap::Args)]
pub struct Contents {
    partitions: i32,
    records: u64,
    #[arg(long, default_value_t = 0.0)]
    skew: f64,
    /// Of each value, as JSON
    #[arg(long, default_value_t = 211)]
    size: usize,
    /// With none, records have no key
    #[arg(long, default_value_t = 100_000)]
    keys: usize,
    #[arg(long, default_value = "json")]
    values: Format,
    #[arg(long, default_value = "lz4")]
    codec: String,
    #[arg(long, default_value_t = 0)]
    headers: usize,
}

pub async fn produce(brokers: &str, topic: &str, contents: Contents) -> Result<Value> {
    let Contents { partitions, records, skew, size, keys, values, codec, headers } = contents;
    let (has_keys, keys) = (keys > 0, keys.max(1));
    create_topic(brokers, topic, partitions).await?;
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("enable.idempotence", "true")
        .set("compression.type", codec)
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
    let names = Vec::from_iter((0..headers).map(|number| format!("x-header-{number}")));
    for id in 0..records {
        let point = random.f64() * totals[keys - 1];
        let customer = totals.partition_point(|total| *total < point);
        (counts[customer], latest[customer]) = (counts[customer] + 1, Some(id));
        let key = format!("customer-{customer:06}");
        let value = order(values, id, &key, size, &mut random);
        let mut record = BaseRecord::to(topic).payload(&value);
        record.key = has_keys.then_some(&key);
        record.headers = (headers > 0).then(|| {
            names.iter().fold(OwnedHeaders::new(), |all, name| {
                all.insert(Header { key: name, value: Some(&key) })
            })
        });
        while let Err((_, refused)) = producer.send(record) {
            record = refused;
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

pub fn trickle(brokers: &str, topic: &str, rate: u32, seconds: u32) -> Result<Value> {
    let producer: ThreadedProducer<DefaultProducerContext> =
        ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    for id in 0..rate * seconds {
        let key = format!("customer-{id:06}");
        let value = order(Format::Json, id.into(), &key, 211, &mut fastrand::Rng::with_seed(1));
        producer.send(BaseRecord::to(topic).key(&key).payload(&value)).map_err(|(why, _)| why)?;
        std::thread::sleep(Duration::from_secs(1) / rate);
    }
    producer.flush(PATIENCE)?;
    Ok(json!({ "records": rate * seconds }))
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
