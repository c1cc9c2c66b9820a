//! A thousand slow, unreliable calls at once, even on one partition, with each key in order.
//!
//! ```sh
//! cargo run --release --example ordered_calls -- 127.0.0.1:9092 orders
//! ```
//!
//! It prints each record's offset and key as its call succeeds. A record whose value is `stuck`
//! never does: kill the process behind one, and see how little the next run repeats.

use std::time::Duration;

use kollector::{AppManager, Config, Failure, Handler, Job, Outcome, Record, Retry};

async fn call_slow_service(record: Record) -> Outcome {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await;
    if record.value() == Some(b"stuck") || fastrand::u8(..100) < 5 {
        return Err(Failure::retry("the service is busy"));
    }
    println!("{} {}", record.offset(), record.key().unwrap_or_default().escape_ascii());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [brokers, topic] = &arguments[..] else {
        return Err("give the brokers and a topic".into());
    };

    let mut config = Config::new(format!("example.{topic}"));
    config.kafka.brokers = vec![brokers.clone()];
    config.scheduler.max_workers = 1000;
    let app = AppManager::new(config)?;
    let retry = Retry { attempts: 1000, ..Retry::default() };
    app.register_job(
        Job::new("calls").topics([topic]).retry(retry).handler(Handler::new(call_slow_service)),
    )?;

    let watched = app.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            for job in watched.status().jobs {
                eprintln!(
                    "{} running, {} done, {} retried",
                    job.running, job.done, job.failed_calls
                );
            }
        }
    });
    Ok(app.run().await?)
}
