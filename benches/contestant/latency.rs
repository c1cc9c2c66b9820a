//! The time from `send` to the handler, with the producer in the same process for one clock.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use kollector::{AppManager, Handler, Job, Record};
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message};
use serde_json::{Value, json};

use crate::{Kafka, Result, bare, data, library};

const MILLISECONDS: u64 = 10_000;
const WARM_UP: Duration = Duration::from_secs(3);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
/// When each record was sent, and how long it took.
static SEEN: Mutex<Vec<(Duration, Duration)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Reader {
    Bare,
    Library,
}

fn arrived(value: Option<&[u8]>) {
    let stamp = value.and_then(|bytes| bytes.first_chunk()).expect("it was sent with a stamp");
    let sent = Duration::from_nanos(u64::from_le_bytes(*stamp));
    let took = START.elapsed() - sent;
    SEEN.lock().expect("no holder panics").push((sent, took));
}

pub async fn measure(kafka: &Kafka, topic: &str, reader: Reader, rate: u64) -> Result<Value> {
    data::create_topic(&kafka.brokers, topic, 16).await?;
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", &kafka.brokers)
        .set("linger.ms", "0")
        .create()?;
    let handler = Handler::new(|record: Record| async move {
        arrived(record.value());
        Ok(())
    });
    let app = AppManager::new(library::config(
        kafka,
        Job::new("time").topics([topic]).handler(handler),
    )?)?;
    match reader {
        Reader::Library => app.start()?,
        Reader::Bare => {
            let (consumer, partitions) = bare::connect(kafka, topic)?;
            consumer.assign(&partitions)?;
            std::thread::spawn(move || {
                consumer.iter().flatten().for_each(|message| arrived(message.payload()))
            });
        }
    }

    let (mut value, began) = ([b'x'; 211], START.elapsed());
    for tick in 0..MILLISECONDS {
        std::thread::sleep((began + Duration::from_millis(tick)).saturating_sub(START.elapsed()));
        for _ in tick * rate / 1000..(tick + 1) * rate / 1000 {
            value[..8].copy_from_slice(&(START.elapsed().as_nanos() as u64).to_le_bytes());
            // One partition a tick, or the producer's requests alone would fill the machine.
            let key = fastrand::u32(..100_000).to_string();
            let record =
                BaseRecord::to(topic).partition((tick % 16) as i32).key(&key).payload(&value);
            producer.send(record).map_err(|(error, _)| error)?;
        }
    }
    producer.flush(Duration::from_secs(10))?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    app.shutdown().await?;

    let seen = SEEN.lock().expect("no holder panics");
    let mut times: Vec<Duration> =
        seen.iter().filter(|(sent, _)| *sent > began + WARM_UP).map(|(_, took)| *took).collect();
    times.sort();
    let millis =
        |share: usize| times.get(times.len() * share / 100).map(|took| took.as_secs_f64() * 1e3);
    Ok(
        json!({ "missing": (rate * MILLISECONDS / 1000).abs_diff(seen.len() as u64), "p50": millis(50), "p99": millis(99) }),
    )
}
