//! Changing the file of a running copy.

use rustix::process::Signal;

use crate::support::*;

fn job(name: &str, url: &str) -> String {
    format!(
        "[jobs.{name}]\nsource = {{ type = 'kafka', topics = 'TOPIC' }}\nhandler = {{ type = 'http', url = '{url}' }}\n"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_has_changed_is_replaced_and_nothing_is_repeated() {
    let topic = Topic::new(2).await;
    let slow = |_: &Hit| Answer { delay: millis(20), ..200.into() };
    let [kept, old, new, other] =
        [Web::new(slow).await, Web::new(slow).await, Web::new(slow).await, Web::new(slow).await];
    let jobs =
        [job("kept", &kept.url()), job("moved", &old.url()), job("gone", &other.url())].concat();
    let site = Site::of(&topic, &format!("[scheduler]\nmax_workers = 3\n{jobs}"));
    topic.fill(0..600, 100);
    let copy = site.start().await;
    eventually("it is at work", || old.hit_count() > 10).await;
    copy.run("reload").await.assert(0, "nothing has changed");

    site.edit(&old.url(), &new.url());
    site.edit("jobs.gone", "jobs.added");
    site.edit("max_workers = 3", "min_workers = 30 # more");
    copy.run("reload")
        .await
        .assert(0, "added added; replaced moved; removed gone; applied scheduler");
    copy.shows("status", |it| it["copies"][0]["workers"]["size"].as_u64() >= Some(30)).await;
    eventually("all is handled", || {
        kept.hit_count() >= 600 && old.hit_count() + new.hit_count() >= 600
    })
    .await;
    assert_first_effects_in_order([old.numbers(), new.numbers()].concat(), 600, 100);
    assert!(new.hit_count() > 0 && old.hit_count() + new.hit_count() == 600);
    assert!(!copy.process.stderr().contains("ended job=\"kept\""));
    copy.process.logs("ended job=\"gone\"").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_file_changes_nothing_and_says_why() {
    let (topic, web) = (Topic::new(1).await, Web::new(|_| 200).await);
    let site = Site::of(&topic, &job("job", &web.url()));
    let copy = site.start().await;
    site.edit("handler =", "timout = '1s'\nhandler =");
    copy.process.signal(Signal::HUP);
    copy.process.logs("the reload is refused").await;
    copy.run("reload").await.assert(2, "did you mean `timeout`?");
    copy.says("status", &["the last reload was refused"]).await;
    assert!(copy.ask("GET /metrics", &[]).body.contains("kollector_reload_refused 1"));

    site.edit("timout", "timeout");
    site.edit("2000", "2001");
    copy.run("reload").await.assert(2, "`kafka` has changed, which takes a restart");
    site.edit("2001", "2000");
    site.edit("'1s'", "'1s");
    copy.run("reload").await.assert(2, "not valid TOML");
    copy.says("why job", &["job: "]).await;
    topic.fill(0..1, 1);
    eventually("it still runs", || web.hit_count() == 1).await;
    assert!(!copy.process.stderr().contains("ended"));

    site.edit("'1s", "'1s'");
    copy.process.signal(Signal::HUP);
    copy.process.logs("reloaded: replaced job").await;
    copy.shows("status", |it| it["copies"][0]["problems"][0].is_null()).await;
    copy.process.stop(Signal::TERM).await.assert(0, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn triggers_are_added_changed_and_removed() {
    let topic = Topic::new(1).await;
    let trigger = "[triggers.first]\nenabled = false\nevery = '200ms'\nrun = 'job'";
    let site = Site::of(&topic, &format!("[jobs.job]\nhandler.type = 'stdout'\n{trigger}"));
    let copy = site.start().await;
    for (from, to, tick) in [("false", "true", "first@"), ("first", "second", "second@")] {
        site.edit(from, to);
        copy.run("reload").await.assert(0, "applied triggers");
        eventually("it ticks", || copy.process.stdout().contains(tick)).await;
    }
    site.edit("true", "false");
    copy.run("reload").await.assert(0, "applied triggers");
    copy.shows("status", |it| it["triggers"][0].is_null()).await;
    copy.process.stop(Signal::TERM).await.assert(0, "");
}
