//! Each value is compared with what PostgreSQL itself makes of its text.

use kollector::{EpochUnit, Record};

use crate::support::*;

/// A type; JSON with the literal that it equals; and JSON that does not fit.
type Case = (&'static str, &'static [(&'static str, &'static str)], &'static [&'static str]);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("smallint", &[("-32768", "-32768"), ("\"7\"", "7"), ("12.0", "12"), ("1e3", "1000")], &["32768", "1.5", "true", "\"\"", "1e999999999"]),
    ("integer", &[("2147483647", "2147483647"), ("-1", "-1")], &["2147483648", "[1]"]),
    ("bigint", &[("-9223372036854775808", "-9223372036854775808"), ("9007199254740993", "9007199254740993")], &["9223372036854775808"]),
    ("numeric", &[("0.00", "0.00"), ("1e-7", "1e-7"), ("\"NaN\"", "NaN"), ("-1234567890123456789012345.000000010", "-1234567890123456789012345.000000010")], &["1e200000", "1e-20000", "\"1,5\"", "\".\"", "{}"]),
    ("numeric(5,2)", &[("1.005", "1.01")], &["1000"]),
    ("real", &[("0.1", "0.1"), ("\"-Infinity\"", "-Infinity")], &["1e39"]),
    ("double precision", &[("1.7976931348623157e308", "1.7976931348623157e308")], &["1e309", "\"x\""]),
    ("boolean", &[("true", "t"), ("0", "f")], &["2", "\"maybe\""]),
    ("text", &[(r#""a\t\"\\N\n\u00e9\ud83d\ude00'); --""#, "a\t\"\\N\né😀'); --"), ("1.50", "1.50"), ("\"null\"", "null"), ("\"\"", "")], &[r#""\u0000""#, r#""\ud83d""#]),
    ("varchar(3)", &[("\"äöü\"", "äöü")], &["\"abcd\""]),
    ("timestamptz", &[("\"2027-01-02T10:00:00.1234567+05:30\"", "2027-01-02 04:30:00.123457Z"), ("\"1969-12-31 23:59:59.5\"", "1969-12-31 23:59:59.5Z"), ("\"9999-12-31T23:59:59Z\"", "9999-12-31 23:59:59Z"), ("1798884000123", "2027-01-02 10:00:00.123Z"), ("\"2027-01-02 10:00:00 UTC\"", "2027-01-02 10:00Z"), ("\"infinity\"", "infinity")], &["\"01/02/2027\"", "\"2027-02-30T00:00:00Z\"", "1e16", "9e15", "true"]),
    ("timestamp", &[("\"2027-01-02T10:00:00+01:00\"", "2027-01-02 09:00")], &[]),
    ("date", &[("\"1999-12-31\"", "1999-12-31")], &["20270102"]),
    ("time", &[("\"23:59:59.25\"", "23:59:59.25")], &["\"25:00\""]),
    ("uuid", &[("\"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11\"", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")], &["\"a0\""]),
    ("json", &[("{\"b\": 1.0, \"a\": []}", "{\"b\": 1.0, \"a\": []}")], &[]),
    ("jsonb", &[("\"text\"", "\"text\"")], &[r#"["\u0000"]"#]),
    ("bytea", &[("\"/wA=\"", "\\xff00")], &["\"*\"", "1234"]),
    ("mood", &[("\"glad\"", "glad")], &["\"GLAD\""]),
    ("positive", &[("1", "1")], &["0"]),
    ("integer[]", &[("[]", "{}"), ("[[1, null], [3, 4]]", "{{1,NULL},{3,4}}")], &["[[1], [2, 3]]", "[1, [2]]", "1", "[[[[[[[1]]]]]]]"]),
    ("text[]", &[(r#"["a,b", "{}", "NULL"]"#, r#"{"a,b","{}","NULL"}"#)], &[]),
    ("mood[]", &[("[\"sad\"]", "{sad}")], &["[\"mad\"]"]),
    ("positive[]", &[("[2]", "{2}")], &["[-2]"]),
    ("jsonb[]", &[("[[1], {}]", r#"{"[1]","{}"}"#)], &[]),
    ("inet", &[("\"10.0.0.1/8\"", "10.0.0.1/8")], &["\"10.0.0.256\""]),
    ("interval[]", &[("[\"P1DT2H\"]", "{\"1 day 2 hours\"}")], &["[\"soon\"]"]),
    ("tsvector", &[("\"a b\"", "a b")], &["\"a:x\""]),
    ("bit(2)", &[("\"10\"", "10")], &["\"101\""]),
];

/// Writes the values to a new table, and expects those that have a literal to be there.
async fn check(database: &Database, kind: &str, cases: &[(&str, Option<&str>)], upserts: bool) {
    let table = format!("t{}", fastrand::u64(..));
    database.rows(&format!("CREATE TABLE {table} (id int PRIMARY KEY, v {kind})")).await;
    let mut output = database.output(&table);
    (output.epoch_unit, output.upsert_key) =
        (Some(EpochUnit::Milliseconds), Vec::from_iter(upserts.then(|| "id".into())));
    let mut job = storing(output);
    job.policy.dead_letter_limit = Some(100);
    let job = Offline::new(job);
    job.run(
        cases
            .iter()
            .zip(0..)
            .map(|((json, _), id)| Record::new(format!(r#"{{"v": {json}, "id": {id}}}"#))),
    )
    .await;

    let literals = cases
        .iter()
        .zip(0..)
        .filter_map(|((_, it), id)| Some(format!("({id}, $${}$$::{kind})", (*it)?)));
    let expected =
        database.rows(&format!("VALUES {}", literals.collect::<Vec<_>>().join(", "))).await;
    assert_eq!(
        database.rows(&format!("TABLE {table} ORDER BY id")).await,
        expected,
        "{kind}: {:?}",
        job.dead()
    );
    assert_eq!(job.dead().len(), cases.len() - expected.len());
    job.app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_type_takes_what_fits_and_buries_the_rest_alone() {
    let database = Database::new(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    )
    .await;
    for (kind, good, bad) in CASES {
        let good = good.iter().map(|(json, literal)| (*json, Some(*literal)));
        let cases: Vec<_> =
            good.clone().chain(bad.iter().map(|json| (*json, None))).chain(good).collect();
        tokio::join!(check(&database, kind, &cases, false), check(&database, kind, &cases, true));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_numeric_keeps_any_digits() {
    let mut random = fastrand::Rng::with_seed(1);
    let number = |_| {
        let mut digits = || {
            (0..random.usize(1..14))
                .map(|_| ['0', random.digit(10)][random.usize(..2)])
                .collect::<String>()
        };
        let (whole, fraction) = (digits(), digits());
        let exponent =
            if random.bool() { format!("e{}", random.i8(-20..20)) } else { String::new() };
        format!(
            "{}{whole}{}{fraction}{exponent}",
            ["", "-"][random.usize(..2)],
            ["", "."][random.usize(..2)]
        )
    };
    let numbers: Vec<_> = (0..2000).map(number).map(|it| (format!("\"{it}\""), it)).collect();
    let cases: Vec<_> = numbers.iter().map(|(json, literal)| (&**json, Some(&**literal))).collect();
    check(&Database::new("").await, "numeric", &cases, false).await;
}
