//! Which librdkafka properties Kollector sets, and which a user may not change.

/// Other names that librdkafka has for a property named here.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Consumer,
    Producer,
    Admin,
}

/// A property on which a promise rests.
pub(super) struct Fixed {
    pub name: &'static str,
    /// The client that gets it, and its value, unless that is computed or left unset.
    pub setting: Option<(Role, &'static str)>,
    pub reason: &'static str,
}

const fn set(role: Role, name: &'static str, value: &'static str, reason: &'static str) -> Fixed {
    Fixed { name, setting: Some((role, value)), reason }
}

const fn reserved(name: &'static str, reason: &'static str) -> Fixed {
    Fixed { name, setting: None, reason }
}

const COMMITS: &str = "Kollector commits only what is finished";
const DURABLE: &str = "what Kollector writes must be stored once, in order, and on all replicas";
const MEMORY: &str = "the prefetch follows `queue.max_records` and `queue.max_bytes`";

pub(super) const FIXED: &[Fixed] = &[
    set(Role::Consumer, "enable.auto.commit", "false", COMMITS),
    set(Role::Consumer, "enable.auto.offset.store", "false", COMMITS),
    set(
        Role::Consumer,
        "auto.offset.reset",
        "error",
        "a source's `start` and `on_gap` say where to begin",
    ),
    set(Role::Consumer, "isolation.level", "read_committed", "aborted records must not run"),
    set(Role::Consumer, "check.crcs", "true", "corrupt records must not run"),
    set(Role::Consumer, "enable.partition.eof", "true", "commits must pass transaction markers"),
    set(
        Role::Consumer,
        "partition.assignment.strategy",
        "cooperative-sticky",
        "rebalances are cooperative",
    ),
    set(Role::Producer, "enable.idempotence", "true", DURABLE),
    set(Role::Producer, "acks", "all", DURABLE),
    set(Role::Producer, "message.timeout.ms", "15000", DURABLE),
    set(Role::Producer, "delivery.report.only.error", "false", DURABLE),
    set(
        Role::Producer,
        "partitioner",
        "murmur2_random",
        "keys are placed as Java's client places them",
    ),
    set(Role::Admin, "allow.auto.create.topics", "false", "a misspelt topic must be reported"),
    reserved("bootstrap.servers", "`kafka.brokers` names the brokers"),
    reserved("group.id", "each job has its own `source.group`"),
    reserved("transactional.id", DURABLE),
    reserved("enable.gapless.guarantee", DURABLE),
    reserved("batch.size", "batches follow what their topic takes"),
    reserved("queued.min.messages", MEMORY),
    reserved("queued.max.messages.kbytes", MEMORY),
    reserved("test.mock.num.brokers", "nothing would reach Kafka"),
];

/// Under `group.protocol = "consumer"` the broker decides these, and librdkafka refuses them.
pub(super) const CLASSIC_ONLY: &[&str] =
    &["partition.assignment.strategy", "session.timeout.ms", "heartbeat.interval.ms"];

/// What a user's properties may override.
pub(super) fn defaults<'a>(role: Role) -> impl Iterator<Item = (&'a str, &'a str)> {
    let common = [
        ("allow.auto.create.topics", "false"),
        ("enable.metrics.push", "false"),
        ("socket.keepalive.enable", "true"),
        ("topic.metadata.refresh.interval.ms", "15000"),
        ("reconnect.backoff.max.ms", "2000"),
    ];
    let own: &[_] = match role {
        Role::Consumer => &[
            // A dead copy's partitions move after this long.
            ("session.timeout.ms", "10000"),
            // Members learn of a rebalance by it, and a partition may stand still for two.
            ("heartbeat.interval.ms", "1500"),
            // A broker answers as soon as there is a record, so this only sets the cost of idling.
            ("fetch.wait.max.ms", "1000"),
            // The default idles for a second whenever the prefetch has been full.
            ("fetch.queue.backoff.ms", "5"),
        ],
        // The topic's limit is the one that counts: a dead letter is larger than its record.
        Role::Producer => {
            &[("message.max.bytes", "1000000000"), ("linger.ms", "1"), ("compression.type", "lz4")]
        }
        Role::Admin => &[],
    };
    common.into_iter().chain(own.iter().copied())
}

pub(super) fn canonical(name: &str) -> &str {
    // librdkafka takes `topic.` before any property of topics.
    let short =
        name.strip_prefix("topic.").filter(|it| !it.starts_with("metadata.") && *it != "blacklist");
    let name = short.unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

pub(super) fn is_secret(name: &str) -> bool {
    ["password", "passphrase", "secret", "key.pem", "config"].iter().any(|word| name.contains(word))
}
