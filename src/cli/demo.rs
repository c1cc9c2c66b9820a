//! `kollector demo`: two jobs on librdkafka's embedded broker, with generated orders.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use tokio::time::{interval, sleep};

use super::Failed;
use crate::app::{AppManager, Config, Job};
use crate::handler::{FileOutput, Handler};
use crate::model::{Failure, Outcome};
use crate::policy::Retry;
use crate::record::{Format, Record};
use crate::source::KafkaSource;

const INTRODUCTION: &str = "\
An embedded broker gets 1,000 orders a second on 4 partitions. Two jobs read them:
  archive  writes each order to files, exactly once
  notify   calls a closure that takes 50 ms and fails 1 call in 20, each customer in order
One order in 1,000 is not JSON, and `notify` sends it to dead letters.

second  workers   archived   notified  running  retried  dead";

const ORDERS_PER_TICK: u64 = 20;
const TICK: Duration = Duration::from_millis(20);

impl From<KafkaError> for Failed {
    fn from(error: KafkaError) -> Self {
        Self::Running(format!("the embedded broker failed: {error}"))
    }
}

pub(super) async fn demo(seconds: u32) -> Result<(), Failed> {
    let broker = MockCluster::new(1)?;
    for topic in ["orders", "demo.archive.dead", "demo.notify.dead"] {
        broker.create_topic(topic, 4, 1)?;
    }
    let producer =
        ClientConfig::new().set("bootstrap.servers", broker.bootstrap_servers()).create()?;
    let folder = std::env::temp_dir().join(format!("kollector-demo-{:08x}", fastrand::u32(..)));
    let app = AppManager::new(
        config(broker.bootstrap_servers(), &folder)
            .map_err(|it| Failed::Running(it.to_string()))?,
    )?;

    writeln!(stdout(), "{INTRODUCTION}")?;
    let show = async {
        let shown = tokio::select! {
            shown = report(&app, seconds) => shown,
            failed = send_orders(&producer) => failed,
        };
        app.shutdown().await?;
        shown
    };
    tokio::pin!(show);
    // A signal ends `run`, and with it the show.
    tokio::select! {
        biased;
        ran = app.run() => ran?,
        shown = &mut show => shown?,
    }
    writeln!(
        stdout(),
        "\nBoth jobs drained and committed. The archive is in {}",
        folder.display()
    )?;
    Ok(writeln!(stdout(), "Next: `kollector init` writes an appdata.toml for your own cluster.")?)
}

fn config(brokers: String, folder: &Path) -> Result<Config, crate::model::Problem> {
    let mut config = Config::new("demo");
    config.kafka.brokers = vec![brokers];
    // The embedded broker takes seconds to form a classic group, and never ends a fetch early.
    config.kafka.set_property("group.protocol", "consumer")?;
    config.kafka.set_property("fetch.wait.max.ms", "10")?;

    let mut files = FileOutput::new(&format!("{}/{{topic}}/{{date}}", folder.display()))?;
    files.max_age = Duration::from_secs(5);
    let orders = KafkaSource { format: Format::Json, ..KafkaSource::new(["orders"]) };
    let retry = Retry { backoff: Duration::from_millis(100), ..Retry::default() };
    config.jobs = vec![
        Job::new("archive").topics(["orders"]).handler(Handler::file(files)),
        Job::new("notify").source(orders).retry(retry).handler(Handler::new(notify)),
    ];
    Ok(config)
}

async fn notify(_order: Record) -> Outcome {
    sleep(Duration::from_millis(50)).await;
    if fastrand::u8(..20) == 0 { Err(Failure::retry("the mail server is busy")) } else { Ok(()) }
}

async fn send_orders(producer: &ThreadedProducer<DefaultProducerContext>) -> Result<(), Failed> {
    let mut ticks = interval(TICK);
    for id in 0u64.. {
        if id % ORDERS_PER_TICK == 0 {
            ticks.tick().await;
        }
        let customer = format!("customer-{}", fastrand::u32(..500));
        let order =
            serde_json::json!({ "id": id, "customer": customer, "total": fastrand::u32(5..500) });
        let value = if id % 1000 == 999 { "<garbled>".into() } else { order.to_string() };
        producer
            .send(BaseRecord::to("orders").key(&customer).payload(&value))
            .map_err(|(error, _)| error)?;
    }
    Ok(())
}

async fn report(app: &AppManager, seconds: u32) -> Result<(), Failed> {
    for second in 1..=seconds {
        sleep(Duration::from_secs(1)).await;
        let status = app.status();
        let [archive, notify] = &status.jobs[..] else { continue };
        writeln!(
            stdout(),
            "{second:>6} {:>8} {:>10} {:>10} {:>8} {:>8} {:>5}",
            status.workers,
            archive.done,
            notify.done,
            notify.running,
            notify.failed_calls.saturating_sub(notify.dead),
            notify.dead,
        )?;
    }
    Ok(())
}
