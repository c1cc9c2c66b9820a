//! The admin port: who may use it, its limits, and its metrics.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use crate::support::*;

const JOB: &str = "[jobs.job]\nsource = { type = 'kafka', topics = 'TOPIC' }\n";
const PRINTS: &str = "handler.type = 'stdout'";
const TOKEN: &str = "a-token-of-some-length";

#[tokio::test(flavor = "multi_thread")]
async fn on_loopback_other_pages_can_neither_read_nor_change() {
    let site = Site::of(&Topic::new(1).await, &format!("{JOB}{PRINTS}"));
    let copy = site.start().await;
    let own = format!("Origin: http://{}", copy.address);
    for line in ["GET /api/status", "GET /metrics", "POST /api/intake/stop"] {
        for foreign in [
            &["Host: other.example:9464"][..],
            &["Host: localhost.other.example", "Origin: http://localhost.other.example"],
            &["Origin: http://other.example"],
            &["Origin: http://127.0.0.1:1"],
            &["Origin: null"],
            &["Sec-Fetch-Site: same-site"],
        ] {
            assert_eq!(copy.ask(line, foreign).status, 403, "{line} {foreign:?}");
        }
    }
    assert_eq!(copy.ask("GET /api/intake/stop", &[]).status, 405);
    for allowed in [
        &[own.as_str(), "Sec-Fetch-Site: same-origin"][..],
        &["Host: localhost:1"],
        &["Host: [::1]:1"],
    ] {
        assert!(copy.ask("GET /api/status", allowed).body.contains("\"intake_stopped\":false"));
    }
    let linked = copy.ask("GET /", &["Sec-Fetch-Site: cross-site"]);
    assert!(linked.status == 200 && linked.head.contains("frame-ancestors 'none'"));
    Site::new("app = 'other'")
        .run(&format!("reload --admin {}", copy.address))
        .await
        .assert(2, "belongs to the app");
}

#[tokio::test(flavor = "multi_thread")]
async fn off_loopback_the_api_and_the_console_need_the_token() {
    let site = Site::of(&Topic::new(1).await, &format!("{JOB}{PRINTS}"));
    site.edit("127.0.0.1:0'", "0.0.0.0:0'\n#");
    let copy = site.start().await;
    let statuses = |headers: &[&str]| {
        ["GET /healthz", "GET /metrics", "GET /", "GET /api/status", "POST /api/reload"]
            .map(|it| copy.ask(it, headers).status)
    };
    assert_eq!(statuses(&["Host: pod.example"]), [200, 200, 403, 403, 403]);
    copy.run("status").await.assert(2, "need an `admin.token`");

    site.edit("#", "admin.token = 'short'");
    site.run("check --offline").await.assert(2, "at least 16 characters");
    site.edit("short", TOKEN);
    copy.process.signal(rustix::process::Signal::HUP);
    copy.process.logs("applied admin").await;
    assert_eq!(statuses(&[]), [200, 200, 200, 401, 401]);
    assert_eq!(statuses(&[&format!("Authorization: Bearer {TOKEN}x")]), [200, 200, 200, 401, 401]);
    assert_eq!(
        statuses(&[&format!("Authorization: Bearer {TOKEN}"), "Host: pod.example"]),
        [200; 5]
    );
    copy.run("status").await.assert(0, "JOB");
    let mut without_file = site.command(&format!("status --admin {}", copy.address));
    std::fs::remove_file(site.path("appdata.toml")).unwrap();
    Process::spawn(&mut without_file, None).ended().await.assert(2, "`admin.token`");
    Process::spawn(without_file.env("KOLLECTOR_TOKEN", TOKEN), None).ended().await.assert(0, "JOB");
    assert!(!copy.process.stderr().contains(TOKEN));
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_appear_nowhere_even_if_the_destination_echoes_them() {
    let topic = Topic::new(1).await;
    let echo = |hit: &Hit| Answer {
        body: format!("{} {:?}", hit.head.uri, hit.head.headers),
        ..422.into()
    };
    let web = Web::new(echo).await;
    let url = format!(
        "{}/path-hunter2?key=query-hunter2",
        web.url().replace("//", "//user:password-hunter2@")
    );
    let site = Site::of(&topic, &format!(
        "{JOB}retry.attempts = 1\nhandler = {{ type = 'http', url = '{url}', headers.X-Key = 'header-hunter2', sign.secret = 'whsec_hunter2A' }}
        [jobs.other]\nhandler = {{ type = 'exec', command = ['true', '--password=hunter2'], env.KEY = 'hunter2' }}"
    ));
    topic.fill(0..1, 1);
    let copy = site.start().await;
    copy.says("why job", &["1 dead letter"]).await;
    let paths = ["metrics", "api/status", "api/jobs/job", "api/jobs/other", "api/jobs/job/dead"];
    let all = paths.map(|path| copy.ask(&format!("GET /{path}"), &[]).body).concat()
        + &copy.process.stderr();
    assert!(all.contains("\"X-Key\":\"[redacted]\"") && !all.contains("hunter2"), "{all}");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_are_bounded_and_keep_no_probe_out() {
    let site = Site::of(&Topic::new(1).await, &format!("{JOB}{PRINTS}"));
    let copy = site.start().await;
    let mut idle = Vec::from_iter((0..200).map(|_| TcpStream::connect(&copy.address).unwrap()));
    assert_eq!(copy.ask("GET /healthz", &[]).status, 200);
    for index in [0, 199] {
        idle[index].set_read_timeout(Some(PATIENCE)).unwrap();
        idle[index].read_to_end(&mut Vec::new()).expect("the server closes it");
    }
    assert_eq!(
        copy.ask("GET /api/status", &[&format!("Padding: {}", "x".repeat(17_000))]).status,
        431
    );
    for line in [
        "GET /api/schedule?seconds=99999999",
        "POST /api/jobs/job/skip",
        "POST /api/jobs/job/redrive?eror=x",
    ] {
        assert_eq!(copy.ask(line, &[]).status, 400, "{line}");
    }
    eventually("a flood is refused", || {
        (0..100).any(|_| copy.ask("GET /api/status", &[]).status == 429)
    })
    .await;
    assert_eq!(
        [copy.ask("GET /healthz", &[]).status, copy.ask("GET /metrics", &[]).status],
        [200; 2]
    );
}

async fn promtool(arguments: &[&str], input: &std::path::Path) {
    let mut command = Command::new("promtool");
    command.args(arguments).stdin(std::fs::File::open(input).unwrap());
    Process::spawn(&mut command, None).ended().await.assert(0, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn prometheus_accepts_the_metrics_and_the_rules_name_only_those() {
    let topic = Topic::new(2).await;
    topic.fill(0..6, 1);
    let handler = "handler = { type = 'exec', encoding = 'value', command = ['sh', '-c', 'grep -qv 5 || exit 65'] }";
    let site = Site::of(&topic, &format!("{JOB}{handler}"));
    let copy = site.start().await;
    eventually("all is committed", || topic.committed() == [3, 3]).await;
    site.run("pause job").await.assert(0, "");
    copy.run("dead redrive job --detach").await.assert(0, "has begun");
    let samples = [
        "job_handled_records_total{job_name=\"job\"} 5\n",
        "job_dead_letters_total{job_name=\"job\"} 1\n",
        "job_backlog_records{job_name=\"job\"} 0\n",
        "job_held{job_name=\"job\",cause=\"paused\"} 1\n",
        "job_call_duration_seconds_bucket{job_name=\"job\",le=\"+Inf\"} 6\n",
        "errand_backlog_records{job_name=\"job\",kind=\"redrive\"} 1\n",
    ];
    let scrape = || copy.ask("GET /metrics", &[]).body;
    let mut metrics = String::new();
    eventually("the metrics tell it all", || {
        metrics = scrape();
        samples.iter().all(|sample| metrics.contains(&format!("\nkollector_{sample}")))
    })
    .await;
    std::fs::write(site.path("metrics"), &metrics).unwrap();
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/alerts.yml");
    promtool(&["check", "metrics"], &site.path("metrics")).await;
    promtool(&["check", "rules", rules], &site.path("metrics")).await;
    let name = regex_lite::Regex::new("kollector_[a-z_]+").unwrap();
    for name in name.find_iter(&std::fs::read_to_string(rules).unwrap()) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.as_str())), "{}", name.as_str());
    }
}
