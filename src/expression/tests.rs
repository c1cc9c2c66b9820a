use super::*;
use crate::record::Record;

const ORDER: &str = r#" {"id": 7, "total": 1.10, "big": 123456789012345678901234567890, "name": "a\nb", "no": null,
    "to": {"city": "Oslo", "a-b": 1e2}, "items": [{"n": 2, "price": 0.10}, {"n": 1, "price": 2.50}]}"#;

fn result(expression: &str, record: &Record) -> Result<String, String> {
    let value = Field::new(record.value(), true).map_err(|bad| bad.to_string())?;
    let (scope, mut json) =
        (Scope { record, key: Field::new(record.key(), false).unwrap(), value }, Vec::new());
    Expression::compile(expression)?.append(&scope, &mut json).map_err(|bad| bad.to_string())?;
    Ok(String::from_utf8(json).unwrap())
}

fn order() -> Record {
    let mut record = Record::new(ORDER).with_key("k").with_header("h", "1").with_header("h", "2");
    record.timestamp = 1_798_884_000_123;
    record
}

#[test]
fn results_are_json_in_which_passed_numbers_keep_their_digits() {
    for (expression, expected) in [
        ("value.total", "1.10"),
        ("value.to", r#"{"city":"Oslo","a-b":1e2}"#),
        ("value.to['a-b']", "1e2"),
        (
            "{'z': value.big, 'a': value.id > 1 ? value.total : 0}",
            r#"{"z":123456789012345678901234567890,"a":1.10}"#,
        ),
        ("value.items.map(it, it.price)", "[0.10,2.50]"),
        ("value.items.filter(it, it.price > 1)[0]", r#"{"n":1,"price":2.50}"#),
        ("value.to.transformMap(key, value, key != 'city', value)", r#"{"a-b":1e2}"#),
        (
            "[value.total * 2.0, 2.0 * value.total, value.id + 1, int(value.total), -value.total]",
            "[2.2,2.2,8,1,-1.1]",
        ),
        ("value.total > 1 && value.total == 1.1 && 1.1 == value.total && value.id < 7.5", "true"),
        (
            "[has(value.no), has(value.none), has(value.no.deeper), value.no == null]",
            "[true,false,false,true]",
        ),
        ("has(value.none) && value.none > 1 || value.none == 1 || true", "true"),
        (
            "[value != null, value.to != null, value.?to.city.orValue(0), value.no.?x.hasValue(), value.?total.orValue(0)]",
            r#"[true,true,"Oslo",false,1.10]"#,
        ),
        ("timestamp(0) + duration(string(1798884000123) + 'ms')", r#""2027-01-02T10:00:00.123Z""#),
        ("value.?none.orValue(value.name.upperAscii())", r#""A\nB""#),
        (
            "[key, headers.h, offset, timestamp, timestamp.getHours()]",
            r#"["k","2",0,"2027-01-02T10:00:00.123Z",10]"#,
        ),
        (
            "[math.greatest(1, value.id), type(value.id) == int, value.to.city.matches('^O'), {1: b'a'}]",
            r#"[7,true,true,{"1":"YQ=="}]"#,
        ),
    ] {
        assert_eq!(result(expression, &order()).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn errors_name_their_cause() {
    let many = Record::new(format!("[{}0]", "0,".repeat(5000)));
    for (expression, record, words) in [
        ("value.to.street", order(), "there is no `value.to.street`"),
        ("value.name > 1", order(), "`value.name` is a string"),
        ("value.total", Record::tombstone("k"), "the value is null"),
        ("value.a == ''", Record::new(r#"{"a":"\ud800"}"#), "no Unicode"),
        ("1.0 / 0.0", order(), "not finite"),
        ("value.id * 1.5", order(), "`double(…)`"),
        ("value.items.distinct()", order(), "no bound"),
        ("valeu.id", order(), "names `valeu`"),
        ("value.name.shout()", order(), "calls `shout`"),
        ("value.id >", order(), "column"),
        (&format!("1{}", " + 1".repeat(1000)), order(), "is n"),
        (&"(".repeat(8000), order(), "no valid CEL"),
        ("value.all(a, value.all(b, a == b))", many, "it has taken"),
    ] {
        let error = result(expression, &record).unwrap_err();
        assert!(
            error.contains(words) || (words == "it has taken" && error.contains("budget")),
            "{expression:.40}: {error}"
        );
    }
}

#[test]
fn the_deepest_value_passes_through() {
    let deep = format!("{}{}", "[".repeat(512), "]".repeat(512));
    assert_eq!(result("[value][0]", &Record::new(&deep)), Ok(deep));
}

#[test]
fn a_template_ends_each_expression_at_its_own_brace() {
    let template = Template::parse("/{{a}}/{ {'}': 1}['}'] }?{key}").unwrap();
    assert_eq!(
        (template.texts, template.expressions.len()),
        (["/{a}/", "?", ""].map(String::from).into(), 2)
    );
    for text in ["{", "}", "{}", "{nothing}"] {
        assert!(Template::parse(text).is_none(), "{text}");
    }
}

#[test]
fn damaged_expressions_are_refused_or_give_json() {
    let samples = [
        "{'a': value.id > 1 ? value.to['a-b'] : key}",
        "value.items.map(x, x.n * 2)[0] in [1, size(headers)]",
    ];
    crate::fuzz::fuzz_text(&samples, |text| {
        let json = result(text, &order());
        assert!(json.iter().all(|it| crate::record::check_json(it.as_bytes()).is_ok()), "{text}");
        json.is_ok()
    });
}
