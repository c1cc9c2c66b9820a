//! The commands that reach a fleet through Kafka.

use rdkafka::Message;
use rustix::process::Signal;

use crate::support::*;

const READS: &str = "[jobs.job]\nsource = { type = 'kafka', topics = 'TOPIC' }\n";
const PRINTS: &str = "handler = { type = 'stdout', encoding = 'value' }\n";

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_reaches_all_copies_and_survives_restarts() {
    let topic = Topic::new(2).await;
    let site = Site::of(&topic, &format!("{READS}{PRINTS}"));
    let copies = [site.spawn("run"), site.spawn("run")];
    site.run("resume job").await.assert(0, "was not paused");
    site.run("pause jbo").await.assert(2, "no enabled job `jbo`; there is job");
    site.run("pause job --json").await.assert(0, "\"changed\":true");
    for copy in &copies {
        copy.logs("it is paused").await;
    }
    topic.fill(0..10, 10);
    for copy in copies {
        assert_eq!(copy.stop(Signal::TERM).await.assert(0, "ended").stdout, "");
    }
    let copy = site.spawn("run");
    copy.logs("assigned").await;
    site.run("check").await.assert(0, "job job: ok, paused");
    assert_eq!(copy.stdout(), "");
    site.run("resume job").await.assert(0, "is resumed");
    assert_eq!(copy.prints(10).await.len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn fire_and_submit_give_a_job_runs_also_while_it_is_stopped() {
    let topic = Topic::new(1).await;
    let site = Site::of(
        &topic,
        "[triggers.t]\nevery = '3650d'\nrun = 'job'\n[jobs.job]\ntimeout = '90s'
         handler = { type = 'exec', encoding = 'value', command = ['sh', '-c', 'echo $(cat) >>runs; while [ -e hold ]; do sleep 0.1; done'] }",
    );
    site.run("check").await.assert(0, ".job.runs");
    site.run_with_input("submit job --key k", "\u{feff}{\"a\":1}\r\n\r\nplain\r\n")
        .await
        .assert(0, ".job.runs/");
    site.run_with_input("submit job", "").await.assert(2, "no value");
    site.run("fire t").await.assert(0, "fires when one runs");
    site.run("run --until-drained").await.assert(0, "done=2");
    assert_eq!(site.lines("runs"), ["{\"a\":1}", "\"plain\""]);
    std::fs::write(site.path("hold"), "").unwrap();
    let _copy = site.spawn("run");
    eventually("the order is obeyed", || site.lines("runs").len() == 3).await;
    assert!(site.lines("runs")[2].contains("\"reason\":\"fire\""));
    site.run("fire t").await.assert(1, "whose last run is not finished");
    std::fs::remove_file(site.path("hold")).unwrap();
    while site.run("fire t").await.code != Some(0) {}
    eventually("it has run again", || site.lines("runs").len() == 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_trigger_drops_its_ticks() {
    let topic = Topic::new(1).await;
    let triggers =
        "[triggers.job]\nevery = '100ms'\nrun = 'job'\n[triggers.other]\nevery = '1s'\nrun = 'job'";
    let site = Site::of(&topic, &format!("{triggers}\n[jobs.job]\n{PRINTS}"));
    site.run("pause --trigger job").await.assert(0, "The trigger `job` is paused");
    let copy = site.spawn("run");
    assert!(copy.prints(2).await.iter().all(|run| run.contains("other@")));
    site.run("resume --trigger job").await.assert(0, "resumed");
    eventually("it ticks", || copy.stdout().contains("job@")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn skip_buries_a_held_record_of_a_job_that_has_no_dead_letters() {
    let topic = Topic::new(1).await;
    topic.fill(0..3, 1);
    let site = Site::of(
        &topic,
        &format!(
            "{READS}dead_letter.limit = 0\nretry = {{ attempts = 5, backoff = '1h' }}
             handler = {{ type = 'exec', encoding = 'value', command = ['grep', '-qv', '1'] }}"
        ),
    );
    let copy = site.spawn("run");
    copy.logs("will be retried").await;
    eventually("the first is committed", || topic.committed() == [1]).await;
    let skip = async |id: &str| site.run(&format!("skip job {}/{id}", topic.name)).await;
    skip("0").await.assert(2, "like orders/3/1042");
    skip("0/0").await.assert(1, "no unfinished record");
    skip("0/3").await.assert(1, "no unfinished record");
    skip("0/1").await.assert(0, "goes to dead letters");
    eventually("the rest has run", || topic.committed() == [3]).await;
    assert_eq!(Vec::from_iter(topic.dead_letters().iter().map(|it| text(it.payload()))), ["1"]);
    copy.logs("an operator skipped it").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn seek_moves_a_stopped_job_only_when_told_to() {
    let topic = Topic::new(1).await;
    let hour = 3_600_000;
    [3, 2, 1].into_iter().for_each(|age| topic.send_stamped(&age.to_string(), wall() - age * hour));
    let site = Site::of(&topic, &format!("{READS}{PRINTS}"));
    let copy = site.spawn("run");
    copy.prints(3).await;
    site.run("seek job --to earliest --yes").await.assert(1, "only a stopped job");
    copy.stop(Signal::TERM).await;
    let seek = format!(
        "seek job --to {}",
        jiff::Timestamp::from_millisecond(wall() - 5 * hour / 2).unwrap()
    );
    site.run(&seek).await.assert(0, "from 3 to 1, repeating 2").assert(0, "add --yes");
    assert_eq!(topic.committed(), [3]);
    site.run(&format!("{seek} --yes")).await.assert(0, "Done");
    assert_eq!(site.run("run --until-drained").await.stdout, "2\n1\n");
    site.run("seek job --to soon").await.assert(2, "must be earliest");

    site.edit("'stdout'", "'file', path = 'out'");
    site.run("seek job --to earliest --yes").await.assert(1, "replay");
    topic.fill(0..5, 1);
    site.run("seek job --to latest --yes").await.assert(0, "skipping 5");
    assert_eq!(topic.committed(), [8]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_topic_that_would_forget_is_refused() {
    let topic = Topic::new(1).await;
    Topic::named(format!("{}.state", topic.name), 2, &[]).await;
    let site = Site::of(&topic, &format!("{READS}{PRINTS}"));
    topic.fill(0..1, 1);
    site.run("pause job").await.assert(1, "it needs `cleanup.policy=compact`");
    site.run("run --until-drained").await.assert(0, "done=1");
    site.edit("handler =", "rate = '5/s'\nhandler =");
    site.run("check").await.assert(1, "cleanup.policy");
}
