//! Input at the stated limits is handled, and input past them is refused by name.

use kollector::{Config, Format};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn records_past_a_limit_go_to_dead_letters_and_their_key_goes_on() {
    let name = format!("test-{:016x}", fastrand::u64(..));
    let topic = Topic::named(name, 1, &[("max.message.bytes", "8000000")]).await;
    let writer: Writer = client(&[
        ("message.max.bytes", "100000000"),
        ("compression.type", "lz4"),
        ("batch.num.messages", "1"),
    ])
    .create()
    .unwrap();
    let string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let records = [
        (string(32 << 20), 0),
        (string((32 << 20) + 1), 0),
        (nested(512), 0),
        (nested(513), 0),
        ("1".into(), 10_000),
        ("1".into(), 10_001),
        ("1".into(), 100_001),
        ("1".into(), 0),
    ];
    for (value, count) in &records {
        let mut record = BaseRecord::to(&topic.name).key("").payload(value);
        let add = |all: OwnedHeaders, _| all.insert(Header::<&str> { key: "h", value: None });
        record.headers = Some((0..*count).fold(OwnedHeaders::new_with_capacity(*count), add));
        writer.send(record).map_err(|(error, _)| error).unwrap();
    }
    flush(&writer);

    let seen = Seen::default();
    let mut job = topic.job().handler(seen.handler());
    job.source.as_mut().unwrap().format = Format::Json;
    drain(topic.config(), job).await.unwrap();
    assert_eq!(seen.sorted_offsets(), [0, 2, 4, 7]);
    let letters = topic.dead_letters();
    let reasons =
        ["limit of 32 MiB", "limit of 512", "limit of 10,000 headers", "limit of 10,000 headers"];
    assert_eq!(letters.len(), reasons.len());
    for ((letter, reason), offset) in letters.iter().zip(reasons).zip([1, 3, 5, 6]) {
        let error = text(letter.headers().unwrap().iter().last().unwrap().value);
        assert!(error.contains(reason), "{error}");
        assert!(letter.payload() == Some(records[offset].0.as_bytes()));
    }
}

#[test]
fn a_configuration_that_is_too_large_or_too_deep_is_refused() {
    let large = format!("app = 'a'\n{}", "#\n".repeat(2 << 20));
    let from_file = Config::load(Site::new(&large).path("appdata.toml")).unwrap_err().to_string();
    for message in [from_file, Config::parse(&large).unwrap_err().to_string()] {
        assert!(message.contains("larger than 4 MiB"), "{message}");
    }
    for deep in [
        format!("app = {}", "[".repeat(1 << 20)),
        "kafka.properties".to_owned() + &".a".repeat(1 << 19) + " = 1",
    ] {
        let message = Config::parse(&deep).unwrap_err().to_string();
        assert!(message.contains("80 levels"), "{message:.300}");
    }
}

#[test]
fn a_configuration_full_of_mistakes_gets_a_short_answer() {
    let lines = (0..100_000).map(|n| format!("key{n} = 1\nno TOML\n"));
    let message = Config::parse(&String::from_iter(lines)).unwrap_err().to_string();
    assert!(message.len() < 50_000 && message.contains("more mistakes"), "{message:.300}");
}
