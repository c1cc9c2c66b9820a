//! A broker that keeps refusing, in ways that librdkafka retries without a word.

use kollector::{Config, Job};
use rdkafka::ClientConfig;
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_gets_no_records_although_there_are_some_is_replaced() {
    let broker = embedded_broker();
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_REPLICA_NOT_AVAILABLE;
    broker.request_errors(RDKafkaApiKey::Fetch, &[refusal; 10_000]);
    let site = Site::new(&format!(
        "app = 'test'\nadmin.listen = '127.0.0.1:0'\nkafka.brokers = '{}'\n\
         jobs.job = {{ source = {{ type = 'kafka', topics = 'orders' }}, handler.type = 'stdout' }}",
        broker.bootstrap_servers()
    ));
    let service = site.spawn("run");
    service.logs("the consumer is replaced: orders/0 has records from offset 0 on").await;
    broker.clear_request_errors(RDKafkaApiKey::Fetch);
    eventually("the record has come", || service.stdout().contains("orders/0/0")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reading_stops_while_commits_keep_failing() {
    let (broker, seen, mut config) = (embedded_broker(), Seen::default(), Config::new("test"));
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_COMMIT_OFFSET_SIZE;
    broker.request_errors(RDKafkaApiKey::OffsetCommit, &[refusal; 10_000]);
    config.kafka.brokers = vec![broker.bootstrap_servers()];
    let app = started(config, Job::new("job").topics(["orders"]).handler(seen.handler()));
    eventually("it has stopped", || says(&app, "no more is read")).await;

    let writer: Writer =
        ClientConfig::new().set("bootstrap.servers", broker.bootstrap_servers()).create().unwrap();
    writer.send(BaseRecord::<(), _>::to("orders").payload("later")).unwrap();
    eventually("it knows of the record", || status(&app).backlog == Some(1)).await;
    assert_eq!(seen.len(), 1);
    broker.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    eventually("it reads on", || seen.len() == 2 && status(&app).reasons.is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_whose_heartbeat_has_timed_out_joins_anew_and_repeats_nothing() {
    let broker = embedded_broker();
    broker.create_topic("pair", 2, 1).unwrap();
    let site = Site::new(&format!(
        "app = 'test'\nadmin.listen = '127.0.0.1:0'\nkafka.brokers = '{}'\n\
         kafka.properties.'group.protocol' = 'consumer'\n\
         jobs.job = {{ source = {{ type = 'kafka', topics = 'pair' }}, handler.type = 'stdout' }}",
        broker.bootstrap_servers()
    ));
    let writer: Writer =
        ClientConfig::new().set("bootstrap.servers", broker.bootstrap_servers()).create().unwrap();
    let send_to_each = || {
        let record = |partition| BaseRecord::<(), _>::to("pair").partition(partition).payload("v");
        (0..2).for_each(|partition| writer.send(record(partition)).unwrap());
        flush(&writer);
    };
    send_to_each();
    let first = site.spawn("run");
    first.prints(2).await;
    let second = site.spawn("run");
    second.logs("assigned").await;

    broker.broker_round_trip_time(1, millis(5000)).unwrap();
    second.logs("Timed out 1 in-flight").await;
    broker.broker_round_trip_time(1, millis(0)).unwrap();
    second.logs("the consumer is replaced: a heartbeat timed out").await;
    send_to_each();
    let lines = || first.stdout() + &second.stdout();
    eventually("both have come", || ["pair/0/1", "pair/1/1"].iter().all(|it| lines().contains(it)))
        .await;
    assert_eq!(lines().lines().count(), 4);
}
