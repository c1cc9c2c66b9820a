//! The `kafka` handler and `output`, against the real broker.

use kollector::{Config, Failure, Handler, HttpOutput, Job, Record};
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

fn copying_to(topic: &Topic) -> Offline {
    Offline::with(
        topic.config(),
        Job::new("job").handler(Handler::kafka(&topic.name)).retry(quick_retry(2)),
    )
}

fn number(message: &OwnedMessage) -> usize {
    text(message.payload()).split(' ').next().unwrap().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_keeps_each_key_in_order() {
    let (source, target) = (Topic::new(4).await, Topic::new(3).await);
    source.fill(0..50_000, 20);
    drain(source.config(), source.job().handler(Handler::kafka(&target.name))).await.unwrap();
    let copies = target.messages();
    assert_eq!(copies.len(), 50_000);
    assert_first_effects_in_order(copies.iter().map(number), 50_000, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_is_whole_and_lands_where_java_would_put_it() {
    let target = Topic::new(7).await;
    let original = Record::tombstone("foobar").with_header("a", b"\xff").with_header("a", "");
    copying_to(&target)
        .run([original.clone(), Record::new("").with_key("abc"), Record::new("").with_key("")])
        .await;
    let copies = target.messages();
    let copy = |key: &str| copies.iter().find(|it| it.key() == Some(key.as_bytes())).unwrap();
    // Of `Utils.murmur2` in Kafka's Java client.
    for (key, hash) in [("foobar", -790_332_482), ("abc", 479_470_107), ("", 275_646_681)] {
        assert_eq!(copy(key).partition(), (hash & i32::MAX) % 7, "{key}");
    }
    let headers: Vec<_> =
        copy("foobar").headers().unwrap().iter().map(|it| (it.key, it.value)).collect();
    assert_eq!(headers, [("a", Some(&b"\xff"[..])), ("a", Some(b""))]);
    assert_eq!((copy("foobar").payload(), copy("abc").payload()), (None, Some(&b""[..])));
    assert_eq!(copy("foobar").timestamp().to_millis(), original.timestamp());
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_record_that_a_topic_refuses_is_buried() {
    let settings = [("max.message.bytes", "20000"), ("cleanup.policy", "compact")];
    let target = Topic::named(format!("test-{:016x}", fastrand::u64(..)), 1, &settings).await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |len| (0..len).map(|_| random.alphanumeric()).collect::<String>();
    let mut records: Vec<_> = (0..300)
        .map(|n| Record::new(format!("{n} {}", noise(1000))).with_key(format!("k{}", n % 3)))
        .collect();
    records.insert(100, Record::new(noise(30_000)).with_key("k0"));
    records.insert(200, Record::new("no key"));
    let job = copying_to(&target);
    job.run(records).await;
    let lens: Vec<_> = job.dead().iter().map(|(value, _)| value.len()).collect();
    assert_eq!(lens, [30_000, 6], "{:?}", job.dead().last().map(|it| &it.1));
    assert_first_effects_in_order(target.messages().iter().map(number), 300, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_batch_passes_a_refused_first_one() {
    let settings = [("max.message.bytes", "100000")];
    let target = Topic::named(format!("test-{:016x}", fastrand::u64(..)), 2, &settings).await;
    let mut random = fastrand::Rng::with_seed(1);
    let record = |n| {
        let noise: String = (0..60_000).map(|_| random.alphanumeric()).collect();
        Record::new(format!("{n} {noise}")).with_key("k")
    };
    copying_to(&target).run((0..5).map(record)).await;
    assert_first_effects_in_order(target.messages().iter().map(number), 5, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_of_the_topic_spends_no_attempts() {
    let broker = embedded_broker();
    let mut config = Config::new("test");
    config.kafka.brokers = vec![broker.bootstrap_servers()];
    let errors = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
    ];
    for error in errors {
        broker.request_errors(RDKafkaApiKey::Produce, &[error; 10_000]);
        let job = Offline::with(
            config.clone(),
            Job::new("job")
                .handler(Handler::kafka("orders"))
                .retry(quick_retry(1))
                .timeout(millis(700)),
        );
        job.offer(numbered(10, 2)).await;
        eventually("it has been tried often", || status(&job.app).failed_calls > 2).await;
        broker.clear_request_errors(RDKafkaApiKey::Produce);
        job.settled().await;
        assert_eq!((status(&job.app).done, job.dead()), (10, vec![]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_wait_for_their_topic_and_keep_their_records_keys() {
    let (source, seen) = (Topic::new(2).await, Seen::default());
    let (name, calls) = (format!("{}-out", source.name), seen.clone());
    source.fill(0..2000, 10);
    let handler = Handler::transform(move |record| {
        calls.push(&record);
        async move {
            match record.json::<usize>()? {
                n if n % 50 == 0 && record.attempt() == 1 => Err(Failure::retry("not yet")),
                n => Ok((n < 1990).then(|| format!("{n} is done").into())),
            }
        }
    });
    let app =
        started(source.config(), source.job().handler(handler).output(&name).retry(quick_retry(2)));
    eventually("it names the topic", || says(&app, "-out`: it does not exist")).await;
    assert_eq!(seen.len(), 0);
    let target = Topic::named(name, 3, &[]).await;
    eventually("all is committed", || source.committed() == source.ends()).await;
    let answers = target.messages();
    assert!(
        answers.len() == 1990
            && answers.iter().all(|it| text(it.key()) == format!("k{}", number(it) % 10))
    );
    assert_first_effects_in_order(answers.iter().map(number), 1990, 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_response_is_an_answer_unless_it_is_empty_or_too_long() {
    let (target, web) = (
        Topic::new(1).await,
        Web::new(|hit| Answer { body: "x".repeat(hit.body.parse().unwrap()), ..200.into() }).await,
    );
    let handler = Handler::http(HttpOutput::new(&web.url()).unwrap());
    let job = Offline::with(
        target.config(),
        Job::new("job").handler(handler).output(&target.name).retry(quick_retry(1)),
    );
    job.run(
        ["0", "9000000", "300000"].map(|it| Record::new(it).with_key("k").with_header("h", it)),
    )
    .await;
    assert!(matches!(&job.dead()[..], [(_, error)] if error.contains("8 MiB")));
    let [answer] = &target.messages()[..] else { panic!("there is one answer") };
    assert_eq!(
        (answer.payload().unwrap().len(), answer.headers().unwrap().get(0).value),
        (300_000, Some(&b"300000"[..]))
    );
}
