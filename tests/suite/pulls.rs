//! Pull sources: commands, and fetchers in Rust. `postgres/source.rs` has tables.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kollector::{Fetch, Fetcher, Job, Mode, Page, Problem, PullSource, Record};
use rustix::process::Signal;

use crate::support::*;

/// Each shard counts to `end`. It notes what it is asked, and misbehaves as `troubles` says.
#[derive(Clone, Default)]
struct Counter {
    end: Arc<AtomicUsize>,
    asked: Arc<Mutex<Vec<Fetch>>>,
    troubles: Arc<Mutex<Vec<&'static str>>>,
}

impl Fetcher for Counter {
    async fn fetch(&mut self, fetch: Fetch) -> Result<Page, Problem> {
        self.asked.lock().unwrap().push(fetch.clone());
        let trouble = self.troubles.lock().unwrap().pop();
        match trouble {
            Some("hang") => std::future::pending().await,
            Some("panic") => panic!("as the test asks"),
            Some(words) => return Err(Problem::passing(words)),
            None => {}
        }
        let first = fetch.checkpoint.map_or(0, |it| it.parse().unwrap());
        // Twice the hint, which is only that.
        let end = (first + 2 * fetch.size).min(self.end.load(Ordering::Relaxed));
        let records = (first..end).map(|n| Record::new(format!("{} {n}", fetch.shard)));
        Ok(Page::new(records.collect(), end.to_string()))
    }
}

impl Counter {
    fn to(end: usize) -> Self {
        Self { end: Arc::new(end.into()), ..Self::default() }
    }

    fn source(&self) -> PullSource {
        let counter = self.clone();
        let mut source = PullSource::new(move || counter.clone());
        (source.fetch, source.idle_delay) = (5, millis(100));
        source
    }

    fn checkpoints(&self) -> Vec<String> {
        self.asked
            .lock()
            .unwrap()
            .iter()
            .map(|it| it.checkpoint.clone().unwrap_or_default())
            .collect()
    }
}

fn distinct(seen: &Seen) -> BTreeSet<String> {
    seen.records().iter().map(|record| text(record.value())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_stops_before_the_page_of_an_unfinished_record() {
    for (mode, fetched) in [(Mode::Barrier, 20), (Mode::Stream, 50)] {
        let (topic, counter, seen, latch) =
            (Topic::new(1).await, Counter::to(50), Seen::default(), Latch::default());
        let mut source = counter.source();
        source.mode = mode;
        let job = Job::new("job").pull(source);
        let mut config = topic.config();
        config.scheduler.drain_timeout = millis(100);
        let app = started(
            config,
            job.clone().handler(latch.handler(&seen, |it| it.value() == Some(b"0 13"))),
        );
        eventually("all else is finished", || seen.len() == fetched - 1).await;
        app.shutdown().await.unwrap();
        assert_eq!(seen.len(), fetched - 1);

        counter.asked.lock().unwrap().clear();
        drain(topic.config(), job.handler(seen.handler())).await.unwrap();
        assert_eq!((counter.checkpoints()[0].as_str(), distinct(&seen).len()), ("10", 50));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_that_fails_hangs_or_panics_is_tried_again_from_the_same_checkpoint() {
    let (topic, counter, seen) = (Topic::new(1).await, Counter::to(10), Seen::default());
    let mut source = counter.source();
    source.timeout = Duration::from_secs(1);
    let app = started(topic.config(), Job::new("job").pull(source).handler(seen.handler()));
    eventually("it idles", || seen.len() == 10 && counter.checkpoints().len() > 3).await;
    counter.troubles.lock().unwrap().extend(["panic", "hang", "it is down"]);
    counter.end.store(20, Ordering::Relaxed);
    for words in ["it is down", "cancelled at its `timeout`", "as the test asks"] {
        eventually(words, || says(&app, words)).await;
    }
    eventually("it has recovered", || seen.len() >= 20 && status(&app).reasons.is_empty()).await;
    assert_eq!((seen.len(), distinct(&seen).len()), (20, 20));
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_spread_over_the_copies_and_move_without_repeats() {
    let (topic, counter, seen) = (Topic::new(1).await, Counter::to(1_000_000), Seen::default());
    let mut source = counter.source();
    source.shards = 5;
    let job =
        Job::new("job").pull(source).rate(kollector::Rate::records(2000, Duration::from_secs(1)));
    let apps = [(); 3].map(|()| started(topic.config(), job.clone().handler(seen.handler())));
    let spread = |apps: &[kollector::AppManager]| {
        let mut counts = Vec::from_iter(apps.iter().map(|app| status(app).streams));
        counts.sort();
        counts
    };
    eventually("they have spread", || spread(&apps) == [1, 2, 2] && seen.len() > 500).await;
    apps[0].shutdown().await.unwrap();
    eventually("they have moved", || spread(&apps[1..]) == [2, 3]).await;
    let fetched = counter.checkpoints().iter().filter_map(|it| it.parse().ok()).max().unwrap_or(0);
    counter.end.store(fetched + 100, Ordering::Relaxed);
    eventually("all have run", || distinct(&seen).len() == 5 * (fetched + 100)).await;
    assert_eq!(seen.len(), 5 * (fetched + 100));
}

/// It prints the lines of `input` after its checkpoint, which is their count.
const LINES: &str = r#"[jobs.job]
handler = { type = 'stdout', encoding = 'value' }
[jobs.job.source]
type = 'command'
fetch = 2
command = ['sh', '-c', '''cat >>asked
  tail -n +$((KOLLECTOR_CHECKPOINT + 1)) input | head -n $KOLLECTOR_SIZE >page
  cat page; echo "{\"checkpoint\":$((KOLLECTOR_CHECKPOINT + $(wc -l <page)))}"''']
"#;

fn write_input(site: &Site, count: usize) {
    let lines = String::from_iter((0..count).map(|n| format!("{{\"key\":\"k\",\"value\":{n}}}\n")));
    std::fs::write(site.path("input"), lines).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_runs_once_buries_a_broken_line_and_can_start_over() {
    let topic = Topic::new(1).await;
    let site = Site::of(&topic, &format!("{LINES}once = true"));
    std::fs::write(site.path("input"), "{\"value\":1}\n{\"value\":\n{\"value\":3}\n").unwrap();
    site.run("check").await.assert(0, "job job: ok");
    site.run("try job --count 1").await.assert(0, "job/0/0\n1\n");
    assert_eq!(site.run("run").await.assert(0, "dead=1").stdout, "1\n3\n");
    assert_eq!(site.lines("asked")[2], r#"{"checkpoint":2,"shard":0,"shards":1,"size":2}"#);
    write_input(&site, 4);
    assert_eq!(site.run("run").await.assert(0, "ended").stdout, "");
    site.run("seek job --to latest").await.assert(2, "only go back to `earliest`");
    site.edit("once = true", "once = true\nshards = 2");
    site.run("check").await.assert(1, "of 1 shards, not 2");
    site.edit("\nshards = 2", "");
    site.run("seek job --to earliest --yes").await.assert(0, "Done");
    assert_eq!(site.run("run").await.assert(0, "ended").stdout, "0\n1\n2\n3\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_triggered_source_is_drained_at_each_tick_and_only_then() {
    let topic = Topic::new(1).await;
    let site = Site::of(&topic, &format!("{LINES}[triggers.t]\nevery = '3650d'\nrun = 'job'"));
    write_input(&site, 5);
    let copy = site.spawn("run");
    copy.logs("assigned job=\"job\"").await;
    site.run("seek job --to earliest --yes").await.assert(1, "only a stopped job");
    assert_eq!(site.lines("asked").len(), 0);
    site.run("fire t").await.assert(0, "is fired");
    eventually("it has drained", || site.lines("asked").len() == 4).await;
    write_input(&site, 6);
    while site.run("fire t").await.code != Some(0) {}
    assert_eq!(copy.prints(6).await, ["0", "1", "2", "3", "4", "5"]);
    copy.stop(Signal::TERM).await.assert(0, "ended");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_breaks_its_protocol_gives_nothing_and_says_why() {
    let topic = Topic::new(1).await;
    for (script, words) in [
        (r#"echo "{\"value\":1}""#, "records without a checkpoint"),
        (r#"echo "{\"id\":1}""#, "line 1 is neither"),
        (r#"echo "{\"value\":1}"; echo "{\"checkpoint\":1}"; echo no luck >&2; exit 3"#, "no luck"),
        ("yes", "limit of 64 MiB"),
    ] {
        let source = format!("source = {{ type = 'command', command = ['sh', '-c', '{script}'] }}");
        let site = Site::of(&topic, &format!("[jobs.job]\nhandler.type = 'stdout'\n{source}"));
        assert_eq!(site.run("run --until-drained").await.assert(1, words).stdout, "");
    }
}
