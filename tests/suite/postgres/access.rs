//! TLS, passwords, rights, and `check`.

use crate::support::*;

fn site(topic: &Topic, url: &str, more: &str) -> Site {
    Site::with(
        topic,
        &brokers(),
        "",
        &format!("type = 'postgres', url = '{url}', table = 't'{more}"),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_verified_as_far_as_the_url_asks() {
    let (topic, database) = (Topic::new(1).await, Database::new("CREATE TABLE t (id int)").await);
    let root =
        concat!("sslrootcert=", env!("CARGO_MANIFEST_DIR"), "/target/postgres/certificate.pem");
    for (host, parameters, code) in [
        ("localhost", format!("sslmode=verify-full&{root}"), 0),
        ("127.0.0.1", format!("sslmode=verify-ca&{root}"), 0),
        ("127.0.0.1", "sslmode=require".into(), 0),
        ("127.0.0.1", root.into(), 1),
        ("localhost", "sslmode=verify-full".into(), 1),
    ] {
        let url = database.url().replace("127.0.0.1", host).replace("sslmode=disable", &parameters);
        site(&topic, &url, "")
            .run("check")
            .await
            .assert(code, ["ok", "certificate verify failed"][code as usize]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_what_is_wrong_and_leaves_nothing_behind() {
    let (topic, database) =
        (Topic::new(1).await, Database::new("CREATE TABLE t (id serial)").await);
    site(&topic, &database.url(), "").run("check").await.assert(0, "ok");
    site(&topic, &database.url(), ", columns = ['ID']")
        .run("check")
        .await
        .assert(1, "no column `ID`");
    site(&topic, &database.url(), ", upsert_key = 'id'")
        .run("check")
        .await
        .assert(1, "no unique or exclusion constraint");
    let wrong = site(&topic, &database.url().replace("kollector-secret", "hunter2"), "");
    for command in ["check", "run --until-drained --log-level trace"] {
        topic.fill(0..1, 1);
        assert!(
            !format!("{:?}", wrong.run(command).await.assert(1, "password authentication failed"))
                .contains("hunter2")
        );
    }
    let traces = "SELECT to_regclass('kollector_progress'), is_called FROM t_id_seq";
    assert_eq!(database.rows(traces).await, ["NULL|f"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_rights_are_enough() {
    let (topic, database) =
        (Topic::new(1).await, Database::new("CREATE TABLE t (id int PRIMARY KEY, a int)").await);
    let role = &database.schema;
    database.rows(&format!("CREATE ROLE {role} LOGIN PASSWORD 'p'; GRANT USAGE ON SCHEMA {role} TO {role}; GRANT INSERT ON t TO {role}")).await;
    let url = database.url().replace("kollector:kollector-secret", &format!("{role}:p"));
    let (appends, upserts) = (site(&topic, &url, ""), site(&topic, &url, ", upsert_key = 'id'"));
    appends.run("check").await.assert(1, "cannot create");
    let write = async |site: &Site, value: &str| {
        topic.send([(0, "k".into(), value.into())]);
        site.run("run --until-drained").await.assert(0, "");
    };
    write(&site(&topic, &database.url(), ""), r#"{"id":1}"#).await;
    database.rows(&format!("GRANT SELECT, INSERT, UPDATE ON kollector_progress TO {role}")).await;
    write(&appends, r#"{"id":2}"#).await;
    upserts.run("check").await.assert(1, "permission denied for table t");
    database.rows(&format!("GRANT SELECT, UPDATE, DELETE ON t TO {role}")).await;
    write(&upserts, r#"{"id":2,"a":3}"#).await;
    assert_eq!(database.rows("TABLE t ORDER BY id").await, ["1|NULL", "2|3"]);
}
