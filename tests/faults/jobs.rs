//! The jobs under test: each handler, under each group protocol, on a topic of its own.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    File,
    S3,
    Postgres,
    Kafka,
    Pipe,
    Stdout,
    Http,
    Exec,
}

use Handler::*;

pub const PROTOCOLS: [&str; 2] = ["classic", "consumer"];
/// Each with its percentage of the load.
const HANDLERS: [(Handler, u32); 8] = [
    (File, 28),
    (S3, 10),
    (Postgres, 24),
    (Kafka, 12),
    (Pipe, 12),
    (Stdout, 10),
    (Http, 3),
    (Exec, 1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job(usize);

impl Job {
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..PROTOCOLS.len() * HANDLERS.len()).map(Self)
    }

    pub fn with(handlers: &[Handler]) -> Vec<Self> {
        Self::all().filter(|job| handlers.contains(&job.handler())).collect()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|job| job.name() == name)
    }

    pub fn index(self) -> usize {
        self.0
    }

    pub fn protocol(self) -> &'static str {
        PROTOCOLS[self.0 / HANDLERS.len()]
    }

    pub fn handler(self) -> Handler {
        HANDLERS[self.0 % HANDLERS.len()].0
    }

    pub fn share_of_load(self) -> f64 {
        f64::from(HANDLERS[self.0 % HANDLERS.len()].1) / 100.0 / PROTOCOLS.len() as f64
    }

    /// How many milliseconds it is set to gather records for, before they take effect.
    pub fn linger(self) -> i64 {
        match self.handler() {
            File | S3 => 2000,
            Exec => 500,
            _ => 0,
        }
    }

    /// Also that of its topic.
    pub fn name(self) -> String {
        format!("{}-{:?}", self.protocol(), self.handler()).to_lowercase()
    }
}

/// In each request to a group's coordinator, and in no other.
pub const GROUP_PREFIX: &str = "group-";
pub const TIMEOUT_MILLIS: i64 = 6000;
pub const DEAD_TOPIC: &str = "dead";
pub const COPIES_TOPIC: &str = "copies";

/// Where the handlers send their records.
pub struct Destinations {
    pub folder: String,
    pub bucket: String,
    pub database_url: String,
    pub web_address: String,
    /// A program that passes lines on to `relay_address`.
    pub relay: String,
    pub relay_address: String,
    /// For the jobs that go by the clock.
    pub timed_address: String,
}

pub fn appdata(protocol: &str, brokers: &str, destinations: &Destinations) -> String {
    // Timeouts are short so that more faults fit in a run. The queue has room to fill the metadata.
    let session = if protocol == "classic" { "'session.timeout.ms' = 6000" } else { "" };
    let head = format!(
        "app = 'faults'
         admin.listen = '127.0.0.1:0'
         queue.max_records = 350_000
         scheduler.drain_timeout = '8s'
         kafka.brokers = '{brokers}'
         [kafka.properties]
         'client.id' = '${{COPY}}'
         'group.protocol' = '{protocol}'
         'topic.metadata.refresh.interval.ms' = 3000
         {session}\n"
    );
    let jobs = Job::all().filter(|job| job.protocol() == protocol);
    let others = if protocol == PROTOCOLS[0] {
        crate::timed::appdata(destinations)
    } else {
        crate::mirror::appdata(&destinations.database_url)
    };
    jobs.fold(head + &others, |text, job| text + &table(job, destinations))
}

fn table(job: Job, destinations: &Destinations) -> String {
    let Destinations { folder, bucket, database_url, web_address, relay, relay_address, .. } =
        destinations;
    let relay = format!("['{relay}', '--relay', '{relay_address}'");
    let linger = format!("'{}ms'", job.linger());
    let (handler, more) = match job.handler() {
        File => {
            (format!("'file', path = '{folder}', encoding = 'value', roll.max_age = {linger}"), "")
        }
        S3 => {
            let columns = "columns = { stream = 'int64', number = 'int64' }";
            (
                format!("'s3', {bucket}, encoding = 'parquet', {columns}, roll.max_age = {linger}"),
                "",
            )
        }
        Postgres => (format!("'postgres', url = '{database_url}', table = 'effects'"), ""),
        Kafka => (format!("'kafka', topic = '{COPIES_TOPIC}'"), ""),
        Pipe => (format!("'pipe', command = {relay}]"), "batch.max_records = 100"),
        Stdout => ("'stdout', encoding = 'value'".into(), ""),
        Http => (format!("'http', url = 'http://{web_address}/'"), ""),
        Exec => {
            (format!("'exec', command = {relay}, '--once']"), &*format!("batch.linger = {linger}"))
        }
    };
    let name = job.name();
    format!(
        "[jobs.{name}]
         source = {{ type = 'kafka', topics = '{name}', group = '{GROUP_PREFIX}{name}', format = 'json', on_gap = 'continue' }}
         handler = {{ type = {handler} }}
         timeout = '{TIMEOUT_MILLIS}ms'
         retry = {{ backoff = '100ms', max_backoff = '2s' }}
         dead_letter.topic = '{DEAD_TOPIC}'
         {more}\n"
    )
}
