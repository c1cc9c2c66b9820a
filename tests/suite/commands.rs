//! The binary, as a user meets it.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const MISTAKEN: &str = r#"app = "my shop"
[kafka]
brokers = ["kafka:port"]
properties = { "enable.auto.commit" = true, "sasl.password" = "hunter2", "key.deserializer" = 5 }
[scheduler]
min_workers = 20
max_workers = 10
[jobs.a]
ordr = "key"
timeout = 20
source = { type = "kafka", topics = ["a,b", "^("], start = "${NOT_SET_ANYWHERE}" }
handler = { type = "flie", path = "x" }
[jobs.b]
handler = { type = "file", path = "out/{day}", compression = "zip" }
retry = { backoff = hunter2 }
"#;

#[tokio::test]
async fn all_mistakes_are_reported_together_with_their_lines_and_fixes() {
    let clean = Site::new(MISTAKEN).run("run").await;
    for expected in [
        ":1: `app` is no valid name",
        ":3: `kafka.brokers` must be hosts with their ports",
        ":4: `kafka.properties.enable.auto.commit` cannot be changed",
        ":4: `kafka.properties.key.deserializer` is refused by librdkafka",
        ":6: `scheduler.min_workers` is above `max_workers`",
        ":9: `jobs.a.ordr` is not a setting\n  fix: did you mean `order`?",
        ":10: `jobs.a.timeout` must be a duration with a unit",
        ":11: `jobs.a.source.topics` holds a name that no topic can have",
        ":11: `jobs.a.source.topics` holds a broken pattern",
        ":11: `jobs.a.source.start` needs the environment variable NOT_SET_ANYWHERE",
        ":12: `jobs.a.handler.type` is not one of the choices\n  fix: did you mean `file`?",
        ":14: `jobs.b.handler.path` may hold only",
        ":14: `jobs.b.handler.compression` is not one of the choices",
        ":15: this is not valid TOML",
    ] {
        clean.assert(2, expected);
    }
    assert!(!clean.stderr.contains("hunter2"));
    let from_windows =
        Site::new(&format!("\u{feff}{}", MISTAKEN.replace('\n', "\r\n"))).run("run").await;
    assert_eq!(from_windows.stderr, clean.stderr);
}

#[tokio::test]
async fn jobs_that_could_not_work_are_mistakes() {
    let job =
        "{ source = { type = 'kafka', topics = 'orders', group = 'g' }, handler.type = 'stdout' }";
    for (jobs, words) in [
        (String::new(), "`jobs` is missing"),
        ("kafka.properties.sasl.username = 'u'".into(), "a login that would not be used"),
        ("[jobs.a]".into(), "`jobs.a.handler` is missing"),
        (format!("jobs.a = {job}\njobs.b = {job}"), "has the same group as `a`"),
        (
            format!("jobs.a = {}", job.replace("orders", "shop.a.dead")),
            "reads its own dead letters",
        ),
    ] {
        Site::new(&format!("app = 'shop'\n{jobs}")).run("check --offline").await.assert(2, words);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_that_init_writes_archives_a_topic() {
    let (site, topic) = (Site::new(""), Topic::new(2).await);
    site.run("init").await.assert(2, "exists already");
    site.run("run -c new.toml").await.assert(2, "`kollector init` writes one");
    site.run("init -c new.toml").await.assert(0, "Wrote new.toml");
    let starter = fs::read_to_string(site.path("new.toml")).unwrap();
    assert_eq!(starter, include_str!("../../appdata.toml"));

    let quoted = format!("\"{}\"", topic.name);
    fs::write(
        site.path("new.toml"),
        starter.replace("\"orders\"", &quoted).replace("\"shop\"", &quoted),
    )
    .unwrap();
    topic.fill(0..7, 7);
    let run = async |arguments| {
        Process::spawn(site.command(arguments).env("KAFKA_BROKERS", brokers()), None).ended().await
    };
    let report: Value =
        serde_json::from_str(&run("check --json -c new.toml").await.assert(0, "").stdout).unwrap();
    assert_eq!((&report["ok"], &report["jobs"][0]["backlog"]), (&true.into(), &7.into()));
    assert!(!site.path("data").exists());
    run("run --until-drained -c new.toml").await.assert(0, "done=7");
    assert_eq!(visible_files(&site.path("data").join(&topic.name)).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_topic_fails_a_check_and_is_waited_for_by_the_service() {
    let topic = Topic::new(1).await;
    let (site, name) = (Site::printing(&topic), format!("{}-later", topic.name));
    let appdata = fs::read_to_string(site.path("appdata.toml")).unwrap();
    fs::write(site.path("appdata.toml"), appdata.replace(&topic.name, &name)).unwrap();
    let missing = format!("the topic `{name}` does not exist");
    for command in ["check", "run --until-drained"] {
        site.run(command).await.assert(1, &missing);
    }

    let service = site.spawn("run --log-format json");
    service.logs(&missing).await;
    let log: Vec<Value> =
        service.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let address = log[0]["address"].as_str().unwrap();
    let probe = |path: &str| request(address, &format!("GET /{path}"), &[], "").status;
    assert!(probe("healthz") == 200 && probe("readyz") == 503);
    Topic::named(name, 1, &[]).await.fill(0..1, 1);
    eventually("it works", || !service.stdout().is_empty() && probe("readyz") == 200).await;
    service.stop(Signal::TERM).await.assert(0, "no longer so");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_that_does_not_answer_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let site = Site::with(&Topic::new(1).await, &address, "", "type = 'stdout'");
    let (mut service, unreachable) =
        (site.spawn("run"), format!("cannot reach Kafka at {address}"));
    let (check, drained) = tokio::join!(site.run("check"), site.run("run --until-drained"));
    check.assert(1, &unreachable);
    drained.assert(1, &unreachable);
    service.logs(&unreachable).await;
    assert!(service.child.try_wait().unwrap().is_none());
    service.stop(Signal::TERM).await.assert(0, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_pipe_ends_the_job_without_committing_what_it_missed() {
    let topic = Topic::new(1).await;
    topic.fill(0..10, 1);
    let site = Site::printing(&topic);
    let mut service = Process::spawn(&mut site.command("run"), Some(Stdio::piped()));
    drop(service.child.stdout.take());
    service.ended().await.assert(1, "cannot write to standard output");
    assert!(topic.committed()[0] <= 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn until_drained_fails_when_a_signal_cuts_it_short() {
    let topic = Topic::new(1).await;
    topic.fill(0..50_000, 1);
    let site = Site::printing(&topic);
    let mut service =
        Process::spawn(&mut site.command("run --until-drained"), Some(Stdio::piped()));
    service.logs("assigned").await;
    service.signal(Signal::TERM);
    service.logs("draining").await;
    service.child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    service.ended().await.assert(1, "before the job `job` was drained");
}

#[tokio::test]
async fn the_demo_does_work_and_drains() {
    let site = Site::new("");
    let demo =
        Process::spawn(site.command("demo --seconds 600").env("TMPDIR", site.path("")), None);
    let has_dead_letters = |line: &str| line.starts_with("   ") && !line.ends_with(" 0");
    eventually("it shows dead letters", || demo.stdout().lines().any(has_dead_letters)).await;
    let told = demo.stdout();
    let address = told.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let ask = |line| request(address, line, &[], "");
    eventually("a run is handled", || ask("GET /api/jobs/report").body.contains("\"done\":1"))
        .await;
    assert!(ask("GET /api/jobs/notify/dead").body.contains("not known yet"));
    assert!(ask("POST /api/jobs/notify/redrive").body.contains("has begun"));
    for words in ["\"state\":\"finished\"", "earlier ones of their key"] {
        eventually(words, || ask("GET /api/status").body.contains(words)).await;
    }
    demo.stop(Signal::INT).await.assert(0, "All jobs drained");
    assert!(
        visible_files(&site.path(""))
            .iter()
            .any(|file| file.extension().is_some_and(|it| it == "jsonl"))
    );
}

#[tokio::test]
async fn the_schema_and_the_completions_need_no_file() {
    let site = Site::new("not TOML");
    let schema: Value = serde_json::from_str(&site.run("schema").await.stdout).unwrap();
    assert_eq!(schema["properties"]["app"]["type"], "string");
    fs::write(site.path("completions"), &site.run("completions bash").await.stdout).unwrap();
    let script = ". ./completions; COMP_WORDS=(kollector dead r) COMP_CWORD=2; _kollector kollector r dead; echo $COMPREPLY";
    let mut bash = std::process::Command::new("bash");
    Process::spawn(bash.args(["-c", script]).current_dir(site.path("")), None)
        .ended()
        .await
        .assert(0, "redrive");
}
