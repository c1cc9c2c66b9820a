//! TLS, SASL and ACLs, on the listeners of `scripts/broker/start.sh`.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::support::*;

const CERTIFICATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/kafka/certificate.pem");
const TLS: u16 = 1;
const SASL: u16 = 2;

async fn topic() -> Topic {
    let topic = Topic::new(1).await;
    topic.send([(0, "k".into(), "it arrived".into())]);
    topic
}

fn site(topic: &Topic, listener: u16, kafka: &str) -> Site {
    let port: u16 = brokers().rsplit_once(':').unwrap().1.parse().unwrap();
    let site =
        Site::with(topic, &format!("127.0.0.1:{}", port + listener), kafka, "type = 'stdout'");
    fs::copy(CERTIFICATE, site.path("ca.pem")).unwrap();
    site
}

fn login(mechanism: &str, user: &str, password: &str) -> String {
    format!(
        "[kafka.properties]\nsecurity.protocol = 'sasl_ssl'\nssl.ca.location = 'ca.pem'\n\
         sasl.mechanism = '{mechanism}'\nsasl.username = '{user}'\nsasl.password = '{password}'"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_works_and_verifies_the_broker() {
    let topic = topic().await;
    let untrusting = site(&topic, TLS, "properties = { 'security.protocol' = 'ssl' }");
    untrusting.run("check").await.assert(1, "certificate verify failed");
    let trusting = site(
        &topic,
        TLS,
        "properties = { 'security.protocol' = 'ssl', 'ssl.ca.location' = 'ca.pem' }",
    );
    trusting.run("run --until-drained").await.assert(0, "it arrived");
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_and_scram_log_in() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let site = site(&topic().await, SASL, &login(mechanism, "admin", "admin-secret"));
        site.run("run --until-drained").await.assert(0, "it arrived");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_is_named_and_never_shown() {
    let site = site(
        &topic().await,
        SASL,
        &format!("{}\ndebug = 'all'", login("PLAIN", "admin", "hunter2")),
    );
    let mut command = std::process::Command::new("env");
    command
        .args(["KOLLECTOR_LOG=trace", BINARY, "run", "--until-drained", "-c"])
        .arg(site.path("appdata.toml"));
    let ended = Process::spawn(&mut command, None).ended().await;
    let error = ended.stderr.lines().find(|line| line.starts_with("error:")).unwrap();
    assert!(ended.code == Some(1) && error.contains("Invalid username or password"), "{error}");
    assert!(ended.stderr.contains("DEBUG") && !ended.stderr.contains("hunter2"));
}

/// rdkafka has no safe call for this.
fn let_guest_read(topic: &str) {
    use rdkafka::bindings::*;
    let (admin, topic) = (admin(), std::ffi::CString::new(topic).unwrap());
    // SAFETY: the client outlives all of these, and each is freed once.
    unsafe {
        let mut acl = rd_kafka_AclBinding_new(
            rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
            topic.as_ptr(),
            rd_kafka_ResourcePatternType_t::RD_KAFKA_RESOURCE_PATTERN_LITERAL,
            c"User:guest".as_ptr(),
            c"*".as_ptr(),
            rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ,
            rd_kafka_AclPermissionType_t::RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
            std::ptr::null_mut(),
            0,
        );
        let answers = rd_kafka_queue_new(admin.inner().native_ptr());
        rd_kafka_CreateAcls(admin.inner().native_ptr(), &mut acl, 1, std::ptr::null(), answers);
        rd_kafka_event_destroy(rd_kafka_queue_poll(answers, -1));
        rd_kafka_queue_destroy(answers);
        rd_kafka_AclBinding_destroy(acl);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_acl_is_named() {
    let topic = topic().await;
    let site = site(&topic, SASL, &login("PLAIN", "guest", "guest-secret"));
    site.run("check").await.assert(1, &format!("an ACL denies reading the topic `{}`", topic.name));
    site.run("run --until-drained").await.assert(1, "an ACL denies reading");
    let_guest_read(&topic.name);
    for command in ["check", "run --until-drained"] {
        site.run(command)
            .await
            .assert(1, &format!("an ACL denies reading as the group `{}`", topic.group()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_token_command_logs_in_or_is_blamed() {
    let kafka =
        "token_command = ['cat', 'token.json']\nproperties = { 'ssl.ca.location' = 'ca.pem' }";
    let site = site(&topic().await, SASL, kafka);
    site.run("check").await.assert(1, "`kafka.token_command` ended with exit status: 1");

    let claims = format!(r#"{{"sub":"admin","exp":{}}}"#, jiff::Timestamp::now().as_second() + 600);
    let token = format!(
        "{}.{}.",
        URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#),
        URL_SAFE_NO_PAD.encode(claims)
    );
    fs::write(site.path("token.json"), format!(r#"{{"token":"{token}","expires_in":600}}"#))
        .unwrap();
    site.run("check").await.assert(0, "1 records");
    site.run("run --until-drained").await.assert(0, "it arrived");
}
