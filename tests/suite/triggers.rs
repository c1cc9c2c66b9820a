//! Triggers, on real Kafka. `src/trigger/ticks/tests.rs` has their rules.

use std::time::Duration;

use kollector::{AppManager, Failure, Handler, Job, Late, Overlap, Record, Schedule, Trigger};
use rdkafka::Message;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn every(millis: u64, jobs: &[&str]) -> Trigger {
    Trigger::new("t", Schedule::every(Duration::from_millis(millis)).unwrap(), jobs.iter().copied())
}

fn start(topic: &Topic, triggers: Vec<Trigger>, jobs: Vec<Job>) -> AppManager {
    let mut config = topic.config();
    (config.triggers, config.jobs) = (triggers, jobs);
    let app = AppManager::new(config).unwrap();
    app.start().unwrap();
    app
}

fn tick_of(run: &Value) -> i64 {
    run["tick"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

fn ticks(seen: &Seen) -> Vec<i64> {
    seen.records().iter().map(|it| tick_of(&it.json().unwrap())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_tick_fires_twice_while_its_owner_is_frozen_killed_and_stopped() {
    let topic = Topic::new(1).await;
    let site = Site::of(
        &topic,
        "[triggers.t]\nevery = '200ms'\noverlap = 'allow'\nrun = 'job'\n[jobs.job]\nhandler.type = 'stdout'",
    );
    let runs = || {
        (0..6).flat_map(|partition| read_partition(&format!("{}.runs", topic.group()), partition))
    };
    let fires = async |copy: &Process| {
        copy.logs("assigned job=\":triggers\"").await;
        copy.prints(copy.stdout().lines().count() + 5).await;
    };
    let first = site.spawn("run");
    fires(&first).await;
    let second = site.spawn("run");
    first.signal(Signal::STOP);
    fires(&second).await;
    first.signal(Signal::CONT);
    first.logs("lost, since").await;
    second.logs("handed over job=\":triggers\"").await;
    first.prints(first.stdout().lines().count() + 5).await;
    first.stop(Signal::KILL).await;
    second.prints(second.stdout().lines().count() + 30).await;
    let third = site.spawn("run");
    second.stop(Signal::TERM).await.assert(0, "ended");
    fires(&third).await;
    third.stop(Signal::TERM).await.assert(0, "ended");

    let runs = runs().map(|it| serde_json::from_slice::<Value>(it.payload().unwrap()).unwrap());
    let mut ticks = Vec::from_iter(runs.map(|run| (tick_of(&run), run["reason"] == "missed")));
    ticks.sort();
    assert!(ticks.iter().any(|(_, is_made_up)| *is_made_up));
    for [(before, _), (tick, is_made_up)] in ticks.array_windows() {
        assert!(tick - before == 200 || (tick > before && *is_made_up), "{ticks:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_job_of_a_tick_fails_or_overlaps_alone_and_a_late_one_is_told() {
    let (topic, latch) = (Topic::new(1).await, Latch::default());
    let [slow, quick, page] = [(); 3].map(|()| Seen::default());
    let mut trigger = every(300, &["slow", "quick", "job"]);
    trigger.late = Some(Late { after: Duration::from_secs(5), run: vec!["page".into()] });
    let jobs = vec![
        Job::new("slow").handler(latch.handler(&slow, |_| true)).timeout(PATIENCE),
        Job::new("quick").handler(quick.handler()),
        Job::new("job").handler(Handler::blocking(|_| Err(Failure::reject("no")))),
        Job::new("page").handler(page.handler()),
    ];
    let app = start(&topic, vec![trigger], jobs);
    eventually("it is late", || page.len() > 0 && quick.len() > 3).await;
    assert_eq!(app.status().jobs.iter().find(|job| job.id == "slow").unwrap().queued_records, 1);
    latch.open();
    eventually("the slow job runs again", || slow.len() > 1).await;
    app.shutdown().await.unwrap();
    assert!(ticks(&page).contains(&ticks(&slow)[0]) && ticks(&slow)[1] - ticks(&slow)[0] >= 5000);
    assert!(topic.dead_letters().len() > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn queued_runs_follow_each_other_and_allowed_ones_do_not() {
    for (overlap, running) in [(Overlap::Queue, 1..2), (Overlap::Allow, 4..100)] {
        let (topic, latch, seen) = (Topic::new(1).await, Latch::default(), Seen::default());
        let mut trigger = every(100, &["job"]);
        trigger.overlap = overlap;
        let app = start(
            &topic,
            vec![trigger],
            vec![Job::new("job").handler(latch.handler(&seen, |_| true))],
        );
        eventually("runs wait", || status(&app).queued_records > 5).await;
        assert!(running.contains(&status(&app).running));
        latch.open();
        eventually("they have run", || seen.len() > 5).await;
        assert!(overlap == Overlap::Allow || ticks(&seen).is_sorted());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_waits_for_a_backlog_and_for_the_runs_of_other_triggers() {
    let (topic, latch, seen) = (Topic::new(2).await, Latch::default(), Seen::default());
    topic.fill(0..100, 10);
    let [mut first, mut second] = [every(500, &["sum"]), every(500, &["mail"])];
    (first.wait_for, second.wait_for, second.name) =
        (vec!["job".into()], vec!["sum".into()], "a".into());
    let jobs = vec![
        topic.job().handler(latch.handler(&seen, |record| record.offset() == 49)),
        Job::new("sum").handler(seen.handler()),
        Job::new("mail").handler(seen.handler()),
    ];
    let _app = start(&topic, vec![first, second], jobs);
    eventually("only the last records are left", || seen.len() == 98).await;
    let state = format!("{}.state", topic.name);
    let is_held =
        |it: &rdkafka::message::OwnedMessage| text(it.payload()).contains("\"runs\":null");
    eventually("both are held", || {
        read_partition(&state, 1).iter().filter(|it| is_held(it)).count() > 4
    })
    .await;
    latch.open();
    let place = |job: &str| seen.records().iter().position(|it: &Record| it.topic().contains(job));
    eventually("the last has run", || place(".mail.").is_some()).await;
    assert!(place(".sum.") == Some(100) && place(".mail.") > Some(100));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trigger_makes_up_for_its_downtime_once_and_expires() {
    let topic = Topic::new(1).await;
    let at = |seconds: i64| jiff::Timestamp::from_millisecond(wall() + seconds * 1000).unwrap();
    let site = Site::of(
        &topic,
        &format!(
            "[triggers.t]\nevery = '1s'\nrun = 'job'\nuntil = '{}'\non_expire = 'job'
             [triggers.never]\nat = 2020-01-01\nrun = 'job'
             [jobs.job]\nhandler = {{ type = 'stdout', encoding = 'value' }}",
            at(3600)
        ),
    );
    let copy = site.spawn("run");
    copy.prints(1).await;
    copy.stop(Signal::TERM).await.assert(0, "it will never fire");
    site.run("check").await.assert(1, "it has never fired").assert(1, "trigger t: ok");
    tokio::time::sleep(Duration::from_secs(3)).await;
    let copy = site.spawn("run");
    eventually("it has caught up", || copy.stdout().contains("missed")).await;
    copy.prints(copy.stdout().lines().count() + 1).await;
    assert_eq!(copy.stop(Signal::TERM).await.stdout.matches("missed").count(), 1);
    let until =
        site.lines("appdata.toml").into_iter().find(|line| line.starts_with("until")).unwrap();
    site.edit(&until, &format!("until = '{}'", at(0)));
    let copy = site.spawn("run");
    eventually("it has expired", || copy.stdout().contains("\"reason\":\"expired\"")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_has_ended_holds_no_tick_and_a_broken_one_silences_no_alarm() {
    let topic = Topic::new(1).await;
    let site = Site::of(
        &topic,
        "[triggers]
         after = { every = '200ms', wait_for = 'once', run = 'job' }
         stuck = { every = '200ms', wait_for = 'broken', run = 'job', late = { after = '1s', run = 'job' } }
         [jobs]
         once = { source = { type = 'command', command = 'true', once = true }, handler.type = 'stdout' }
         broken = { source = { type = 'kafka', topics = 'TOPIC.missing' }, handler.type = 'stdout' }
         job.handler = { type = 'stdout', encoding = 'value' }",
    );
    let copy = site.spawn("run");
    eventually("both have run", || {
        copy.stdout().matches("after@").count() > 3 && copy.stdout().contains("late")
    })
    .await;
    copy.logs("`broken` cannot be followed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_tick_names_the_job_that_it_waits_for_until_it_runs() {
    let topic = Topic::new(1).await;
    topic.fill(0..1, 1);
    let site = Site::of(
        &topic,
        "[triggers]
         yearly = { cron = '@yearly', wait_for = ['quick', 'archive'], run = 'report' }
         [jobs]
         quick = { source = { type = 'command', command = 'true', once = true }, handler.type = 'stdout' }
         archive = { source = { type = 'kafka', topics = 'TOPIC' }, handler = { type = 'file', path = 'data', roll.max_age = '1h' } }
         report.handler = { type = 'stdout', encoding = 'value' }",
    );
    let copy = site.start().await;
    copy.says("why report", &["Nothing holds it back"]).await;
    copy.process.logs("assigned job=\":triggers\"").await;
    copy.run("fire yearly").await.assert(0, "is held until");
    for command in ["status", "why report"] {
        copy.says(command, &["`yearly` holds its tick of", "for `archive` to commit"]).await;
    }
    site.edit("'1h'", "'10ms'");
    copy.run("reload").await.assert(0, "");
    eventually("it has run", || copy.process.stdout().contains("yearly@")).await;
    copy.shows("status", |status| status["triggers"][0]["held"].is_null()).await;
}
