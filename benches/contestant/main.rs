//! The Rust side of `scripts/bench`. Each command prints one JSON object.

mod bare;
mod data;
mod latency;
mod library;
mod order;
mod tally;
mod webhook;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    kafka: Kafka,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Kafka {
    brokers: String,
    /// A property of librdkafka for readers, as name=value
    #[arg(short = 'X')]
    properties: Vec<String>,
}

impl Kafka {
    fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.properties.iter().filter_map(|pair| pair.split_once('='))
    }
}

#[derive(Subcommand)]
enum Command {
    /// Creates and fills a topic
    Produce {
        topic: String,
        #[command(flatten)]
        contents: data::Contents,
    },
    /// Writes this many orders a second to a topic, for this long
    Trickle { topic: String, rate: u32, seconds: u32 },
    /// Deletes a topic
    Delete { topic: String },
    /// Times another program's writing of this many records to a topic of 16 partitions
    Watch { topic: String, records: u64 },
    /// Prints a port, and answers this many POSTs there, each after this long
    Webhook {
        records: u64,
        wait_ms: u64,
        /// The percentage of orders that get a 500 at first
        #[arg(default_value_t = 0)]
        failing: u64,
    },
    /// Counts the lines under a path, and sums their order ids
    Digest { path: PathBuf },
    /// Reads a topic with librdkafka's batch call, copying the values out
    Bare { topic: String, records: u64 },
    /// Reads a topic through the library
    Library(library::Reading),
    /// Waits as that handler does, this many times in a row
    Waits { count: u64, wait_ms: u64 },
    /// Reads a topic through the library, with a handler that never answers
    Blocked { topic: String, seconds: u64 },
    /// Times this many records a second from the producer to the handler
    Latency { topic: String, reader: latency::Reader, rate: u64 },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { kafka, command } = Arguments::parse();
    let brokers = &kafka.brokers;
    let result = match command {
        Command::Produce { topic, contents } => data::produce(brokers, &topic, contents).await?,
        Command::Trickle { topic, rate, seconds } => data::trickle(brokers, &topic, rate, seconds)?,
        Command::Delete { topic } => data::delete_topic(brokers, &topic).await?,
        Command::Watch { topic, records } => data::watch(brokers, &topic, records)?,
        Command::Webhook { records, wait_ms, failing } => {
            webhook::serve(records, wait_ms, failing).await?
        }
        Command::Digest { path } => data::digest(&path)?,
        Command::Bare { topic, records } => bare::read(&kafka, &topic, records)?,
        Command::Library(reading) => library::read(&kafka, reading).await?,
        Command::Waits { count, wait_ms } => library::waits(count, wait_ms).await,
        Command::Blocked { topic, seconds } => library::blocked(&kafka, &topic, seconds).await?,
        Command::Latency { topic, reader, rate } => {
            latency::measure(&kafka, &topic, reader, rate).await?
        }
    };
    println!("{result}");
    Ok(())
}

/// Picks that percentage of all numbers, scattered as by chance. `Peer.java` picks the same.
fn is_among(percent: u64, number: u64) -> bool {
    let scattered = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    percent > 0
        && ((scattered ^ scattered >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) % 100 < percent
}

fn new_name() -> String {
    format!("bench-{:016x}", fastrand::u64(..))
}
