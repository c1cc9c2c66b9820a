use kollector::{Config, Job};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Headers, Message, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{PATIENCE, eventually, millis};

pub type Writer = ThreadedProducer<DefaultProducerContext>;

pub fn brokers() -> String {
    std::env::var("TEST_KAFKA").expect("this test needs Kafka: run it with scripts/test")
}

pub fn client(settings: &[(&str, &str)]) -> ClientConfig {
    // Before librdkafka does, which would have OpenSSL clean up at exit, under running threads.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers());
    settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
    config
}

pub fn admin() -> AdminClient<DefaultClientContext> {
    client(&[]).create().unwrap()
}

/// An embedded broker with the topics of the job `test.job`, and one record in `orders`.
pub fn embedded_broker() -> MockCluster<'static, DefaultProducerContext> {
    let broker = MockCluster::new(1).unwrap();
    ["orders", "test.job.dead"].iter().for_each(|topic| broker.create_topic(topic, 1, 1).unwrap());
    let writer: Writer =
        ClientConfig::new().set("bootstrap.servers", broker.bootstrap_servers()).create().unwrap();
    writer.send(BaseRecord::<(), _>::to("orders").payload("v")).unwrap();
    flush(&writer);
    broker
}

pub fn flush(writer: &Writer) {
    while writer.in_flight_count() > 0 {
        _ = writer.flush(millis(5));
    }
}

/// A topic of one test. Its name is also that of the test's app, whose job is `job`.
pub struct Topic {
    pub name: String,
    pub partitions: i32,
    pub writer: Writer,
    observer: BaseConsumer,
}

impl Topic {
    pub async fn new(partitions: i32) -> Self {
        Self::named(format!("test-{:016x}", fastrand::u64(..)), partitions, &[]).await
    }

    pub async fn named(name: String, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let new = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        admin().create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let observer: BaseConsumer =
            client(&[("group.id", &format!("{name}.job"))]).create().unwrap();
        eventually("the topic has leaders", || {
            observer.fetch_watermarks(&name, partitions - 1, PATIENCE).is_ok()
        })
        .await;
        let writer = client(&[("enable.idempotence", "true"), ("compression.type", "lz4")])
            .create()
            .unwrap();
        Self { name, partitions, writer, observer }
    }

    pub async fn recreated(self) -> Self {
        admin()
            .delete_topics(&[&self.name], &AdminOptions::new())
            .await
            .unwrap()
            .remove(0)
            .unwrap();
        Self::named(self.name, self.partitions, &[]).await
    }

    pub fn group(&self) -> String {
        format!("{}.job", self.name)
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new(&self.name);
        config.kafka.brokers = vec![brokers()];
        config
    }

    pub fn job(&self) -> Job {
        let mut job = Job::new("job").topics([&self.name]);
        job.source.as_mut().unwrap().commit_interval = millis(50);
        job
    }

    /// Sends partitions, keys and values.
    pub fn send(&self, records: impl IntoIterator<Item = (i32, String, String)>) {
        for (partition, key, value) in records {
            while self
                .writer
                .send(BaseRecord::to(&self.name).partition(partition).key(&key).payload(&value))
                .is_err()
            {
                std::thread::sleep(millis(5));
            }
        }
        flush(&self.writer);
    }

    /// Sends values of any bytes to the first partition.
    pub fn send_bytes<'a>(&self, values: impl IntoIterator<Item = &'a [u8]>) {
        for value in values {
            self.writer
                .send(BaseRecord::to(&self.name).partition(0).key("k").payload(value))
                .unwrap();
        }
        flush(&self.writer);
    }

    /// Sends a key, which is also its value, to the first partition with this stamp.
    pub fn send_stamped(&self, key: &str, stamp: i64) {
        let record = BaseRecord::to(&self.name).partition(0).key(key).payload(key).timestamp(stamp);
        self.writer.send(record).unwrap();
        flush(&self.writer);
    }

    /// Sends these numbers as values, spread over the partitions and that many keys.
    pub fn fill(&self, numbers: std::ops::Range<usize>, keys: usize) {
        self.send(numbers.map(|n| {
            ((n % self.partitions as usize) as i32, format!("k{}", n % keys), n.to_string())
        }));
    }

    fn all_at(&self, name: &str, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..self.partitions)
            .for_each(|partition| list.add_partition_offset(name, partition, offset).unwrap());
        list
    }

    /// Offset and metadata, by partition. No commit reads as -1.
    fn commits(&self, observer: &BaseConsumer) -> Vec<(i64, String)> {
        let list =
            observer.committed_offsets(self.all_at(&self.name, Offset::Invalid), PATIENCE).unwrap();
        list.elements()
            .iter()
            .map(|it| (it.offset().to_raw().unwrap().max(-1), it.metadata().to_owned()))
            .collect()
    }

    pub fn commits_of(&self, group: &str) -> impl Fn() -> Vec<(i64, String)> + use<'_> {
        let observer = client(&[("group.id", group)]).create().unwrap();
        move || self.commits(&observer)
    }

    pub fn committed(&self) -> Vec<i64> {
        self.commits(&self.observer).into_iter().map(|(offset, _)| offset).collect()
    }

    pub fn commit(&self, offset: i64) {
        self.commit_with(offset, "");
    }

    pub fn commit_with(&self, offset: i64, metadata: &str) {
        let list = self.all_at(&self.name, Offset::Offset(offset));
        list.elements().iter_mut().for_each(|it| it.set_metadata(metadata));
        self.observer.commit(&list, CommitMode::Sync).unwrap();
    }

    pub fn ends(&self) -> Vec<i64> {
        (0..self.partitions)
            .map(|it| self.observer.fetch_watermarks(&self.name, it, PATIENCE).unwrap().1)
            .collect()
    }

    pub async fn delete_below(&self, offset: i64) {
        admin()
            .delete_records(&self.all_at(&self.name, Offset::Offset(offset)), &AdminOptions::new())
            .await
            .unwrap();
    }

    pub fn messages(&self) -> Vec<OwnedMessage> {
        (0..self.partitions).flat_map(|partition| read_partition(&self.name, partition)).collect()
    }

    pub fn dead_letters(&self) -> Vec<OwnedMessage> {
        read_all(&format!("{}.dead", self.group()))
    }

    /// Each dead letter's value and error, in the order of their offsets here.
    pub fn refusals(&self) -> Vec<(Vec<u8>, String)> {
        let header = |letter: &OwnedMessage, name: &str| {
            super::text(letter.headers().unwrap().iter().find(|it| it.key == name).unwrap().value)
        };
        let mut letters = self.dead_letters();
        letters.sort_by_key(|it| header(it, "kollector.offset").parse::<i64>().unwrap());
        let show = |it: &OwnedMessage| {
            (it.payload().unwrap_or_default().into(), header(it, "kollector.error"))
        };
        letters.iter().map(show).collect()
    }
}

/// All that is in a topic's first partition.
pub fn read_all(topic: &str) -> Vec<OwnedMessage> {
    read_partition(topic, 0)
}

pub fn read_partition(topic: &str, partition: i32) -> Vec<OwnedMessage> {
    let reader: BaseConsumer = client(&[
        ("group.id", "reader"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
    ])
    .create()
    .unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
    reader.assign(&list).unwrap();
    reader.iter().map_while(Result::ok).map(|message| message.detach()).collect()
}
