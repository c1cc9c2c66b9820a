//! Making the topics, and checking what was written from them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_json::{Value, json};

use crate::{Result, tally};

const KEYS: usize = 100_000;
const VALUE_BYTES: usize = 211;
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn create_topic(brokers: &str, topic: &str, partitions: i32) -> Result<()> {
    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
    let created = admin.create_topics([&new], &AdminOptions::new()).await?.remove(0);
    Ok(created.map(drop).map_err(|(_, code)| code)?)
}

fn order(id: u64, customer: usize, random: &mut fastrand::Rng) -> String {
    let mut order = format!(
        concat!(
            r#"{{"order_id":{},"customer":"customer-{:06}","quantity":{},"total":{}.{:02},"#,
            r#""placed_at":"2027-01-02T{:02}:{:02}:{:02}.{:03}Z","status":"{}","country":"{}","note":""#
        ),
        id,
        customer,
        random.u8(1..20),
        random.u16(1..2000),
        random.u8(..100),
        random.u8(..24),
        random.u8(..60),
        random.u8(..60),
        random.u16(..1000),
        ["new", "paid", "packed", "shipped"][random.usize(..4)],
        ["DE", "US", "JP", "BR", "IN", "FR"][random.usize(..6)],
    );
    while order.len() < VALUE_BYTES - 2 {
        order += ["leave ", "at ", "the ", "door ", "gift ", "wrap ", "call ", "first "]
            [random.usize(..8)];
    }
    order.truncate(VALUE_BYTES - 2);
    order + "\"}"
}

pub async fn produce(
    brokers: &str,
    topic: &str,
    partitions: i32,
    records: u64,
    skew: f64,
) -> Result<Value> {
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
    let totals: Vec<f64> = (1..=KEYS).scan(0.0, add_weight).collect();
    let (mut random, mut counts) = (fastrand::Rng::with_seed(1), vec![0u64; KEYS]);
    for id in 0..records {
        let point = random.f64() * totals[KEYS - 1];
        let customer = totals.partition_point(|total| *total < point);
        counts[customer] += 1;
        let (key, value) = (format!("customer-{customer:06}"), order(id, customer, &mut random));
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
    }))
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
            let line = line?;
            let after = line.split_once("order_id").ok_or("a line holds no order")?.1;
            let digits = after.split(|it: char| !it.is_ascii_digit()).find(|it| !it.is_empty());
            let id: u128 = digits.unwrap_or_default().parse()?;
            (lines, sum, squares) = (lines + 1, sum + id, squares + id * id);
        }
    }
    Ok(json!({ "records": lines, "sum": sum.to_string(), "squares": squares.to_string() }))
}
