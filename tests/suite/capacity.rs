//! Backlogs, hot keys and odd records.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use kollector::Handler;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

/// Text that compresses about as badly as real values do.
fn noise(random: &mut fastrand::Rng, len: usize) -> String {
    std::iter::repeat_with(|| format!("{:016x}", random.u64(..)))
        .take(len / 32)
        .collect::<String>()
        .repeat(2)
}

#[tokio::test(flavor = "multi_thread")]
async fn five_hundred_lagging_partitions_behind_a_blocked_sink_stay_within_the_budget() {
    let (topic, mut random) = (Topic::new(500).await, fastrand::Rng::with_seed(1));
    topic.send((0..200_000).map(|n| (n / 400, n.to_string(), noise(&mut random, 2000))));
    let site = Site::printing(&topic);
    let service = Process::spawn(&mut site.command("run"), Some(Stdio::piped()));
    eventually("it has opened all partitions", || topic.committed().iter().all(|at| *at >= 0))
        .await;
    for _ in 0..20 {
        sleep(millis(500)).await;
        let size = Command::new("ps")
            .args(["-o", "rss=", "-p", &service.child.id().to_string()])
            .output()
            .unwrap();
        let kibibytes: usize = str::from_utf8(&size.stdout).unwrap().trim().parse().unwrap();
        assert!(kibibytes < 192 * 1024, "{kibibytes} KiB are resident");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_one_stuck_key_holds_up_no_other_partition() {
    let (topic, seen, latch) = (Topic::new(4).await, Seen::default(), Latch::default());
    topic.send((0..50_000).map(|n| (0, "hot".into(), n.to_string())));
    let mut config = topic.config();
    config.queue.max_records = 1000;
    let app = started(
        config,
        topic.job().timeout(PATIENCE).handler(latch.handler(&seen, |it| it.partition() == 0)),
    );
    eventually("the hot key has filled the pool", || status(&app).queued_records > 750).await;
    // Its share shrinks below what the hot key holds.
    app.register_job(kollector::Job::new("other")).unwrap();
    topic.send((0..30_000).map(|n| (1 + n % 3, n.to_string(), "v".into())));
    eventually("the others are committed", || topic.committed() == [0, 10_000, 10_000, 10_000])
        .await;

    latch.open();
    eventually("the hot key has caught up", || topic.committed()[0] == 50_000).await;
    seen.assert_once_in_key_order(80_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn lagging_partitions_take_turns_while_the_prefetch_is_full() {
    let (topic, seen, mut random) =
        (Topic::new(3).await, Seen::default(), fastrand::Rng::with_seed(1));
    topic.send((0..18_000).map(|n| (n / 6000, n.to_string(), noise(&mut random, 4000))));
    let mut config = topic.config();
    config.queue.max_bytes = 4 << 20;
    let effects = seen.clone();
    let handler = Handler::new(move |record| {
        effects.push(&record);
        async {
            sleep(millis(10)).await;
            Ok(())
        }
    });
    drain(config, topic.job().handler(handler)).await.unwrap();
    let early: BTreeSet<i32> = seen.records()[..5000].iter().map(|it| it.partition()).collect();
    assert_eq!(early.len(), 3);
    seen.assert_once_in_key_order(18_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn null_empty_and_binary_fields_reach_the_envelope_unchanged() {
    let topic = Topic::new(1).await;
    let plain = || BaseRecord::<[u8], [u8]>::to(&topic.name);
    let headers = OwnedHeaders::new()
        .insert(Header::<&str> { key: "a", value: None })
        .insert(Header { key: "a", value: Some("") });
    let records = [
        plain(),
        plain().key(b"").payload(b""),
        plain().key(b"\xff\x00").payload(b"\x80\n"),
        plain().key(b"k").payload(b"\"\\\n\x00\x1f\xc3\xa9").headers(headers),
        plain().payload(b"last"),
    ];
    records
        .into_iter()
        .for_each(|record| topic.writer.send(record).map_err(|(error, _)| error).unwrap());
    flush(&topic.writer);

    let printed = Site::printing(&topic).run("run --until-drained").await;
    let without_place = |line| {
        let mut envelope: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        ["id", "topic", "partition", "offset", "timestamp"]
            .iter()
            .for_each(|it| _ = envelope.remove(*it).unwrap());
        Value::Object(envelope)
    };
    assert_eq!(
        printed.assert(0, "").stdout.lines().map(without_place).collect::<Vec<_>>(),
        [
            json!({ "key": null, "value": null, "headers": [] }),
            json!({ "key": "", "value": "", "headers": [] }),
            json!({ "key_base64": "/wA=", "value_base64": "gAo=", "headers": [] }),
            json!({ "key": "k", "value": "\"\\\n\0\x1fé", "headers": [{ "name": "a", "value": null }, { "name": "a", "value": "" }] }),
            json!({ "key": null, "value": "last", "headers": [] }),
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn every_codec_decodes_with_and_without_headers() {
    let topic = Topic::new(1).await;
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let writer: Writer =
            client(&[("compression.type", codec), ("linger.ms", "100")]).create().unwrap();
        for n in 0..100 {
            let headers = (0..n % 3).fold(OwnedHeaders::new(), |all, _| {
                all.insert(Header { key: "", value: Some("") })
            });
            writer
                .send(
                    BaseRecord::<(), _>::to(&topic.name).payload(&codec.repeat(n)).headers(headers),
                )
                .unwrap();
        }
        flush(&writer);
    }
    let printed = Site::printing(&topic).run("run --until-drained").await;
    let envelopes: Vec<Value> =
        printed.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((envelopes.len(), &envelopes[499]["value"]), (500, &json!("zstd".repeat(99))));
    assert!(
        envelopes.iter().zip((0..100).cycle()).all(|(it, n)| it["headers"]
            .as_array()
            .unwrap()
            .len()
            == n % 3)
    );
}
