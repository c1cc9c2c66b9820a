//! The work that goes by the clock or by checkpoints: a trigger, a sharded table that is written to
//! all the while, and a job with a rate and a window.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;
use tokio::time::sleep;

use crate::PATIENCE;
use crate::brokers::Brokers;
use crate::checker::{Millis, Tick, keeps_rate, keeps_windows, no_row_is_missing, ticks_come_once};
use crate::jobs::Destinations;
use crate::table::Table;

const RUNS: &str = "faults.ticked.runs";
const ROWS: &str = "rows";
const PERIOD: Millis = 1000;
const RATE: f64 = 100.0;
/// A call can be on its way for as long as its copy is frozen.
const LONGEST_WAY: Millis = 15_000;

/// Some transactions begin early and commit late, and many rows have the same time.
const WRITE: &str = "
    BEGIN;
    SELECT pg_sleep(CASE WHEN random() < 0.02 THEN 2 ELSE 0 END);
    INSERT INTO faults.source SELECT FROM generate_series(1, 20);
    UPDATE faults.source SET version = version + 1, changed = now()
        WHERE id = (SELECT ceil(random() * max(id))::int FROM faults.source);
    SELECT pg_sleep(CASE WHEN random() < 0.02 THEN 2 ELSE 0.2 END);
    COMMIT";

/// Its id and its version.
type Row = (i64, i64);

#[derive(Default)]
struct Seen {
    /// As their topic has them, and as their handler got them.
    ticks: Vec<Tick>,
    handled: BTreeSet<Millis>,
    rows: BTreeSet<Row>,
    pulled: BTreeSet<Row>,
    rated: Vec<Millis>,
    /// Later ticks may be cut off by the last stop.
    ended: Millis,
}

#[derive(Default)]
pub struct Timed {
    seen: Mutex<Seen>,
    is_ending: AtomicBool,
}

pub fn appdata(Destinations { database_url, timed_address, .. }: &Destinations) -> String {
    let source =
        format!("type = 'postgres', url = '{database_url}', table = 'source', cursor = 'changed'");
    format!(
        "[triggers.second]
         every = '{PERIOD}ms'
         overlap = 'allow'
         run = 'ticked'
         [jobs.ticked]
         handler = {{ type = 'http', url = 'http://{timed_address}/ticked' }}
         [jobs.pulled]
         source = {{ {source}, shards = 4, mode = 'stream', timeout = '10s' }}
         handler = {{ type = 'kafka', topic = '{ROWS}' }}
         timeout = '6s'
         [jobs.rated]
         source = {{ {source}, shards = 3, timeout = '10s' }}
         handler = {{ type = 'http', url = 'http://{timed_address}/rated' }}
         rate = '{RATE}/s'
         windows = {{ open = '*/2 * * * *', close = '1-59/2 * * * *' }}\n"
    )
}

fn wall() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

fn tick_of(run: &[u8]) -> Tick {
    let run: Value = serde_json::from_slice(run).unwrap();
    let time: jiff::Timestamp = run["tick"].as_str().unwrap().parse().unwrap();
    Tick { time: time.as_millisecond(), is_made_up: run["reason"] == "missed" }
}

impl Timed {
    /// Also returns the address that the jobs call.
    pub async fn start(brokers: &Brokers, table: &Table) -> (Arc<Self>, String) {
        let columns = "id bigserial PRIMARY KEY, version bigint DEFAULT 0, changed timestamptz(0) DEFAULT now()";
        table.run(&format!("CREATE TABLE faults.source ({columns}); CREATE INDEX ON faults.source (changed, id)")).await;
        let (this, mut list) = (Arc::<Self>::default(), TopicPartitionList::new());
        for topic in [RUNS, ROWS] {
            brokers.create_topic(topic, 2, &[]).await;
            list.add_partition_range(topic, 0, 1);
        }
        list.set_all_offsets(Offset::Offset(0)).unwrap();
        let reader: BaseConsumer = brokers
            .client()
            .set("group.id", "timed")
            .set("enable.auto.commit", "false")
            .create()
            .unwrap();
        reader.assign(&list).unwrap();
        let (read, ticked, rated) = (this.clone(), this.clone(), this.clone());
        std::thread::spawn(move || {
            reader.iter().flatten().for_each(|it| read.note(it.topic(), it.payload().unwrap()))
        });

        let web = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ticked = async move |run: axum::body::Bytes| {
            _ = ticked.seen.lock().handled.insert(tick_of(&run).time)
        };
        let rated = async move |_: axum::body::Bytes| rated.seen.lock().rated.push(wall());
        let routes = axum::Router::new().route("/ticked", axum::routing::post(ticked));
        let address = web.local_addr().unwrap().to_string();
        tokio::spawn(
            axum::serve(web, routes.route("/rated", axum::routing::post(rated))).into_future(),
        );
        (this, address)
    }

    fn note(&self, topic: &str, value: &[u8]) {
        if topic == RUNS {
            return self.seen.lock().ticks.push(tick_of(value));
        }
        let row: Value = serde_json::from_slice(value).unwrap();
        self.seen
            .lock()
            .pulled
            .insert((row["id"].as_i64().unwrap(), row["version"].as_i64().unwrap()));
    }

    /// It goes on through the server's crashes.
    pub async fn write_rows(&self, table: &Table) {
        let is_wanted = || !self.is_ending.load(Ordering::Relaxed);
        while is_wanted() {
            if let Ok(client) = table.try_connect().await {
                while is_wanted() && client.batch_execute(WRITE).await.is_ok() {}
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Ends the writes, and waits for the copies to pull all rows and to handle all ticks so far.
    pub async fn finish(&self, table: &Table) {
        self.is_ending.store(true, Ordering::Relaxed);
        let (client, ended, deadline) = (table.connect().await, wall(), Instant::now() + PATIENCE);
        sleep(Duration::from_secs(5)).await;
        let rows = client.query("SELECT id, version FROM faults.source", &[]).await.unwrap();
        self.seen.lock().rows = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        let is_done = |seen: &Seen| {
            let is_handled = |tick: &Tick| tick.time > ended || seen.handled.contains(&tick.time);
            seen.rows.is_subset(&seen.pulled)
                && seen.ticks.iter().all(is_handled)
                && seen.handled.last() > Some(&ended)
        };
        while !is_done(&self.seen.lock()) && Instant::now() < deadline {
            sleep(Duration::from_millis(500)).await;
        }
        self.seen.lock().ended = ended;
    }

    /// Prints its figures, and returns the violations.
    pub fn report(&self) -> Vec<String> {
        let Seen { mut ticks, mut handled, rows, pulled, rated, ended } =
            std::mem::take(&mut *self.seen.lock());
        let has_ticked_to_the_end = handled.last() > Some(&ended);
        handled.retain(|tick| *tick <= ended);
        ticks.retain(|tick| tick.time <= ended);
        let (written, skipped) =
            (BTreeSet::from_iter(ticks.iter().map(|it| it.time)), ticks_come_once(ticks, PERIOD));
        println!(
            "{} ticks, and {} skipped as missed; {} rows; {} calls under the rate",
            written.len(),
            skipped.clone().unwrap_or(0),
            rows.len(),
            rated.len()
        );
        let require = |holds: bool, what: &str| if holds { Ok(()) } else { Err(what.to_owned()) };
        let verdicts = [
            skipped.map(drop),
            require(has_ticked_to_the_end, "the trigger has stopped"),
            require(
                written == handled,
                "the ticks that were handled are not those that were written",
            ),
            no_row_is_missing(&rows, &pulled),
            keeps_rate(&rated, RATE, RATE),
            keeps_windows(&rated, |time| time % 120_000 < 60_000 + LONGEST_WAY),
        ];
        verdicts.into_iter().filter_map(Result::err).collect()
    }
}
