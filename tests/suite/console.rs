//! The console, in Chromium.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;

const HOSTILE: &str = "<img src=x onerror=window.hit=1><script>window.hit=1</script>";
const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const CONFIRM: &str = "dialog[open] button[value=yes]";

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_pauses_resumes_fires_skips_and_redrives() {
    let (topic, is_mended) = (Topic::new(1).await, Arc::<AtomicBool>::default());
    let flag = is_mended.clone();
    let web = Web::new(move |hit| match hit.body.as_str() {
        _ if flag.load(Ordering::SeqCst) => 200.into(),
        "stuck" => Answer { body: HOSTILE.into(), ..409.into() },
        _ => Answer { body: HOSTILE.into(), ..422.into() },
    });
    let web = web.await;
    let site = Site::of(&topic, &format!(
        "[jobs.job]\nsource = {{ type = 'kafka', topics = 'TOPIC' }}\nretry = {{ backoff = '1h', max_backoff = '1h' }}
        handler = {{ type = 'http', url = '{}', reject_status = 422 }}
        [jobs.report]\nhandler.type = 'stdout'\nwindows = ['daily']\n[triggers.yearly]\nevery = '3650d'\nrun = 'report'", web.url()
    ));
    let copy = site.start().await;
    let browser = Browser::open(&format!("http://{}/", copy.address)).await;

    browser.press("Pause job").await;
    browser.shows("It is paused").await;
    topic.send([HOSTILE, "stuck"].map(|value| (0, HOSTILE.into(), value.into())));
    copy.shows("jobs/job", |job| job["backlog"] == 2).await;
    assert_eq!(web.hit_count(), 0);
    browser.press("Resume job").await;
    browser.press("Fire yearly").await;
    assert!(copy.process.prints(1).await[0].contains("fire"));

    browser.click("a[href='#/jobs/job']").await;
    browser.press(&format!("Skip {}/0/1", topic.name)).await;
    browser.shows(HOSTILE).await;
    browser.click(CONFIRM).await;
    copy.shows("jobs/job", |job| job["dead"] == 2).await;
    browser.type_into("input[name=error]", &format!("<IMG{ENTER}")).await;
    browser.shows("1 of 1 dead letter shown").await;
    browser.click("summary").await;
    let texts = browser.evaluate(
        "[...document.querySelectorAll('details pre:not(.error)')].map(it => it.innerText)",
    );
    assert_eq!(texts, json!([HOSTILE, HOSTILE]));

    is_mended.store(true, Ordering::SeqCst);
    browser.press("Redrive job").await;
    browser.click(CONFIRM).await;
    browser.shows("finished").await;
    browser.shows("none to redrive").await;
    assert_eq!(Vec::from_iter(web.hits().iter().map(|hit| hit.status)), [422, 409, 200]);

    site.edit("backoff = '1h',", "backoff = '59m',");
    browser.press("Reload this copy's file").await;
    browser.shows("\"59m\"").await;
    browser.press("Stop intake on this copy").await;
    browser.click(CONFIRM).await;
    browser.shows("Intake is stopped").await;
    browser.press("Resume intake on this copy").await;
    browser.shows("Nothing holds it back").await;
    assert_eq!(
        browser.evaluate("[window.hit, document.querySelector('main :is(img, script)')]"),
        json!([null, null])
    );
    assert_eq!(browser.errors(), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_asks_for_the_token_and_works_by_keyboard() {
    let site = Site::of(&Topic::new(1).await, "[jobs.job]\nhandler.type = 'stdout'");
    site.edit("[kafka]", "admin.token = 'a-token-of-some-length'\n[kafka]");
    let copy = site.start().await;
    let browser = Browser::open(&format!("http://{}/", copy.address)).await;
    browser.type_into("input[name=token]", &format!("a-token{ENTER}")).await;
    browser.shows("That is not the token").await;
    browser.type_into("input[name=token]", &format!("-of-some-length{ENTER}")).await;
    browser.shows("Throughput").await;

    let focus = || browser.evaluate("document.activeElement.ariaLabel");
    assert!((0..10).any(|_| (browser.key(TAB), focus()).1 == "Pause job"));
    browser.key(ENTER);
    browser.shows("It is paused").await;
    assert_eq!(focus(), "Resume job");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_of_another_origin_gets_nowhere() {
    let site = Site::of(&Topic::new(1).await, "[jobs.job]\nhandler.type = 'stdout'");
    let page = Web::new(|_| Answer { body: "another page".into(), ..200.into() }).await;
    let copy = site.start().await;
    let browser = Browser::open(&page.url()).await;
    let fetch = |path: &str, options: &str| {
        browser.evaluate(&format!(
            "fetch('http://{}/{path}', {options}).then(it => it.text(), () => '')",
            copy.address
        ))
    };
    browser.shows("another page").await;
    assert_eq!(
        [
            fetch("api/status", "{}"),
            fetch("api/intake/stop", "{ method: 'POST', mode: 'no-cors' }")
        ],
        [""; 2]
    );
    assert!(copy.ask("GET /api/status", &[]).body.contains("\"intake_stopped\":false"));
}
