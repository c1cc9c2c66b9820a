//! Three Apache Kafka brokers, which the copies reach only through proxies.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use tokio::task::block_in_place;

use crate::process::{Process, command};
use crate::proxy::Proxy;
use crate::until;

pub const BROKERS: usize = 3;
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// One partition of offsets gives all groups one coordinator. Small segments recover quickly.
/// Leaders move only when a fault says so.
const PROPERTIES: &str = "
process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=DIRECT
listener.security.protocol.map=DIRECT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT
auto.create.topics.enable=false
min.insync.replicas=2
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
offsets.topic.segment.bytes=2000000000
group.initial.rebalance.delay.ms=0
group.consumer.min.heartbeat.interval.ms=1000
group.consumer.heartbeat.interval.ms=1000
group.consumer.min.session.timeout.ms=6000
group.consumer.session.timeout.ms=6000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
auto.leader.rebalance.enable=false
num.network.threads=1
num.io.threads=3
log.segment.bytes=4000000
log.index.size.max.bytes=100000
log.flush.offset.checkpoint.interval.ms=5000
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=16000000
";

pub struct Brokers {
    jars: PathBuf,
    folder: PathBuf,
    direct: String,
    pub proxies: Vec<Proxy>,
    processes: Mutex<[Option<Process>; BROKERS]>,
    pub admin: AdminClient<DefaultClientContext>,
}

/// Below the ports of outgoing connections, which could take one while its broker is down.
fn free_addresses() -> impl Iterator<Item = String> {
    let addresses = (fastrand::u16(20_000..30_000)..).map(|port| format!("127.0.0.1:{port}"));
    addresses.filter(|address| TcpListener::bind(address).is_ok())
}

impl Brokers {
    pub async fn start(jars: &Path, folder: &Path) -> Self {
        let mut addresses = free_addresses();
        let [direct, proxied, controllers]: [Vec<String>; 3] =
            std::array::from_fn(|_| addresses.by_ref().take(BROKERS).collect());
        let voters =
            Vec::from_iter(controllers.iter().zip(0..).map(|(at, id)| format!("{id}@{at}")));
        let mut proxies = Vec::new();
        for id in 0..BROKERS {
            proxies.push(Proxy::to(&proxied[id]).await);
            let (own, proxy) = (&direct[id], &proxies[id].address);
            let lines = [
                format!("node.id={id}"),
                format!("controller.quorum.voters={}", voters.join(",")),
                format!(
                    "listeners=DIRECT://{own},PROXIED://{},CONTROLLER://{}",
                    proxied[id], controllers[id]
                ),
                format!("advertised.listeners=DIRECT://{own},PROXIED://{proxy}"),
                format!("log.dirs=broker-{id}"),
            ];
            fs::write(
                folder.join(format!("broker-{id}.properties")),
                lines.join("\n") + PROPERTIES,
            )
            .unwrap();
        }
        let direct = direct.join(",");
        let admin = config(&direct).create().unwrap();
        let (jars, folder) = (jars.to_owned(), folder.to_owned());
        let this = Self { jars, folder, direct, proxies, processes: Mutex::default(), admin };
        for id in 0..BROKERS {
            let format =
                ["kafka.tools.StorageTool", "format", "-t", "a29sbGVjdG9yLWZhdWx0cw", "-c"];
            assert!(this.java(id, &format).status().unwrap().success(), "see broker-{id}.log");
            this.launch(id);
        }
        this.are_in_sync().await;
        this
    }

    /// The quick compiler and the serial collector leave more of the cores to the rest.
    fn java(&self, id: usize, arguments: &[&str]) -> Command {
        let log = self.folder.join(format!("broker-{id}.log"));
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut java = command("java");
        java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        java.args(["-Djava.io.tmpdir=.", "-cp"]).arg(self.jars.join("*")).args(arguments);
        java.arg(format!("broker-{id}.properties")).current_dir(&self.folder);
        java.stdout(log.try_clone().unwrap()).stderr(log);
        java
    }

    pub fn launch(&self, id: usize) {
        self.processes.lock()[id] = Some(Process::spawn(&mut self.java(id, &["kafka.Kafka"])));
    }

    pub fn kill(&self, id: usize) {
        self.processes.lock()[id] = None;
    }

    /// For a client that no proxy stands before.
    pub fn client(&self) -> ClientConfig {
        config(&self.direct)
    }

    pub fn proxied(&self) -> String {
        Vec::from_iter(self.proxies.iter().map(|proxy| proxy.address.as_str())).join(",")
    }

    fn metadata(&self) -> Option<Metadata> {
        block_in_place(|| self.admin.inner().fetch_metadata(None, Duration::from_secs(2)).ok())
    }

    pub fn coordinator(&self) -> Option<usize> {
        let metadata = self.metadata()?;
        let offsets = metadata.topics().iter().find(|topic| topic.name() == OFFSETS_TOPIC)?;
        offsets.partitions().first()?.leader().try_into().ok()
    }

    pub async fn are_in_sync(&self) {
        let is_whole = |metadata: Metadata| {
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            metadata.brokers().len() == BROKERS && partitions.all(|it| it.isr().len() == BROKERS)
        };
        until("the brokers are in sync", async || self.metadata().is_some_and(is_whole)).await;
    }

    pub async fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new = NewTopic::new(name, partitions, TopicReplication::Fixed(BROKERS as i32));
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        let create = async || self.admin.create_topics([&new], &options()).await;
        insist("a topic is created", Code::TopicAlreadyExists, create).await;
    }
}

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "1000");
    config
        .set("topic.metadata.refresh.interval.ms", "2000")
        .set("allow.auto.create.topics", "false");
    config
}

pub fn options() -> AdminOptions {
    let timeout = Some(Duration::from_secs(3));
    AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
}

/// Repeats a request until it succeeds, or fails because an earlier try has.
pub async fn insist<T, U>(
    what: &str,
    has_happened: Code,
    request: impl AsyncFn() -> KafkaResult<Vec<Result<T, (U, Code)>>>,
) {
    let is_done =
        |result: &Result<T, (U, Code)>| result.as_ref().err().is_none_or(|it| it.1 == has_happened);
    until(what, async || request().await.is_ok_and(|results| results.iter().all(is_done))).await;
}
