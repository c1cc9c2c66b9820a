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
    brokers: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Creates and fills a topic
    Produce {
        topic: String,
        #[command(flatten)]
        contents: data::Contents,
    },
    /// Deletes a topic
    Delete { topic: String },
    /// Times another program's writing of this many records to a topic of 16 partitions
    Watch { topic: String, records: u64 },
    /// Prints a port, and answers this many POSTs there, each after this long
    Webhook { records: u64, wait_ms: u64 },
    /// Counts the lines under a path, and sums their order ids
    Digest { path: PathBuf },
    /// Reads a topic with librdkafka's batch call, copying the values out
    Bare { topic: String, records: u64 },
    /// Reads a topic through the library, with a handler that waits this long
    Library {
        topic: String,
        records: u64,
        wait_ms: u64,
        workers: usize,
        #[arg(default_value_t = 1)]
        jobs: usize,
    },
    /// Waits as that handler does, this many times in a row
    Waits { count: u64, wait_ms: u64 },
    /// Reads a topic through the library, with a handler that never answers
    Blocked { topic: String, seconds: u64 },
    /// Times 10,000 records a second from the producer to the handler
    Latency { topic: String, reader: latency::Reader },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { brokers, command } = Arguments::parse();
    let result = match command {
        Command::Produce { topic, contents } => data::produce(&brokers, &topic, contents).await?,
        Command::Delete { topic } => data::delete_topic(&brokers, &topic).await?,
        Command::Watch { topic, records } => data::watch(&brokers, &topic, records)?,
        Command::Webhook { records, wait_ms } => webhook::serve(records, wait_ms).await?,
        Command::Digest { path } => data::digest(&path)?,
        Command::Bare { topic, records } => bare::read(&brokers, &topic, records)?,
        Command::Library { topic, records, wait_ms, workers, jobs } => {
            library::read(&brokers, &topic, records, wait_ms, workers, jobs).await?
        }
        Command::Waits { count, wait_ms } => library::waits(count, wait_ms).await,
        Command::Blocked { topic, seconds } => library::blocked(&brokers, &topic, seconds).await?,
        Command::Latency { topic, reader } => latency::measure(&brokers, &topic, reader).await?,
    };
    println!("{result}");
    Ok(())
}

fn new_name() -> String {
    format!("bench-{:016x}", fastrand::u64(..))
}
