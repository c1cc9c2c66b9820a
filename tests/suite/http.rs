//! The `http` handler, against real servers on loopback.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Version;
use kollector::{Batch, Config, Encoding, Handler, HttpOutput, HttpVersion, Job, Record, Retry};
use openssl::hash::MessageDigest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn posting(output: HttpOutput) -> Job {
    Job::new("job").handler(Handler::http(output)).retry(quick_retry(3))
}

fn output(web: &Web) -> HttpOutput {
    HttpOutput::new(&web.url()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_arrives_in_order_through_failures_two_copies_and_a_kill() {
    let (topic, random) = (Topic::new(4).await, std::sync::Mutex::new(fastrand::Rng::with_seed(1)));
    let web = Web::new(move |_| {
        let status = *[500, 503].get(random.lock().unwrap().usize(..100)).unwrap_or(&200);
        Answer { delay: millis(5), ..status.into() }
    })
    .await;
    let site = Site::with(
        &topic,
        &brokers(),
        QUICK_GROUP,
        &format!("type = 'http', url = '{}'", web.url()),
    )
    .and("retry.backoff = '20ms'");
    let (first, second) = (site.spawn("run"), site.spawn("run"));
    first.logs("assigned").await;
    second.logs("assigned").await;
    topic.fill(0..20_000, 200);
    eventually("both are at work", || web.hit_count() > 3000).await;
    first.stop(Signal::KILL).await;
    eventually("all is committed", || topic.committed() == topic.ends()).await;

    assert_first_effects_in_order(web.numbers(), 20_000, 200);
    let keys: BTreeSet<_> = web
        .hits()
        .iter()
        .map(|it| (it.header("idempotency-key").unwrap().to_owned(), it.body.clone()))
        .collect();
    assert_eq!(keys.len(), 20_000, "every copy and every attempt names a record alike");
    assert!(topic.dead_letters().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_signed_and_carries_only_a_valid_trace() {
    let web = Web::new(|_| 204).await;
    let mut output = output(&web);
    output.sign_with(&format!("whsec_{}", STANDARD.encode("the key"))).unwrap();
    output.set_header("X-Team", "shop\n").unwrap();
    output.set_method("put").unwrap();
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let traced = |value: &str, parent: &str| {
        Record::new(value).with_key("k").with_header("traceparent", parent)
    };
    let hostile = format!("{trace}-\r\nX-Evil: 1");
    let records = [
        traced("{\"a\": 1}", trace).with_header("tracestate", "a=b"),
        traced("text", &hostile),
        Record::tombstone("k"),
    ];
    Offline::new(posting(output)).run(records).await;

    let hits = web.hits();
    let shown = |hit: &Hit| {
        ["content-type", "traceparent", "tracestate", "x-evil"]
            .map(|it| hit.header(it).unwrap_or("-"))
            .join(" ")
    };
    assert_eq!(shown(&hits[0]), format!("application/json {trace} a=b -"));
    assert_eq!(shown(&hits[1]), "application/octet-stream - - -");
    for (hit, body) in hits.iter().zip(["{\"a\": 1}", "text", "null"]) {
        assert_eq!(
            (hit.head.method.as_str(), &*hit.body, hit.header("x-team"), hit.connection),
            ("PUT", body, Some("shop"), 0)
        );
        let [id, time, signature] = ["id", "timestamp", "signature"]
            .map(|it| hit.header(&format!("webhook-{it}")).unwrap());
        let key = openssl::pkey::PKey::hmac(b"the key").unwrap();
        let mut signer = openssl::sign::Signer::new(MessageDigest::sha256(), &key).unwrap();
        let expected =
            signer.sign_oneshot_to_vec(format!("{id}.{time}.{body}").as_bytes()).unwrap();
        assert_eq!(signature, format!("v1,{}", STANDARD.encode(expected)));
        assert_eq!(hit.header("idempotency-key"), Some(id));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_record_is_found_in_its_batch_and_its_error_hides_the_token() {
    let web = Web::new(|hit| {
        let status = if hit.body.contains("\"13\"") {
            422
        } else if hit.body.contains("\"31\"") {
            500
        } else {
            200
        };
        Answer {
            body: format!("no good, {}", hit.header("authorization").unwrap()),
            ..status.into()
        }
    })
    .await;
    let mut output = output(&web);
    output.set_header("Authorization", "Token hunter22").unwrap();
    (output.reject_status, output.encoding) = (vec![422], Encoding::Envelope);
    let job = Offline::new(posting(output).batch(Batch::default()));
    job.run(numbered(100, 10)).await;

    let answered = |status| format!("http://127.0.0.1:{} answered {status}", web.port);
    let refused = answered("422 Unprocessable Entity: no good, [redacted]");
    assert_eq!(
        job.dead(),
        [("13".into(), refused), ("31".into(), answered("500 Internal Server Error"))]
    );
    let batches = web
        .hits()
        .into_iter()
        .filter(|hit| hit.status == 200)
        .map(|hit| serde_json::from_str::<Value>(&hit.body).unwrap());
    let sizes: Vec<usize> =
        batches.map(|batch| batch["records"].as_array().unwrap().len()).collect();
    assert!(sizes.iter().sum::<usize>() == 98 && sizes.len() < 40, "{sizes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_of_values_holds_json_and_text() {
    let web = Web::new(|_| 200).await;
    Offline::new(posting(output(&web)).batch(Batch::default()))
        .run(values(["{\n\"a\": 1}", "\"],\n"]))
        .await;
    let hit = &web.hits()[0];
    let expected =
        json!({ "id": hit.header("idempotency-key"), "records": [{ "a": 1 }, "\"],\n"] });
    assert_eq!(serde_json::from_str::<Value>(&hit.body).unwrap(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_an_outage_nor_a_wrong_setting_finishes_or_buries_a_record() {
    const SILENT: u16 = 599;
    let outages =
        [301, 400, 401, 404, 405, 413, 415, 422, 429, 500, 502, 503, SILENT].map(async |broken| {
            let state = Arc::new(AtomicU16::new(broken));
            let shared = state.clone();
            let web = Web::new(move |_| {
                let status = shared.load(Ordering::Relaxed);
                Answer {
                    delay: if status == SILENT { PATIENCE } else { Duration::ZERO },
                    headers: vec![("location", "/ok".into())],
                    ..status.into()
                }
            })
            .await;
            let job = Offline::new(posting(output(&web)).timeout(millis(500)));
            job.offer(numbered(8, 4)).await;
            // More than all the attempts of every key's first record.
            eventually("it has been tried often", || web.hit_count() > 4 * 3 + 4).await;
            job.says("unavailable").await;
            assert_eq!(status(&job.app).done, 0, "{broken}");
            state.store(200, Ordering::Relaxed);
            job.settled().await;
            assert_eq!(job.dead(), [], "{broken}");
            assert_first_effects_in_order(web.numbers(), 8, 4);
        });
    futures_util::future::join_all(outages).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stray_success_does_not_end_the_guard_but_good_neighbours_do() {
    let count = AtomicU16::new(0);
    let web = Web::new(move |_| match count.fetch_add(1, Ordering::Relaxed) {
        30 | 120.. => 200,
        _ => 500,
    })
    .await;
    let job = Offline::new(posting(output(&web)));
    job.run(numbered(60, 20)).await;
    assert_eq!(job.dead(), []);

    let is_bad = |hit: &Hit| (10..20).contains(&hit.body.parse().unwrap());
    let web =
        Web::new(
            move |hit| {
                if is_bad(hit) { 400.into() } else { Answer { delay: millis(20), ..200.into() } }
            },
        )
        .await;
    let job = Offline::new(posting(output(&web)));
    job.run(numbered(50, 50)).await;
    assert_eq!(job.dead().len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn broken_connections_spend_no_attempts() {
    let web = Web::new(|_| 200).await;
    let proxy = Proxy::to(&format!("127.0.0.1:{}", web.port)).await;
    let job = Offline::new(posting(HttpOutput::new(&format!("http://{}", proxy.address)).unwrap()));
    job.run(values(["0"])).await;
    proxy.set(Some(Fault::Down));
    job.offer(values(["1"])).await;
    eventually("it has been tried often", || status(&job.app).failed_calls > 6).await;
    proxy.set(None);
    job.settled().await;
    // Its open connection outlives it by a moment.
    proxy.set(Some(Fault::Down));
    drop(proxy);
    job.offer(values(["2"])).await;
    job.says("cannot connect").await;
    assert_eq!((web.numbers(), job.dead()), (vec![0, 1], vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_after_is_honoured_capped_and_no_bar_to_a_stop() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    let cases = [(429, "1", 1000), (503, "86400", 1500), (503, &*date, 1500), (500, "1", 1000)]
        .map(async |(status, after, least)| {
            let (after, asked) = (after.to_owned(), AtomicU16::new(status));
            let web = Web::new(move |_| Answer {
                headers: vec![("retry-after", after.clone())],
                ..asked.swap(200, Ordering::Relaxed).into()
            })
            .await;
            let retry = Retry { max_backoff: millis(1500), ..quick_retry(3) };
            Offline::new(posting(output(&web)).retry(retry)).run(values(["1"])).await;
            let hits = web.hits();
            assert!(hits[1].at - hits[0].at >= millis(least), "{hits:?}");
        });
    futures_util::future::join_all(cases).await;

    let web =
        Web::new(|_| Answer { headers: vec![("retry-after", "86400".into())], ..503.into() }).await;
    let topic = Topic::new(1).await;
    topic.fill(0..1, 1);
    let retry = Retry { max_backoff: Duration::from_secs(86_400), ..Retry::default() };
    let app =
        started(topic.config(), topic.job().handler(Handler::http(output(&web))).retry(retry));
    eventually("it waits", || says(&app, "503")).await;
    tokio::time::timeout(PATIENCE, app.shutdown()).await.unwrap().unwrap();
    assert_eq!((web.hit_count(), topic.committed()), (1, vec![0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn far_too_many_workers_settle_at_what_the_server_takes() {
    let web = Web::new(|hit| {
        if hit.at_once > 20 { 429.into() } else { Answer { delay: millis(20), ..200.into() } }
    })
    .await;
    let mut config = Config::new("test");
    config.scheduler.max_workers = 2000;
    let job = Offline::with(config, posting(output(&web)));
    job.run(numbered(3000, 3000)).await;
    let late = &web.hits()[1500..];
    let refused = late.iter().filter(|hit| hit.status == 429).count();
    assert!(refused < late.len() / 5, "{refused} of {}", late.len());
    assert_eq!((web.numbers().len(), job.dead()), (3000, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_verified_and_http2_shares_one_connection() {
    let folder = tempfile::tempdir().unwrap();
    let (cert, _) = certificate(folder.path());
    let tls = |is_http2| Protocol::Tls(folder.path().into(), is_http2);
    for (protocol, scheme, version, spoken) in [
        (tls(true), "https", HttpVersion::Auto, Version::HTTP_2),
        (tls(false), "https", HttpVersion::Auto, Version::HTTP_11),
        (Protocol::Http2, "http", HttpVersion::Http2, Version::HTTP_2),
    ] {
        let web =
            Web::speaking(protocol, |_| Answer { body: "x".repeat(50_000), ..200.into() }).await;
        let mut output =
            HttpOutput::new(&format!("{scheme}://localhost:{}/a?b=c", web.port)).unwrap();
        (output.version, output.tls.ca) = (version, Some(cert.clone()));
        Offline::new(posting(output)).run(numbered(200, 20)).await;
        assert_first_effects_in_order(web.numbers(), 200, 20);
        for hit in web.hits() {
            assert_eq!((hit.head.version, hit.head.uri.query()), (spoken, Some("b=c")));
            assert!(hit.connection < if spoken == Version::HTTP_2 { 1 } else { 21 });
        }
    }

    let web = Web::speaking(tls(true), |_| 200).await;
    for (host, ca) in [("localhost", None), ("127.0.0.1", Some(cert))] {
        let mut output = HttpOutput::new(&format!("https://{host}:{}", web.port)).unwrap();
        output.tls.ca = ca;
        let job = Offline::new(posting(output));
        job.offer(values(["1"])).await;
        job.says("certificate verify failed").await;
    }
    assert_eq!(web.hit_count(), 0);
}
