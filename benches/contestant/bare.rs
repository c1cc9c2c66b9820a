//! The limit: librdkafka alone, with no group, order, ledger or commit.

use std::ffi::CString;
use std::hint::black_box;
use std::ptr;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::Value;

use crate::tally::Tally;
use crate::{Kafka, Result, new_name};

const BATCH: usize = 4096;

/// A consumer, and all of the topic's partitions from their beginning.
pub fn connect(kafka: &Kafka, topic: &str) -> Result<(BaseConsumer, TopicPartitionList)> {
    let mut config = ClientConfig::new();
    kafka.properties().for_each(|(name, value)| _ = config.set(name, value));
    let consumer: BaseConsumer = config
        .set("bootstrap.servers", &kafka.brokers)
        .set("group.id", new_name())
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "5")
        .set("enable.metrics.push", "false")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in
        consumer.fetch_metadata(Some(topic), Duration::from_secs(10))?.topics()[0].partitions()
    {
        partitions.add_partition_offset(topic, partition.id(), Offset::Offset(0))?;
    }
    Ok((consumer, partitions))
}

pub fn read(kafka: &Kafka, topic: &str, records: u64) -> Result<Value> {
    let ((consumer, partitions), tally) = (connect(kafka, topic)?, Tally::new(records));
    let (client, name) = (consumer.client().native_ptr(), CString::new(topic)?);
    let (mut messages, mut values) = ([ptr::null_mut(); BATCH], Vec::<u8>::new());
    // SAFETY: the client outlives the queues, and each message is freed once, after its last use.
    unsafe {
        let data = rd_kafka_queue_new(client);
        for partition in partitions.elements() {
            let queue = rd_kafka_queue_get_partition(client, name.as_ptr(), partition.partition());
            rd_kafka_queue_forward(queue, data);
        }
        consumer.assign(&partitions)?;
        while !tally.is_complete() {
            let count =
                rd_kafka_consume_batch_queue(data, 5, messages.as_mut_ptr(), BATCH) as usize;
            let mut sum_of_offsets = 0;
            values.clear();
            for &message in &messages[..count] {
                values.extend_from_slice(std::slice::from_raw_parts(
                    (*message).payload.cast(),
                    (*message).len,
                ));
                sum_of_offsets += (*message).offset as u64;
                rd_kafka_message_destroy(message);
            }
            black_box(&values);
            tally.add(count as u64, sum_of_offsets);
        }
    }
    // Closing would wait for the queues above, and the process is about to end.
    std::mem::forget(consumer);
    Ok(tally.result())
}
