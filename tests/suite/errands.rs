//! Dead letters, redrives and replays.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const READS: &str = "[jobs.job]\nsource = { type = 'kafka', topics = 'TOPIC' }\n";

/// Until it is mended, it rejects odd numbers with one error, and those from 4 on with another.
struct Hook {
    web: Web,
    is_mended: Arc<AtomicBool>,
}

impl Hook {
    async fn new() -> Self {
        let is_mended = Arc::<AtomicBool>::default();
        let flag = is_mended.clone();
        let web = Web::new(move |hit| match hit.body.parse() {
            _ if flag.load(Ordering::SeqCst) => 200.into(),
            Ok(0 | 2) => 200.into(),
            Ok(1 | 3) => Answer { body: "odd".into(), ..422.into() },
            _ => Answer { body: "Too Large \u{1b}[2J".into(), ..422.into() },
        });
        Self { web: web.await, is_mended }
    }

    fn site(&self, topic: &Topic, more: &str) -> Site {
        let handler = format!(
            "handler = {{ type = 'http', url = '{}', reject_status = 422 }}",
            self.web.url()
        );
        Site::of(topic, &format!("{READS}{handler}\n{more}"))
    }

    fn mend(&self) {
        self.is_mended.store(true, Ordering::SeqCst);
    }

    fn accepted(&self) -> Vec<usize> {
        let mut numbers = self.web.numbers();
        numbers.sort();
        numbers
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_are_listed_and_each_is_redriven_once() {
    let (topic, hook) = (Topic::new(1).await, Hook::new().await);
    let site = hook.site(&topic, "");
    site.run("dead list job").await.assert(0, "no such dead letter");
    topic.fill(0..7, 1);
    let copy = site.start().await;
    let listed =
        copy.says("dead list job --limit 1", &["5 dead letters, of which the newest 1"]).await;
    assert!(
        listed.contains(&format!("{}/0/6 at", topic.name)) && !listed.contains('\u{1b}'),
        "{listed}"
    );
    copy.run("dead list job --error=LARGE").await.assert(0, "\n3 dead letters.");
    copy.run("dead list job --to 1h").await.assert(0, "no such dead letter");
    copy.run("dead list job --from yesterday").await.assert(2, "`from` must be a time");
    copy.run("dead redrive job --error=").await.assert(2, "`error` must have");

    // Those that fail again are new dead letters, under their first ids.
    copy.run("dead redrive job --error odd").await.assert(0, "0 records handled, 2 dead letters");
    let listed: Value =
        serde_json::from_str(&copy.says("dead list job --all --json", &[]).await).unwrap();
    let letters = listed["letters"].as_array().unwrap().iter().rev();
    let letters =
        letters.map(|it| (it["record"]["offset"].as_u64().unwrap(), it["redriven"] == true));
    assert_eq!(
        Vec::from_iter(letters),
        [(1, true), (3, true), (4, false), (5, false), (6, false), (1, false), (3, false)]
    );

    hook.mend();
    copy.run("dead redrive job --error large --from 1h").await.assert(0, "3 records handled");
    let (one, two) = tokio::join!(copy.run("dead redrive job"), copy.run("dead redrive job"));
    assert_eq!((one.code, two.code), (Some(0), Some(0)), "{one:?} {two:?}");
    copy.process.stop(Signal::TERM).await.assert(0, "");
    let copy = site.start().await;
    copy.run("dead redrive job").await.assert(0, "no such dead letter left");
    copy.run("dead list job").await.assert(0, "no such dead letter");
    assert_eq!(hook.accepted(), Vec::from_iter(0..7));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_redrive_carries_on_in_other_copies_and_is_then_released() {
    let (topic, hook) = (Topic::new(2).await, Hook::new().await);
    topic.fill(0..60, 60);
    let site = hook.site(&topic, "");
    site.run("run --until-drained").await.assert(0, "dead=58");
    hook.mend();
    site.edit("handler =", "rate = '10/s'\nhandler =");
    let copy = site.start().await;
    copy.run("dead redrive job --detach").await.assert(0, "has begun");
    eventually("it is under way", || hook.accepted().len() > 5).await;
    copy.process.stop(Signal::TERM).await.assert(0, "");
    assert!(hook.accepted().len() < 60);

    site.run("pause job").await.assert(0, "");
    site.edit(
        "type = 'kafka',",
        &format!("type = 'kafka', group = '{0}', start.group = '{0}.job',", topic.name),
    );
    let copies = [site.start().await, site.start().await];
    let watching = copies[0].spawn("dead redrive job");
    watching.logs("is under way already").await;
    watching.logs("it is paused").await;
    site.run("resume job").await.assert(0, "");
    watching.ended().await.assert(0, "is finished");
    assert_eq!(hook.accepted(), Vec::from_iter(0..60));
    for copy in &copies {
        copy.shows("status", |it| {
            it["copies"][0]["owns"].as_object().is_some_and(|it| it.len() == 1)
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_knows_no_limit_and_ends_with_its_topic() {
    let (topic, hook) = (Topic::new(1).await, Hook::new().await);
    topic.fill(4..9, 1);
    let site = hook.site(&topic, "dead_letter.limit = 5");
    site.run("run --until-drained").await.assert(0, "dead=5");
    site.edit("limit = 5", "limit = 0");
    let copy = site.start().await;
    copy.run("dead redrive job --from 1h --error large").await.assert(0, "5 dead letters written");
    copy.run("dead redrive job --from 1h --error large").await.assert(0, "5 dead letters written");

    site.run("pause job").await.assert(0, "");
    let watching = copy.spawn("dead redrive job");
    watching.logs("it is paused").await;
    admin()
        .delete_topics(&[&format!("{}.dead", topic.group())], &Default::default())
        .await
        .unwrap();
    watching.ended().await.assert(0, "is finished: 0 records");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_repeats_a_span_of_time_under_new_keys_and_leaves_the_job_alone() {
    let (topic, web, hour) = (Topic::new(1).await, Web::new(|_| 200).await, 3_600_000);
    (1..=5).rev().for_each(|age| topic.send_stamped(&age.to_string(), wall() - age * hour));
    let site = Site::of(
        &topic,
        &format!(
            "{READS}order = 'partition'\nhandler = {{ type = 'http', url = '{}' }}",
            web.url()
        ),
    );
    let copy = site.start().await;
    eventually("all is committed", || topic.committed() == [5]).await;
    copy.run("replay job --from 4h30m --to 90m").await.assert(0, "3 records handled");
    assert_eq!((web.numbers(), topic.committed()), (vec![5, 4, 3, 2, 1, 4, 3, 2], vec![5]));
    assert_ne!(web.hits()[1].header("idempotency-key"), web.hits()[5].header("idempotency-key"));
    copy.run("replay job --from 1m").await.assert(0, "has finished no record of that time");
    copy.run("replay job --from 1h --to 2h").await.assert(2, "must come before");
    copy.run("replay job --from 2999-01-01").await.assert(2, "in the future");

    site.run("pause job").await.assert(0, "");
    copy.process.logs("it is paused").await;
    let watching = copy.spawn("replay job --from 2020-01-01");
    watching.logs("has begun").await;
    copy.run("replay job --from 3h").await.assert(1, "--cancel");
    copy.run("replay job --cancel").await.assert(0, "stops its replay");
    watching.ended().await.assert(0, "is cancelled: 0 records");
    site.run("resume job").await.assert(0, "");
    topic.send_stamped("0", wall());
    eventually("the job goes on", || topic.committed() == [6]).await;
    assert_eq!(web.hit_count(), 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redriven_record_reaches_the_folder_of_its_first_topic() {
    let topic = Topic::new(1).await;
    topic.send(["a", "b\nc"].map(|value| (0, "k".into(), value.into())));
    let site = Site::of(
        &topic,
        &format!(
            "{READS}handler = {{ type = 'file', path = 'out/{{topic}}', encoding = 'value' }}"
        ),
    );
    site.run("run --until-drained").await.assert(0, "dead=1");
    site.edit("'value'", "'envelope'");
    site.start().await.run("dead redrive job").await.assert(0, "1 record handled");
    let files = visible_files(&site.path("out").join(&topic.name));
    let texts = Vec::from_iter(files.iter().map(|it| std::fs::read_to_string(it).unwrap()));
    assert!(
        texts.len() == 2 && texts.concat().contains(&format!("\"id\":\"{}/0/1\"", topic.name)),
        "{texts:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn old_values_overwrite_newer_ones_only_with_consent() {
    let (topic, database) =
        (Topic::new(1).await, Database::new("CREATE TABLE t (id int PRIMARY KEY, v int)").await);
    topic.send([(0, "1".into(), r#"{"id":1,"v":1}"#.into())]);
    let handler = format!(
        "handler = {{ type = 'postgres', url = '{}', table = 't', upsert_key = 'id' }}",
        database.url()
    );
    let site = Site::of(&topic, &format!("{READS}{handler}"));
    let copy = site.start().await;
    eventually("it is committed", || topic.committed() == [1]).await;
    database.rows("UPDATE t SET v = 2").await;
    for command in ["replay job --from 1h", "dead redrive job"] {
        copy.run(command).await.assert(2, "add --yes");
    }
    assert_eq!(database.rows("SELECT v FROM t").await, ["2"]);
    copy.run("replay job --from 1h --yes").await.assert(0, "1 record handled");
    assert_eq!(database.rows("SELECT v FROM t").await, ["1"]);
}
