//! `kollector try`, and what `check` finds out about destinations.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn findings(ended: &Ended) -> Vec<Value> {
    ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn try_shows_the_next_records_and_sends_them_only_when_asked() {
    let (topic, web) =
        (Topic::new(1).await, Web::new(|hit| if hit.body == "6" { 503 } else { 200 }).await);
    let handler = format!(
        "type = 'http', url = '{}?token=hunter2hunter2', headers.X-Key = 'hunter2'",
        web.url()
    );
    let site = Site::with(&topic, &brokers(), "", &handler);
    site.run("try job").await.assert(1, "no record to try");
    site.run("try jbo").await.assert(2, "there is job");
    topic.fill(0..10, 1);
    topic.commit(5);

    let shown = site.run("try job").await;
    shown.assert(0, "/0/7\nPOST http://127.0.0.1");
    site.run("check").await.assert(0, "ok");
    assert!(
        !shown.stdout.contains("hunter2")
            && shown.stdout.matches("POST").count() == 3
            && web.hit_count() == 0
    );

    let sent = findings(
        site.run("try job --send --count 2 --json").await.assert(1, "1 of 2 records failed"),
    );
    assert_eq!(
        sent.iter().map(|it| &it["outcomes"][0]["status"]).collect::<Vec<_>>(),
        ["done", "unavailable"]
    );
    assert_eq!((web.numbers(), topic.committed()), (vec![5], vec![5]));

    topic.commit(10);
    site.run("try job --count 1").await.assert(0, "/0/9\n");
    drop(web);
    site.run("check").await.assert(1, "cannot connect to http://127.0.0.1");
}

#[tokio::test(flavor = "multi_thread")]
async fn try_reads_a_file_however_it_was_saved_and_needs_no_broker() {
    let site = Site::new(
        "app = 'shop'\nkafka.brokers = ['127.0.0.1:1']\n[jobs.job]\noutput = 'answers'\n\
         source = { type = 'kafka', topics = ['orders'], format = 'json' }\n\
         handler = { type = 'exec', command = ['jq', '-c', '.value.a'] }",
    );
    for input in [
        "{\"a\":1}\n{\"a\":2}",
        "[{\"a\":1},\n{\"a\":2}]",
        "\u{feff}{\"a\":1}\r\n\r\n{\"a\":2}\r\n",
        "{\n  \"a\": 1\n}\n{\n  \"a\": 2\n}\n",
    ] {
        fs::write(site.path("in"), input).unwrap();
        let sent = findings(site.run("try job --input in --send --json").await.assert(0, ""));
        assert_eq!(
            sent.iter().map(|it| &it["outcomes"][0]["output"]).collect::<Vec<_>>(),
            ["1", "2"]
        );
    }
    fs::write(site.path("in"), "{\"a\":1}\n{broken").unwrap();
    site.run("try job --input in")
        .await
        .assert(1, "input/0/1: reject: the value is not the expected JSON");
}

#[tokio::test(flavor = "multi_thread")]
async fn sending_on_trial_leaves_an_exactly_once_job_all_its_records() {
    let topic = Topic::new(1).await;
    topic.fill(0..3, 1);
    let site =
        Site::with(&topic, &brokers(), "", "type = 'file', path = 'out', encoding = 'value'");
    site.run("try job --send").await.assert(0, "/0/2: done");
    visible_files(&site.path("out")).iter().for_each(|file| fs::remove_file(file).unwrap());
    site.run("run --until-drained").await.assert(0, "");
    assert_eq!(fs::read_to_string(&visible_files(&site.path("out"))[0]).unwrap(), "0\n1\n2\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_in_handlers_are_named_without_their_secrets() {
    for (handler, more, words) in [
        ("type = 'exec', command = 'curl -u hunter2'", "", "list its words"),
        ("type = 'http', url = 'http://a:hunter2@/'", "", "no valid http or https URL"),
        ("type = 'http', url = 'http://a', headers.A = \"hunter2\\nB: c\"", "", "line break"),
        ("type = 'http', url = 'http://a', sign.secret = 'hunter2!'", "", "must be base64"),
        ("type = 'http', url = 'http://a', reject_status = [200]", "", "400 to 599"),
        ("type = 'http', url = 'http://a', tls.ca = 'missing.pem'", "", "cannot read"),
        ("type = 'kafka', topic = 'orders-copy'", "", "would never end"),
        ("type = 'stdout'", "output = 'answers'", "a handler with no answers"),
    ] {
        let source = "source = { type = 'kafka', topics = ['^orders'] }";
        let site = Site::new(&format!(
            "app = 'shop'\n[jobs.job]\n{source}\nhandler = {{ {handler} }}\n{more}"
        ));
        assert!(!site.run("check --offline").await.assert(2, words).stderr.contains("hunter2"));
    }
}
