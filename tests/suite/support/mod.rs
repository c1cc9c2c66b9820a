mod admin;
mod browser;
mod bucket;
mod database;
mod kafka;
mod offline;
mod proxy;
mod python;
mod service;
mod web;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use admin::*;
pub use browser::*;
pub use bucket::*;
pub use database::*;
pub use kafka::*;
use kollector::{AppManager, Config, Handler, Job, JobStatus, Record, Retry};
pub use offline::*;
pub use proxy::*;
pub use python::*;
pub use service::*;
use tokio::time::{Instant, sleep};
pub use web::*;

/// No test is about speed, so this only has to end one that hangs.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn wall() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn quick_retry(attempts: u32) -> Retry {
    Retry { attempts, backoff: millis(10), max_backoff: millis(50) }
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        sleep(millis(20)).await;
    }
}

pub fn started(mut config: Config, job: Job) -> AppManager {
    config.jobs.push(job);
    let app = AppManager::new(config).unwrap();
    app.start().unwrap();
    app
}

pub async fn drain(config: Config, job: Job) -> Result<(), kollector::Error> {
    let app = started(config, job.until_drained());
    tokio::time::timeout(PATIENCE, app.run()).await.expect("it drains or fails")
}

/// The status of an app's only job.
pub fn status(app: &AppManager) -> JobStatus {
    app.status().jobs.remove(0)
}

pub fn says(app: &AppManager, words: &str) -> bool {
    status(app).reasons.iter().any(|reason| reason.to_string().contains(words))
}

/// The records that handlers have seen, in order.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<Record>>>);

impl Seen {
    pub fn push(&self, record: &Record) {
        self.0.lock().unwrap().push(record.clone());
    }

    pub fn handler(&self) -> Handler {
        let seen = self.clone();
        Handler::new(move |record| {
            seen.push(&record);
            async { Ok(()) }
        })
    }

    pub fn records(&self) -> Vec<Record> {
        self.0.lock().unwrap().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn sorted_offsets(&self) -> Vec<i64> {
        let mut offsets: Vec<i64> = self.records().iter().map(Record::offset).collect();
        offsets.sort();
        offsets
    }

    /// Each key's offsets rise, which also rules out repeats.
    pub fn assert_once_in_key_order(&self, count: usize) {
        let (records, mut last) = (self.records(), BTreeMap::new());
        for record in &records {
            let before = last.insert((record.partition(), record.key()), record.offset());
            assert!(before < Some(record.offset()), "{record:?} came after offset {before:?}");
        }
        assert_eq!(records.len(), count);
    }
}

/// Holds calls until it is opened.
#[derive(Clone, Default)]
pub struct Latch(tokio::sync::watch::Sender<bool>);

impl Latch {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|is_open| *is_open).await.unwrap();
    }

    /// Records for which `held` is true wait for the latch; all are then seen.
    pub fn handler(&self, seen: &Seen, held: fn(&Record) -> bool) -> Handler {
        let (latch, seen) = (self.clone(), seen.clone());
        Handler::new(move |record| {
            let (latch, seen) = (latch.clone(), seen.clone());
            async move {
                if held(&record) {
                    latch.opened().await;
                }
                seen.push(&record);
                Ok(())
            }
        })
    }
}
