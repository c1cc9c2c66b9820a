//! Change events in Debezium's form, and the table that mirrors them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::brokers::Brokers;
use crate::table::Table;
use crate::tape::tape;

const TOPIC: &str = "changes";
const PARTITIONS: i32 = 4;
const CHANGES_PER_TICK: usize = 25;

/// A version, and a text that most updates leave out. Each change of a row rests on its earlier ones.
type Rows = BTreeMap<i32, (i32, String)>;

pub struct Mirror {
    /// `None` once it has stopped changing.
    source: Mutex<Option<Rows>>,
    producer: ThreadedProducer<DefaultProducerContext>,
}

pub fn appdata(database_url: &str) -> String {
    format!(
        r#"[jobs.mirror]
         source = {{ type = 'kafka', topics = '{TOPIC}', group = 'group-mirror', format = 'json', key_format = 'json' }}
         select = "value.after.transformMap(name, it, it != '__debezium_unavailable_value', it)"
         handler = {{ type = 'postgres', url = '{database_url}', table = 'mirror', upsert_key = 'id', delete_when = "value.op == 'd'" }}
         timeout = '6s'
         retry = {{ backoff = '100ms', max_backoff = '2s' }}
        "#
    )
}

impl Mirror {
    pub async fn start(brokers: &Brokers, table: &Table) -> Self {
        table.run("CREATE TABLE faults.mirror (id int PRIMARY KEY, version int, story text)").await;
        brokers.create_topic(TOPIC, PARTITIONS, &[]).await;
        let mut config = brokers.client();
        config.set("enable.idempotence", "true").set("message.timeout.ms", "0");
        Self { source: Some(Rows::new()).into(), producer: config.create().unwrap() }
    }

    pub fn tick(&self) {
        let mut source = self.source.lock();
        // librdkafka spins while records wait behind a request.
        let Some(rows) = source.as_mut().filter(|_| self.producer.in_flight_count() == 0) else {
            return;
        };
        for _ in 0..CHANGES_PER_TICK {
            // The range grows, so that a wrong row is seldom mended by a later change.
            let (id, story) =
                (rows.len() as i32 + fastrand::i32(0..100), fastrand::u64(..).to_string());
            let after =
                |version: i32, story: &str| json!({ "id": id, "version": version, "story": story });
            let (op, after) = match (rows.get_mut(&id), fastrand::u8(..8)) {
                (None, _) => ("c", after(0, &rows.entry(id).or_insert((0, story)).1)),
                (Some(_), 0) => rows.remove(&id).map(|_| ("d", Value::Null)).unwrap(),
                (Some((version, _)), _) => {
                    *version += 1;
                    ("u", after(*version, "__debezium_unavailable_value"))
                }
            };
            let (key, value) =
                (json!({ "id": id }).to_string(), json!({ "op": op, "after": after }).to_string());
            self.producer
                .send(BaseRecord::to(TOPIC).partition(id % PARTITIONS).key(&key).payload(&value))
                .unwrap();
        }
    }

    /// Ends the changes, and waits until the table equals their source.
    pub async fn finish(&self, table: &Table) {
        let (client, source, deadline) =
            (table.connect().await, self.source.lock().take().unwrap(), Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            let rows = client
                .query("SELECT id, version, coalesce(story, '') FROM faults.mirror", &[])
                .await
                .unwrap();
            if source == rows.iter().map(|row| (row.get(0), (row.get(1), row.get(2)))).collect() {
                return println!("the mirror equals its source of {} rows", source.len());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        tape().complain("the mirror differs from its source".into());
    }
}
