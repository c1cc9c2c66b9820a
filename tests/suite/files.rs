//! Archiving exactly once: through kills, a second copy, bad records and a full disk.

use std::fs;
use std::process::Command;

use kollector::{Config, Encoding, FileOutput, Handler, Job};
use rustix::process::Signal;

use crate::manager::keyed;
use crate::support::*;

fn archiving(topic: &Topic, roll: &str) -> Site {
    let handler = format!(
        "type = 'file', path = 'out/{{topic}}/{{partition}}', encoding = 'value', roll = {{ {roll} }}"
    );
    Site::with(topic, &brokers(), QUICK_GROUP, &handler)
}

fn archived(site: &Site) -> Vec<usize> {
    let text: String =
        visible_files(&site.path("out")).iter().map(|it| fs::read_to_string(it).unwrap()).collect();
    let mut numbers: Vec<usize> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    numbers
}

#[tokio::test(flavor = "multi_thread")]
async fn each_record_is_archived_once_through_kills_a_freeze_and_a_second_copy() {
    let topic = Topic::new(4).await;
    let site = archiving(&topic, "max_bytes = '2KiB'");
    let mut sent = 0;
    let mut send_and_see_files = async || {
        let before = visible_files(&site.path("out")).len();
        topic.fill(sent..sent + 30_000, 100);
        sent += 30_000;
        eventually("new files appear", || visible_files(&site.path("out")).len() > before).await;
        sent
    };
    for _ in 0..3 {
        let service = site.spawn("run");
        send_and_see_files().await;
        service.stop(Signal::KILL).await;
    }
    let (first, second) = (site.spawn("run"), site.spawn("run"));
    first.logs("assigned").await;
    second.logs("assigned").await;
    send_and_see_files().await;
    first.signal(Signal::STOP);
    send_and_see_files().await;
    eventually("the second has taken over", || second.stderr().matches("assigned").count() > 1)
        .await;
    first.signal(Signal::CONT);
    let sent = send_and_see_files().await;
    second.stop(Signal::TERM).await;
    first.stop(Signal::KILL).await;

    site.run("run --until-drained").await.assert(0, "");
    assert!(archived(&site) == Vec::from_iter(0..sent));
    assert_eq!(topic.committed(), topic.ends());
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_sealed_by_age_and_by_a_stop_and_only_then_committed() {
    let topic = Topic::new(1).await;
    // As lines, these have 4,100 bytes.
    topic.fill(0..1042, 1);
    let site = archiving(&topic, "max_age = '1h'");
    let service = site.spawn("run");
    let has_staged = || {
        Command::new("find")
            .args([".", "-name", ".staged*", "-size", "4100c"])
            .current_dir(site.path(""))
            .output()
            .unwrap()
            .stdout
            .len()
            > 1
    };
    eventually("all is written", || has_staged() && topic.committed() == [0]).await;
    assert!(archived(&site).is_empty());
    service.stop(Signal::INT).await.assert(0, "");
    assert_eq!((archived(&site).len(), topic.committed()), (1042, vec![1042]));

    let site = archiving(&topic, "max_age = '100ms'");
    let _service = site.spawn("run");
    topic.fill(1042..1047, 1);
    eventually("the file has come of age", || topic.committed() == [1047]).await;
    assert_eq!(archived(&site), Vec::from_iter(1042..1047));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_is_no_line_goes_to_dead_letters_alone() {
    let topic = Topic::new(1).await;
    topic.send(["0", "two\nlines", "1", "last\r\nline"].map(|value| (0, "k".into(), value.into())));
    let site = archiving(&topic, "");
    site.run("run --until-drained").await.assert(0, "holds a line break");
    assert_eq!(
        (archived(&site), topic.dead_letters().len(), topic.committed()),
        (vec![0, 1], 2, vec![4])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_fails_mid_line_stops_the_job_and_loses_nothing() {
    let topic = Topic::new(2).await;
    topic.fill(0..100_000, 100);
    let site = archiving(&topic, "");
    // A limit on file sizes fails a write as a full disk does, and needs no rights.
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 101; exec \"$0\" run --until-drained", BINARY])
        .current_dir(site.path(""));
    Process::spawn(&mut limited, None).ended().await.assert(1, "cannot write files in");
    assert_eq!(
        topic.committed().iter().map(|at| (*at).max(0) as usize).sum::<usize>(),
        archived(&site).len()
    );

    site.run("run --until-drained").await.assert(0, "");
    assert!(archived(&site) == Vec::from_iter(0..100_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn offered_records_are_kept_until_their_files_are_durable() {
    let site = Site::new("");
    let mut output = FileOutput::new(&format!("{}/{{topic}}", site.path("out").display())).unwrap();
    output.encoding = Encoding::Value;
    let mut config = Config::new("test");
    config.queue.max_records = 100;
    let app = started(config, Job::new("job").handler(Handler::file(output)));
    let mut records = keyed(1000, 7);
    app.offer("job", records.drain(..50).collect(), PATIENCE).await.unwrap();
    eventually("they are written", || status(&app).done == 50).await;

    // Takes the unsealed file away, as a lost mount would.
    fs::remove_dir_all(site.path("out")).unwrap();
    app.offer("job", records, PATIENCE).await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(archived(&site), Vec::from_iter(0..1000));
}
