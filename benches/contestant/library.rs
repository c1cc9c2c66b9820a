//! Kollector's library, with default settings but for the number of workers.

use std::time::{Duration, Instant};

use kollector::{AppManager, Config, Handler, Job, Record};
use serde_json::{Value, json};

use crate::tally::Tally;
use crate::{Result, new_name};

pub fn config(brokers: &str, job: Job) -> Config {
    let mut config = Config::new(new_name());
    config.kafka.brokers = vec![brokers.to_owned()];
    config.jobs.push(job);
    config
}

async fn wait(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn read(
    brokers: &str,
    topic: &str,
    records: u64,
    wait_ms: u64,
    workers: usize,
    jobs: usize,
) -> Result<Value> {
    let tally = Tally::new(records);
    let handler = Handler::new(move |record: Record| async move {
        if wait_ms > 0 {
            wait(wait_ms).await;
        }
        tally.add(1, record.offset() as u64);
        Ok(())
    });
    let job =
        |n| Job::new(format!("read-{n}")).topics([topic]).handler(handler.clone()).until_drained();
    let mut config = config(brokers, job(0));
    config.jobs.extend((1..jobs).map(job));
    config.scheduler.max_workers = workers;
    AppManager::new(config)?.run().await?;
    Ok(tally.result())
}

pub async fn waits(count: u64, wait_ms: u64) -> Value {
    let started = Instant::now();
    for _ in 0..count {
        wait(wait_ms).await;
    }
    json!({ "seconds": started.elapsed().as_secs_f64() })
}

pub async fn blocked(brokers: &str, topic: &str, seconds: u64) -> Result<Value> {
    let job = Job::new("blocked").topics([topic]).handler(Handler::new(|_| std::future::pending()));
    let app = AppManager::new(config(brokers, job))?;
    app.start()?;
    wait(seconds * 1000).await;
    let job = app.status().jobs.remove(0);
    Ok(json!({ "streams": job.streams, "queued": job.queued_records }))
}
