//! `why` and `status`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn job(name: &str, topic: &str, handler: &str, more: &str) -> String {
    format!(
        "[jobs.{name}]\nsource = {{ type = 'kafka', topics = '{topic}' }}\nhandler = {{ {handler} }}\n{more}\n"
    )
}

fn exits(code: u8) -> String {
    format!("type = 'exec', command = ['sh', '-c', 'echo no luck >&2; exit {code}']")
}

fn posts(web: &Web) -> String {
    format!("type = 'http', url = '{}'", web.url())
}

const PRINTS: &str = "type = 'stdout'";

#[tokio::test(flavor = "multi_thread")]
async fn it_names_the_rule_that_holds_a_job_back() {
    let topic = Topic::new(1).await;
    let jobs = [
        job("paused", "TOPIC", PRINTS, ""),
        job("closed", "TOPIC", PRINTS, "windows = [{ open = '0 0 29 2 *', close = '1 0 29 2 *' }]"),
        job("paced", "TOPIC", PRINTS, "rate = '1/h'"),
        job("delayed", "TOPIC", PRINTS, "delay = '1h'"),
        job("keyed", "TOPIC", PRINTS, "key_rate = '1/h'"),
        job("lost", "TOPIC-missing", PRINTS, ""),
        job("free", "TOPIC", PRINTS, ""),
    ];
    let site = Site::of(&topic, &jobs.concat());
    site.run("pause paused").await.assert(0, "paused");
    topic.fill(0..5, 1);
    let copy = site.start().await;
    for (name, words) in [
        (
            "paused",
            &["paused: paused, 5 records", "Because it is paused", "kollector resume paused"][..],
        ),
        (
            "closed",
            &["closed: closed", "its window opens at", "until      20", "-02-29T00:00:00Z, in "],
        ),
        ("paced", &["paced: paced", "keeps to its `rate`", "kollector reload"]),
        ("delayed", &["delayed: waiting", "wait for their `delay`", ", in 59m"]),
        ("keyed", &["wait for their `key_rate`"]),
        ("lost", &["lost: stuck", "-missing` does not exist", "kollector check"]),
        ("free", &["Nothing holds it back"]),
    ] {
        copy.says(&format!("why {name}"), words).await;
    }
    copy.run("why fere")
        .await
        .assert(2, "there is no enabled job `fere`; there is closed, delayed");
    copy.run("intake stop").await.assert(0, "stopped");
    copy.says("why free", &["free: gated", "kollector intake resume"]).await;
    assert_eq!(copy.ask("GET /readyz", &[]).status, 503);
    copy.run("intake resume").await.assert(0, "resumed");
    copy.says("why free", &["Nothing holds it back"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_names_the_failing_record_with_its_attempts_and_error() {
    let topic = Topic::new(1).await;
    Topic::named(format!("{}.unburied.dead", topic.name), 1, &[("max.message.bytes", "70")]).await;
    topic.fill(0..3, 1);
    let picky = Web::new(|_| 409).await;
    let jobs = [
        job("picky", "TOPIC", &posts(&picky), "order = 'none'"),
        job("retrying", "TOPIC", &exits(1), "retry = { backoff = '1h', max_backoff = '1h' }"),
        job("down", "TOPIC", &exits(69), ""),
        job("held", "TOPIC", &exits(65), "dead_letter.limit = 1"),
        job("unburied", "TOPIC", &exits(65), ""),
    ];
    let site = Site::of(&topic, &jobs.concat());
    let (copy, id) = (site.start().await, |offset| format!("{}/0/{offset}", topic.name));
    let skip = format!("kollector skip retrying {}", id(0));
    copy.says(
        "why retrying",
        &[&format!("{}, after 1 attempt\n", id(0)), "no luck", "next try", &skip],
    )
    .await;
    copy.says(
        "why down",
        &["down: outage", "the destination is unavailable", "no luck", "next try"],
    )
    .await;
    copy.says(
        "why held",
        &["`dead_letter.limit` is reached", &id(1), "1 dead letter", "dead redrive held"],
    )
    .await;
    copy.says("why unburied", &["unburied: held", "max.message.bytes", &id(0)]).await;

    topic.fill(3..40, 1);
    copy.says("why picky", &["list their status in `reject_status`", "409"]).await;

    let why: Value = serde_json::from_str(&copy.says("why retrying --json", &[]).await).unwrap();
    let reason = &why["reasons"][0];
    assert_eq!(
        (&reason["cause"], &reason["record"]["attempts"], &reason["command"]),
        (&json!("retry"), &json!(1), &json!(skip))
    );
    copy.run(skip.trim_start_matches("kollector")).await.assert(0, "goes to dead letters");
    copy.says("why retrying", &[&id(1), "an operator skipped it"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_names_what_keeps_a_moving_job_from_being_faster() {
    let (topic, hot) = (Topic::new(1).await, Topic::new(1).await);
    topic.fill(0..20_000, 20_000);
    hot.fill(0..2000, 1);
    let after = |delay| move |_: &Hit| Answer { delay: millis(delay), ..200.into() };
    let (steady, hung) = (Web::new(after(100)).await, Web::new(after(600_000)).await);
    let small =
        Web::new(move |hit| if hit.at_once > 3 { 429.into() } else { after(100)(hit) }).await;
    let halves = Web::new(|hit| if hit.body.ends_with(['0', '3', '6']) { 422 } else { 200 }).await;
    let jobs = [
        job("narrow", "TOPIC", &posts(&steady), "max_workers = 2"),
        job("hot", &hot.name, &posts(&steady), ""),
        job("hung", &hot.name, &posts(&hung), "timeout = '10m'"),
        job("pushed", "TOPIC", &posts(&small), "max_workers = 20"),
        job(
            "crowded",
            "TOPIC",
            &posts(&halves),
            "max_workers = 1\nretry = { backoff = '1h', max_backoff = '1h' }",
        ),
    ];
    let site = Site::of(&topic, &jobs.concat());
    let copy = site.start().await;
    copy.says("why narrow", &["2 calls under way, and no further worker", "raise `max_workers`"])
        .await;
    copy.says("why hot", &["wait for earlier ones of their key"]).await;
    copy.says("why hung", &["hung: slow", "no call has answered", &format!("{}/0/0", hot.name)])
        .await;
    copy.says("why pushed", &["the destination seems to take only"]).await;
    copy.says("why crowded", &["as many unfinished ranges as its commit can hold"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_answers_while_kafka_does_not() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site =
        Site::with(&Topic::new(1).await, &silent.local_addr().unwrap().to_string(), "", PRINTS);
    let copy = site.start().await;
    copy.says(
        "why job",
        &["job: stuck", "cannot reach Kafka", "yet to find out whether it is paused"],
    )
    .await;
    let address = copy.address.clone();
    copy.process.stop(Signal::KILL).await;
    site.run("status").await.assert(2, "give --admin");
    site.run(&format!("status --admin {address}")).await.assert(1, "no copy answers");
}

#[tokio::test(flavor = "multi_thread")]
async fn any_copy_speaks_for_the_fleet() {
    let topic = Topic::new(2).await;
    let handler = "type = 'exec', encoding = 'value', command = ['grep', '-qv', 'bad']";
    let site = Site::of(
        &topic,
        &job("job", "TOPIC", handler, "retry = { backoff = '1h', max_backoff = '1h' }"),
    );
    let (first, second) = (site.start().await, site.start().await);
    let owned = |status: &Value, copy: usize| {
        status["copies"][copy]["owns"]["job"][0].as_str().map(String::from)
    };
    let is_shared = |it: &Value| {
        owned(it, 0).zip(owned(it, 1)).is_some_and(|(a, b)| a != b && a.len() == b.len())
    };
    let status = first.shows("status", is_shared).await;

    let partition = owned(&status, 1).unwrap().rsplit('/').next().unwrap().parse().unwrap();
    topic.send(["good", "bad", "good"].map(|value| (partition, "k".into(), value.into())));
    let other = status["copies"][1]["name"].as_str().unwrap();
    first
        .says("why job", &["2 records", &format!("/{partition}/1"), &format!("on         {other}")])
        .await;
    first
        .says(
            "status",
            &["JOB  STATE     BACKLOG", "job  retrying        2", &format!("Copy {other}")],
        )
        .await;

    second.run("intake stop").await.assert(0, "");
    first.says("why job", &[&format!("intake resume --admin {}", second.address)]).await;

    second.process.stop(Signal::TERM).await.assert(0, "");
    first
        .shows("status", |it| {
            it["copies"][1].is_null() && owned(it, 0) == Some(format!("{}/0-1", topic.name))
        })
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_stands_by_is_no_reason() {
    let site = Site::of(&Topic::new(1).await, &job("job", "TOPIC", PRINTS, "rate = '100/s'"));
    let first = site.start().await;
    first.process.logs("assigned").await;
    let second = site.start().await;
    second.process.logs("has given this copy no partitions").await;
    second.says("why job", &["job: idle"]).await;
}
