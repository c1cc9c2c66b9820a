//! Avro, Protobuf and framed JSON, as Confluent's Python serializers write them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::json;

use crate::support::*;

/// `source` holds more of its keys.
fn printing(topic: &Topic, registry: &str, source: &str, job: &str) -> Site {
    Site::of(
        topic,
        &format!(
            "{registry}\n[jobs.job]\nsource = {{ type = 'kafka', topics = 'TOPIC', {source} }}\n\
             handler = {{ type = 'stdout', encoding = 'value' }}\n{job}"
        ),
    )
}

async fn printed(site: Site) -> Vec<String> {
    site.run("run --until-drained").await.assert(0, "").stdout.lines().map(Into::into).collect()
}

const AVRO: &str = concat!(
    r#"{"nothing":null,"truth":true,"small":-2147483648,"large":9223372036854775807,"single":0.1,"#,
    r#""double":1e-7,"text":"a \"b\"\né😀","blob":"AP8=","sized":"YWJj","color":"GREEN","list":[1,-2],"#,
    r#""table":{"a":1.5},"optional":null,"either":"x","chain":{"label":"a","next":{"label":"b","next":null}},"#,
    r#""price":-1234.50,"wide":123456789012345678901234.5678,"uuid":"00000000-0000-0000-0000-000000000001","#,
    r#""day":"1969-12-31","time_ms":"01:02:03.004","time_us":"23:59:59.999999","#,
    r#""at_ms":"2027-01-02T12:00:00.123Z","at_us":"2027-01-02T12:00:00.123456Z","local":"2027-01-02T12:00:00.123456"}"#,
);

#[tokio::test(flavor = "multi_thread")]
async fn each_avro_type_becomes_natural_json_by_a_registry_or_a_file() {
    let topic = Topic::new(1).await;
    let registry = Registry::after_writing(&topic, "avro_types").await;
    let changes =
        [("1e-7", "\"NaN\""), ("[1,-2]", "[]"), (r#"null,"either":"x""#, r#""o","either":7"#)];
    let second = changes.iter().fold(AVRO.to_owned(), |json, (old, new)| json.replace(old, new));
    assert_eq!(
        printed(printing(&topic, &registry.table(), "format = 'avro'", "")).await,
        [AVRO, &second]
    );

    let by_file = |id: u32| {
        let file = schema_path("everything.avsc");
        let source = format!(
            "format = 'avro', group = 'TOPIC.{id}', schema = {{ file = '{file}', ids = {id} }}"
        );
        printing(&topic, "", &source, "")
    };
    assert_eq!(printed(by_file(1)).await, [AVRO, &second]);
    by_file(2).run("run --until-drained").await.assert(0, "id 1 is not among the file's `ids`");
    assert_eq!(topic.dead_letters().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_record_has_its_writers_schema_with_its_references_and_keys_have_theirs() {
    let topic = Topic::new(1).await;
    let registry = Registry::after_writing(&topic, "avro_versions").await;
    let site = printing(
        &topic,
        &registry.table(),
        "format = 'avro', key_format = 'avro'",
        "filter = 'key.id == 7'",
    );
    site.edit("encoding = 'value'", "encoding = 'envelope'");
    let tails = printed(site).await.into_iter().map(|line| {
        line.split_once(r#""key":{"id":7},"value":"#).unwrap().1.replace(r#","headers":[]}"#, "")
    });
    assert_eq!(
        Vec::from_iter(tails),
        [
            r#"{"id":1,"old":"a"}"#,
            r#"{"id":2,"to":{"city":{"name":"Oslo"}},"home":null}"#,
            r#""bare""#,
            r#""AQ==""#,
            "null"
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_protobuf_type_becomes_natural_json_by_a_registry_or_a_file() {
    let topic = Topic::new(1).await;
    let registry = Registry::after_writing(&topic, "protobuf").await;
    let expected = [
        concat!(
            r#"{"truth":true,"i32":-1,"i64":-9223372036854775808,"u32":4294967295,"u64":18446744073709551615,"#,
            r#""s32":-2,"s64":-3,"f32":4,"f64":5,"sf32":-6,"sf64":-7,"single":0.1,"twice":"-Infinity","#,
            r#""text":"a\né","blob":"AP8=","color":"GREEN","list":[1,-2],"names":["a","b"],"#,
            r#""table":{"1":{"name":"Oslo"}},"number":0,"maybe":"","city":{"name":"Rome"},"#,
            r#""at":"2027-01-02T12:00:00.123Z","took":"-1.500s","wrapped":9,"loose":{"a":true},"#,
            r#""any":{"@type":"type.googleapis.com/shop.City","name":"Bern"},"mask":"aB","empty":{}}"#,
        ),
        concat!(
            r#"{"truth":false,"i32":0,"i64":0,"u32":0,"u64":0,"s32":0,"s64":0,"f32":0,"f64":0,"sf32":0,"sf64":0,"#,
            r#""single":0.0,"twice":0.0,"text":"","blob":"","color":9,"list":[],"names":[],"table":{}}"#,
        ),
        r#"{"n":1}"#,
    ];
    assert_eq!(
        printed(printing(&topic, &registry.table(), "format = 'protobuf'", "")).await,
        expected
    );

    let by_file = format!(
        "format = 'protobuf', group = 'TOPIC.file', schema = '{}'",
        schema_path("everything.proto")
    );
    assert_eq!(printed(printing(&topic, "", &by_file, "")).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn json_may_be_framed_or_not_and_needs_no_registry() {
    let topic = Topic::new(1).await;
    Registry::after_writing(&topic, "json_schema").await;
    let plain = printing(&topic, "", "format = 'json'", "");
    assert_eq!(printed(plain).await, [r#"{"id":1,"tags":["a b"]}"#, r#"{"id":2}"#]);
    let keyed = printing(
        &topic,
        "",
        "format = 'json', key_format = 'json', group = 'TOPIC.keyed'",
        "select = '[key, value.id]'",
    );
    assert_eq!(printed(keyed).await, [r#"[{"id":7},1]"#, "[8,2]"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn bare_payloads_are_read_by_a_file_as_editors_save_it() {
    let topic = Topic::new(1).await;
    topic.send_bytes([&b"\x0a\x02ab"[..]]);
    let site = printing(
        &topic,
        "",
        "format = 'protobuf', schema = { file = 'a.proto', message = 'p.B', framed = false }",
        "",
    );
    let text = "\u{feff}syntax = 'proto3';\r\npackage p;\r\nmessage A {}\r\nmessage B { string s = 1; }\r\n";
    std::fs::write(site.path("a.proto"), text).unwrap();
    assert_eq!(printed(site).await, [r#"{"s":"ab"}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registry_that_is_down_is_an_outage_and_only_bad_records_are_rejected() {
    let status = Arc::new(AtomicU16::new(503));
    let shown = status.clone();
    let web = Web::new(move |hit| {
        let schema =
            r#"{"type": "record", "name": "A", "fields": [{"name": "note", "type": "string"}]}"#;
        let (status, body) = match (shown.load(Ordering::Relaxed), hit.head.uri.path()) {
            (200, "/base/schemas/ids/1") => (200, json!({ "schema": schema })),
            (200, "/base/schemas/ids/2") => (200, json!({ "schema": "{}", "schemaType": "JSON" })),
            (200, _) => (404, json!({ "error_code": 40403, "message": "Schema not found" })),
            (status, _) => (status, json!({ "error_code": status })),
        };
        Answer { status, body: body.to_string(), ..Answer::default() }
    })
    .await;
    let bad: [(&[u8], &str); 5] = [
        (b"\0\0\0\0\x09\x02a", "no schema with the id 9"),
        (b"\0\0\0\0\x02\x02a", "of the type JSON"),
        (b"\0\0\0\0\x01\x06a", "`note`"),
        (b"\0\0\0\0\x01\xfe\xff\xff\xff\x7f", "`note`"),
        (b"{}", "does not start with a zero"),
    ];
    let (topic, good) = (Topic::new(1).await, &b"\0\0\0\0\x01\x02a"[..]);
    topic.send_bytes(bad.iter().flat_map(|(value, _)| [good, value]));
    let registry =
        format!("[registry]\nurl = 'http://reader:open-sesame@127.0.0.1:{}/base/'", web.port);
    let site = printing(
        &topic,
        &registry,
        "format = 'avro'",
        "retry = { attempts = 1, backoff = '10ms', max_backoff = '50ms' }",
    );
    site.run("check").await.assert(1, "answered 503");

    let service = site.spawn("run --until-drained");
    service.logs("the schema registry cannot be used").await;
    for refusal in [401, 404] {
        status.store(refusal, Ordering::Relaxed);
        eventually("it has asked again", || {
            web.hits().iter().filter(|it| it.status == refusal).count() > 1
        })
        .await;
    }
    status.store(200, Ordering::Relaxed);
    let ended = service.ended().await;
    assert_eq!(ended.assert(0, "").stdout, "{\"note\":\"a\"}\n".repeat(5));
    assert!(!ended.stderr.contains("sesame"));
    let refusals = topic.refusals();
    assert_eq!(refusals.len(), bad.len());
    for ((value, error), (original, words)) in refusals.iter().zip(bad) {
        assert!(value == original && error.contains(words), "{error}");
    }
    assert_eq!(web.hits().iter().filter(|it| it.status == 200).count(), 2, "schemas are kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_that_cannot_work_are_mistakes() {
    let source = "source = { type = 'kafka', topics = 'a'";
    for (job, words) in [
        (" }\nfilter = 'value.total > 1'", "names a field of the value, which is only bytes"),
        (", format = 'json' }\nselect.a = 'key.id'", "`key_format`"),
        (", format = 'json' }\nfilter = 'value.total >'", "no valid CEL"),
        (", format = 'avro' }", "has no schemas"),
        (", format = 'avro', schema = 'none.avsc' }", "name the ids"),
        (", format = 'avro', schema = { file = 'none.avsc', ids = 1 } }", "cannot read"),
        (", schema = 'none.avsc' }", "would not use"),
    ] {
        let site =
            Site::new(&format!("app = 'a'\n[jobs.job]\nhandler.type = 'stdout'\n{source}{job}"));
        site.run("check --offline").await.assert(2, words);
    }
}
