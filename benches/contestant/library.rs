//! Kollector's library, with default settings but for the number of workers.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use kollector::{AppManager, Config, Failure, Handler, Job, Record};
use serde_json::{Value, json};

use crate::tally::Tally;
use crate::{Kafka, Result, is_among, new_name};

pub fn config(kafka: &Kafka, job: Job) -> Result<Config> {
    let mut config = Config::new(new_name());
    config.kafka.brokers = vec![kafka.brokers.clone()];
    kafka.properties().try_for_each(|(name, value)| config.kafka.set_property(name, value))?;
    config.jobs.push(job);
    Ok(config)
}

async fn wait(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

#[derive(clap::Args)]
pub struct Reading {
    topic: String,
    /// Of all jobs together
    records: u64,
    /// How long the handler waits
    #[arg(default_value_t = 0)]
    wait_ms: u64,
    #[arg(default_value_t = 100)]
    workers: usize,
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    #[arg(long, default_value_t = 1)]
    copies: usize,
    /// The percentage of records whose first attempt fails
    #[arg(long, default_value_t = 0)]
    failing: u64,
}

pub async fn read(kafka: &Kafka, reading: Reading) -> Result<Value> {
    let Reading { topic, records, wait_ms, workers, jobs, copies, failing } = reading;
    let tally = Tally::new(records);
    let handler = Handler::new(move |record: Record| async move {
        if wait_ms > 0 {
            wait(wait_ms).await;
        }
        if is_among(failing, record.offset() as u64) && record.attempt() == 1 {
            return Err(Failure::retry("not this time"));
        }
        tally.add(1, record.offset() as u64);
        Ok(())
    });
    let job =
        |n| Job::new(format!("read-{n}")).topics([&topic]).handler(handler.clone()).until_drained();
    let mut config = config(kafka, job(0))?;
    config.jobs.extend((1..jobs).map(job));
    config.scheduler.max_workers = workers;
    try_join_all((0..copies).map(async |_| AppManager::new(config.clone())?.run().await)).await?;
    Ok(tally.result())
}

pub async fn waits(count: u64, wait_ms: u64) -> Value {
    let started = Instant::now();
    for _ in 0..count {
        wait(wait_ms).await;
    }
    json!({ "seconds": started.elapsed().as_secs_f64() })
}

pub async fn blocked(kafka: &Kafka, topic: &str, seconds: u64) -> Result<Value> {
    let job = Job::new("blocked").topics([topic]).handler(Handler::new(|_| std::future::pending()));
    let app = AppManager::new(config(kafka, job)?)?;
    app.start()?;
    wait(seconds * 1000).await;
    let job = app.status().jobs.remove(0);
    Ok(json!({ "streams": job.streams, "queued": job.queued_records }))
}
