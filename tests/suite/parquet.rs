//! Parquet files, as DuckDB and pyarrow read them.

use crate::support::*;

/// `source` and `handler` hold more of their keys.
fn archiving(topic: &Topic, source: &str, handler: &str) -> Site {
    Site::of(
        topic,
        &format!(
            "[jobs.job]\nsource = {{ type = 'kafka', topics = 'TOPIC', {source} }}\n\
             handler = {{ type = 'file', path = 'out', encoding = 'parquet'{handler} }}"
        ),
    )
}

async fn only_file(site: &Site) -> String {
    site.run("run --until-drained").await.assert(0, "");
    let [file] = &visible_files(&site.path("out"))[..] else { panic!("there is one file") };
    file.display().to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_avro_schema_gives_the_columns_their_types() {
    let topic = Topic::new(1).await;
    Registry::after_writing(&topic, "avro_types").await;
    let site = archiving(
        &topic,
        &format!(
            "format = 'avro', schema = {{ file = '{}', ids = 1 }}",
            schema_path("everything.avsc")
        ),
        "",
    );
    let file = only_file(&site).await;
    let json = "extension<arrow.json>";
    assert_eq!(
        read_with("pyarrow", &file).await.join("\n"),
        format!(
            r#"nothing|{json}|None
truth|bool|True
small|int32|-2147483648
large|int64|9223372036854775807
single|float|0.10000000149011612
double|double|1e-07
text|string|a "b"
é😀
blob|binary|b'\x00\xff'
sized|binary|b'abc'
color|string|GREEN
list|{json}|[1,-2]
table|{json}|{{"a":1.5}}
optional|string|None
either|{json}|"x"
chain|{json}|{{"label":"a","next":{{"label":"b","next":null}}}}
price|decimal128(10, 2)|-1234.50
wide|decimal128(30, 4)|123456789012345678901234.5678
uuid|string|00000000-0000-0000-0000-000000000001
day|date32[day]|1969-12-31
time_ms|time64[us]|01:02:03.004000
time_us|time64[us]|23:59:59.999999
at_ms|timestamp[us, tz=UTC]|2027-01-02 12:00:00.123000+00:00
at_us|timestamp[us, tz=UTC]|2027-01-02 12:00:00.123456+00:00
local|timestamp[us]|2027-01-02 12:00:00.123456"#
        )
    );
    let types = read_with(
        "duckdb",
        &format!("SELECT string_agg(column_type, ' ') FROM (DESCRIBE '{file}')"),
    )
    .await;
    assert_eq!(
        types,
        [
            "JSON BOOLEAN INTEGER BIGINT FLOAT DOUBLE VARCHAR BLOB BLOB VARCHAR JSON JSON VARCHAR JSON JSON \
          DECIMAL(10,2) DECIMAL(30,4) VARCHAR DATE TIME TIME TIMESTAMP WITH TIME ZONE TIMESTAMP WITH TIME ZONE TIMESTAMP"
        ]
    );
    assert_eq!(
        read_with("duckdb", &format!("SELECT double, optional, chain.next.label::json ->> '$', wide, at_us FROM '{file}' OFFSET 1")).await,
        ["nan|o|b|123456789012345678901234.5678|2027-01-02 12:00:00.123456+00"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_protobuf_schema_does_too_and_a_field_that_it_lacks_never_vanishes() {
    let topic = Topic::new(1).await;
    Registry::after_writing(&topic, "protobuf").await;
    let site = archiving(
        &topic,
        &format!("format = 'protobuf', schema = '{}'", schema_path("everything.proto")),
        "",
    );
    let query = format!(
        "SELECT u64, typeof(u64), u32, twice, color, \"at\", wrapped, maybe, took, city FROM '{}'",
        only_file(&site).await
    );
    assert_eq!(
        read_with("duckdb", &query).await,
        [
            r#"18446744073709551615|UBIGINT|4294967295|-inf|GREEN|2027-01-02 12:00:00.123+00|9||-1.500s|{"name":"Rome"}"#,
            "0|UBIGINT|0|0.0|9|None|None|None|None|None"
        ]
    );
    assert!(topic.refusals()[0].1.contains("the field `n` is not in the `schema` file"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_does_not_fit_is_rejected_by_name_and_files_of_many_groups_hold_the_rest() {
    let (topic, filler) = (Topic::new(1).await, "x".repeat(100));
    let bad = [
        (r#"{"n": 1, "at": 5}"#, "`at`"),
        (r#"{"n": 1.5}"#, "`n`"),
        (r#"{"n": 1, "price": 0.001}"#, "`price`"),
        (r#"{"price": 100}"#, "`price`"),
        (r#"{"note": {}}"#, "`note`"),
        ("[]", "object"),
    ];
    let good = |n| {
        format!(
            r#"{{"more": 1, "note": "{filler}", "price": 0.10, "n": {n}, "at": "2027-01-02T13:00:00.000000001+01:00"}}"#
        )
    };
    for (index, (value, _)) in bad.iter().enumerate() {
        topic.send(
            (index * 30_000..(index + 1) * 30_000)
                .map(good)
                .chain([(*value).into()])
                .map(|it| (0, "k".into(), it)),
        );
    }
    let columns = ", columns = { n = 'int32', price = 'decimal(4, 2)', note = 'string', at = 'timestamp_ns', none = 'date' }";
    let site = archiving(&topic, "format = 'json'", columns);
    let file = only_file(&site).await;
    assert_eq!(
        read_with("duckdb", &format!("SELECT count(DISTINCT n), count(*), sum(price), count(none), max(length(note)) FROM '{file}'")).await,
        ["180000|180000|18000.00|0|100"]
    );
    let bounds = format!(
        "SELECT count(*), min(stats_min::int), max(stats_max::int) FROM parquet_metadata('{file}') WHERE path_in_schema = 'n'"
    );
    assert_eq!(read_with("duckdb", &bounds).await, ["2|0|179999"]);
    assert_eq!(
        read_with("duckdb", &format!("SELECT count(*) FROM read_parquet('{file}', file_row_number = true) WHERE n <> file_row_number")).await,
        ["0"]
    );
    let refusals = topic.refusals();
    assert!(
        refusals.len() == bad.len()
            && refusals.iter().zip(bad).all(|(it, (_, words))| it.1.contains(words)),
        "{refusals:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_without_columns_is_a_mistake() {
    let site = archiving(&Topic::new(1).await, "format = 'json'", "");
    site.run("check --offline").await.assert(2, "has no columns");
}

#[tokio::test(flavor = "multi_thread")]
async fn times_never_round_into_the_next_day_and_try_shows_the_row() {
    let topic = Topic::new(1).await;
    let value = r#"{"t":"23:59:59.9999999","at":"1969-12-31T23:59:59.9999999Z","more":1}"#;
    topic.send([(0, "k".into(), value.into())]);
    let site = archiving(
        &topic,
        "format = 'json'",
        ", columns = { t = 'time', at = 'timestamp', mroe = 'int32' }",
    );
    site.run("try job").await.assert(0, r#"9Z","mroe":null}"#);
    let query = format!("SELECT t, \"at\" FROM '{}'", only_file(&site).await);
    assert_eq!(
        read_with("duckdb", &query).await,
        ["23:59:59.999999|1969-12-31 23:59:59.999999+00"]
    );
}
