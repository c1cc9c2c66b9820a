//! Going on from what earlier releases have stored; see `tests/samples`.

use std::fs;

use kollector::{Failure, FileOutput, Handler};
use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use crate::support::*;

/// A topic with the records 0 to 19, and the sample filled in for it.
async fn topic_with(sample: &str) -> (Topic, String) {
    let topic = Topic::new(1).await;
    drain(topic.config(), topic.job().handler(Seen::default().handler())).await.unwrap();
    topic.send((0..20).map(|id| (0, "key".into(), format!(r#"{{"id":{id}}}"#))));
    let metadata = topic.commits_of(&topic.group())().remove(0).1;
    let sample = sample.trim_end().replace("TOPIC_ID", metadata.split(':').nth(1).unwrap());
    let sample = sample.replace("TOPIC", &topic.name).replace("GROUP", &topic.group());
    (topic, sample)
}

#[tokio::test(flavor = "multi_thread")]
async fn commit_metadata_of_version_1() {
    let (topic, sample) = topic_with(include_str!("../samples/commit-metadata-1.txt")).await;
    topic.commit_with(5, &sample);
    let seen = Seen::default();
    drain(topic.config(), topic.job().handler(seen.handler())).await.unwrap();
    let attempts = Vec::from_iter(seen.records().iter().map(|it| (it.offset(), it.attempt())));
    assert_eq!(attempts, [(5, 4), (9, 5), (10, 1), (11, 1), (12, 1), (17, 1), (18, 1), (19, 1)]);
}

fn state_folder(topic: &Topic) -> String {
    let metadata = topic.commits_of(&topic.group())().remove(0).1;
    let (id, mut tag) = (metadata.split(':').nth(1).unwrap(), flate2::Crc::new());
    tag.update(
        format!("{}/{}/{}", topic.group(), topic.name, id.trim_start_matches('0')).as_bytes(),
    );
    format!(".kollector/.{id}-0-{:08x}", tag.sum())
}

/// Returns the upload's id, and its ticket.
async fn start_upload(client: &AmazonS3, file: &Key, text: &'static str) -> (String, String) {
    let upload = client.create_multipart(file).await.unwrap();
    let part = client.put_part(file, &upload, 0, text.into()).await.unwrap();
    let ticket = include_str!("../samples/ticket-1.json")
        .replace("KEY", file.as_ref())
        .replace("UPLOAD", &upload)
        .replace("ETAG", &format!("{:?}", part.content_id));
    (upload, ticket)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ticket_of_version_1_is_redeemed_and_an_aborted_one_is_never_passed_over() {
    for is_aborted in [false, true] {
        let (topic, manifest) = topic_with(include_str!("../samples/manifest-1.json")).await;
        let (bucket, state) = (Bucket::new(), state_folder(&topic));
        let (client, file) = (bucket.client(), bucket.key("day/left.jsonl"));
        let (upload, ticket) = start_upload(&client, &file, "counts\n").await;
        for (name, text) in [(".manifest-5", manifest), (".staged-4-00000000000000bb", ticket)] {
            client.put(&bucket.key(&format!("{state}/{name}")), text.into()).await.unwrap();
        }
        let site = Site::with(&topic, &brokers(), "", &bucket.handler(""));
        if is_aborted {
            client.abort_multipart(&file, &upload).await.unwrap();
            site.run("run --until-drained").await.assert(1, "nor its upload is there");
        } else {
            site.run("run --until-drained").await.assert(0, "");
            assert_eq!(client.get(&file).await.unwrap().bytes().await.unwrap(), "counts\n");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_whose_ticket_no_manifest_names_is_aborted() {
    let (topic, bucket) = (Topic::new(1).await, Bucket::new());
    topic.fill(0..1, 1);
    let (client, file) = (bucket.client(), bucket.key("left.jsonl"));
    let (upload, ticket) = start_upload(&client, &file, "never sealed\n").await;
    let site = Site::with(&topic, &brokers(), "", &bucket.handler(""));
    site.run("run --until-drained").await.assert(0, "");

    let path = bucket.key(&format!("{}/.staged-1-00000000000000bb", state_folder(&topic)));
    client.put(&path, ticket.into()).await.unwrap();
    topic.fill(1..2, 1);
    site.run("run --until-drained").await.assert(0, "");
    let late_part = client.put_part(&file, &upload, 1, "late".into()).await;
    assert!(late_part.is_err() && client.head(&path).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manifest_of_version_1_with_its_publish_interrupted() {
    let (topic, sample) = topic_with(include_str!("../samples/manifest-1.json")).await;
    let root = tempfile::tempdir().unwrap();
    let state = root.path().join(state_folder(&topic));
    fs::create_dir_all(&state).unwrap();
    fs::write(state.join(".manifest-5"), sample).unwrap();
    fs::write(state.join(".staged-4-00000000000000bb"), "counts\n").unwrap();
    fs::write(state.join(".staged-4-00000000000000cc"), "never sealed\n").unwrap();

    let mut output = FileOutput::new(root.path().to_str().unwrap()).unwrap();
    output.encoding = kollector::Encoding::Value;
    drain(topic.config(), topic.job().handler(Handler::file(output))).await.unwrap();
    let mut texts =
        Vec::from_iter(visible_files(root.path()).iter().map(|it| fs::read_to_string(it).unwrap()));
    texts.sort();
    assert_eq!(
        texts,
        ["counts\n".into(), String::from_iter((12..20).map(|id| format!("{{\"id\":{id}}}\n")))]
    );
    assert_eq!(fs::read_dir(state).unwrap().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_progress_row_of_version_1() {
    let (topic, sample) = topic_with(include_str!("../samples/progress-1.sql")).await;
    let database = Database::new(&format!("CREATE TABLE t (id int); {sample}")).await;
    drain(topic.config(), topic.job().handler(Handler::postgres(database.output("t"))))
        .await
        .unwrap();
    assert_eq!(database.rows("SELECT min(id), count(*) FROM t").await, ["12|8"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_of_version_1_that_runs_and_fails_again() {
    let sample =
        include_str!("../samples/dead-letter-1.txt").lines().map(|it| it.split_once('=').unwrap());
    let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value: Some(value) });
    let (topic, headers) = (Topic::new(1).await, sample.clone().fold(OwnedHeaders::new(), add));
    topic.writer.send(BaseRecord::to(&topic.name).key("k").payload("v").headers(headers)).unwrap();
    flush(&topic.writer);
    let handler = Handler::blocking(|_| Err(Failure::reject("no")));
    drain(topic.config(), topic.job().handler(handler)).await.unwrap();
    let letter = topic.dead_letters().remove(0);
    assert_eq!((letter.key(), letter.payload()), (Some(&b"k"[..]), Some(&b"v"[..])));
    assert!(letter.headers().unwrap().iter().map(|it| it.key).eq(sample.map(|(name, _)| name)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_topic_of_version_1() {
    let (topic, sample) = topic_with(include_str!("../samples/state-1.txt")).await;
    let state = state_topic(&topic).await;
    let entries =
        sample.lines().map(|line| line[2..].split_once(' ').map(|it| (&line[..1], it)).unwrap());
    state.send(
        entries.map(|(partition, (key, value))| {
            (partition.parse().unwrap(), key.into(), value.into())
        }),
    );
    let database = Database::alone("CREATE TABLE t AS SELECT generate_series(1, 3) AS id").await;
    let (url, prints) = (database.url(), "handler = { type = 'stdout', encoding = 'value' }");
    let site = Site::of(
        &topic,
        &format!(
            "[jobs]
             job = {{ source = {{ type = 'kafka', topics = 'TOPIC' }}, handler = {{ type = 'exec', command = 'true' }}, rate = '100/s' }}
             pulled = {{ source = {{ type = 'postgres', url = '{url}', table = 't', cursor = 'id' }}, {prints} }}
             paused = {{ {prints} }}
             runs = {{ {prints} }}
             [triggers]
             once = {{ at = 2020-01-02, run = ['runs', 'paused'], overlap = 'allow' }}
             paused = {{ every = '100ms', run = 'runs' }}"
        ),
    );
    let copy = site.spawn("run");
    eventually("the skip is obeyed", || topic.committed() == [20]).await;
    let mut lines = copy.prints(4).await;
    lines.sort();
    let expected =
        ["once@2020-01-01T00:00:00Z", "once@2020-01-02T00:00:00Z", "\"fire\"", "{\"id\":3}"];
    assert!(
        lines.len() == 4 && lines.iter().zip(expected).all(|(line, it)| line.contains(it)),
        "{lines:?}"
    );
    assert_eq!(topic.dead_letters().len(), 1);
}

async fn state_topic(topic: &Topic) -> Topic {
    let settings = [("cleanup.policy", "compact"), ("message.timestamp.type", "LogAppendTime")];
    Topic::named(format!("{}.state", topic.name), 2, &settings).await
}

#[tokio::test(flavor = "multi_thread")]
async fn errands_and_a_report_of_version_1() {
    let (topic, sample) = topic_with(include_str!("../samples/errands-1.txt")).await;
    topic.commit(20);
    let (state, site) = (state_topic(&topic).await, Site::printing(&topic));
    let copy = site.start().await;
    copy.says("why job", &["idle"]).await;
    state.send(
        sample
            .lines()
            .map(|line| line.split_once(' ').unwrap())
            .map(|(key, it)| (0, key.into(), it.into())),
    );
    copy.says("why job", &["orders/0/7", "old/1"]).await;
    copy.shows("jobs/job.replay-000000bb", |job| job["state"] == "finished").await;
    assert!(
        copy.process.stdout().lines().map(|line| line.contains("\"offset\":5,")).eq([true, false])
    );
}
