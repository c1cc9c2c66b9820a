use super::parse;
use crate::record::check_json;

const TREE: &str = r#"{"type": "record", "name": "a.Tree", "fields": [{"name": "label", "type": "string"},
    {"name": "gaps", "type": {"type": "array", "items": "null"}}, {"name": "next", "type": ["null", "Tree"]}]}"#;

fn decoded(schema: &str, payload: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    parse(schema, &[])?.decode(payload, false, &mut json)?;
    Ok(String::from_utf8(json).unwrap())
}

#[test]
fn rare_encodings_are_read() {
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 60, "scale": 2}"#;
    let stamp = r#"{"type": "long", "logicalType": "timestamp-nanos"}"#;
    for (schema, payload, json) in [
        (r#"{"type": "array", "items": "int"}"#, &[3, 4, 2, 4, 2, 6, 0][..], "[1,2,3]"),
        (decimal, &[2, 0xff], "-0.01"),
        (
            decimal,
            &[[34, 0xff].as_slice(), &[0; 16]].concat(),
            "-3402823669209384634633746074317682114.56",
        ),
        (r#"{"type": "bytes", "logicalType": "big-decimal"}"#, &[6, 2, 5, 3], "5e2"),
        (stamp, &[1], "\"1969-12-31T23:59:59.999999999Z\""),
        (
            &stamp.replace("nanos", "millis"),
            &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1],
            "9223372036854775807",
        ),
        (r#"{"type": "string", "logicalType": "date"}"#, b"\x02a", "\"a\""),
        (
            r#"{"type": "fixed", "name": "d", "size": 12, "logicalType": "duration"}"#,
            &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0],
            r#"{"months":1,"days":2,"milliseconds":3}"#,
        ),
    ] {
        assert_eq!(decoded(schema, payload).as_deref(), Ok(json));
    }
}

#[test]
fn false_lengths_and_depths_are_refused_by_name() {
    let gigabytes = [0xfe, 0xff, 0xff, 0xff, 0x7f];
    for (payload, words) in [
        (gigabytes.to_vec(), "`label`, it is longer than what is left"),
        ([&[0][..], &gigabytes].concat(), "`gaps`, it claims more items"),
        ([&[0][..], &[0xfe, 0xff, 0xff, 0x07].repeat(9)].concat(), "limit of 32 MiB"),
        (vec![0, 0, 2, 2, 0xff], "`next.label`, it is not UTF-8"),
        (vec![0, 0, 4], "`next`, it is none of"),
        (vec![0, 0, 0, 0], "1 bytes follow"),
        ([0, 0, 2].repeat(1000), "256 levels"),
    ] {
        let error = decoded(TREE, &payload).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn damaged_schemas_and_payloads_are_refused_or_give_json() {
    let is_json = |json: String| check_json(json.as_bytes()).map(|()| true).expect(&json);
    crate::fuzz::fuzz_text(&[TREE], |schema| {
        decoded(schema, b"\x02a\x02\0\x02\0\0\0").is_ok_and(is_json)
    });
    let mut random = fastrand::Rng::with_seed(1);
    let payloads = std::iter::repeat_with(|| {
        Vec::from_iter((0..random.usize(..9)).map(|_| 2 * random.u8(..3)))
    });
    assert!(payloads.take(20_000).filter(|it| decoded(TREE, it).is_ok_and(is_json)).count() > 10);
}
