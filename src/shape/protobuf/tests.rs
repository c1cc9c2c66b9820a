use super::*;

#[test]
fn faults_name_their_field() {
    let text = "syntax = 'proto3'; import 'confluent/meta.proto'; import 'google/type/date.proto';
            message A { int32 n = 1 [(confluent.field_meta) = { doc: 'x' }]; string s = 2; A a = 3; google.type.Date d = 4; }";
    let schema = parse(text, &[]).unwrap();
    let nested = (0..300).fold(Vec::new(), |inner: Vec<u8>, _| {
        [&[0x1a, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8][..], &inner].concat()
    });
    for (payload, words) in [
        (&[0, 8, 1, 0x12, 0xff, 0xff, 0xff, 0xff, 0x0f][..], "`s`"),
        (&[0, 0x12, 1, 0xff], "`s`"),
        (&[0, 0x0a, 0], "`n`"),
        (&[&[0][..], &nested].concat(), "256 levels"),
        (&[2, 2], "names a message"),
    ] {
        let error = schema.decode(payload, true, &mut Vec::new()).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    assert!(
        parse("syntax = 'proto3';\nmessage A { nothing n = 1; }", &[])
            .err()
            .unwrap()
            .contains("at line 2")
    );
}

fn decoded(schema: &dyn Schema, payload: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    schema.decode(payload, true, &mut json).map(|()| String::from_utf8(json).unwrap())
}

#[test]
fn a_nested_message_that_serializers_number_differently_is_never_guessed() {
    let text = "syntax = 'proto3'; message Outer { map<int32, int32> m = 1; message A { int32 a = 1; } message B { int32 b = 1; } }";
    let [first, second, third] = [0, 2, 4].map(|index| [4, 0, index, 8, 7]);
    let schema = parse(text, &[]).unwrap();
    assert_eq!(decoded(&*schema, &first).unwrap(), r#"{"a":7}"#);
    assert_eq!(decoded(&*schema, &third).unwrap(), r#"{"b":7}"#);
    assert!(decoded(&*schema, &second).unwrap_err().contains("number differently"));
    let file = SchemaFile { message: Some("Outer.B".into()), ..SchemaFile::new("") };
    assert_eq!(decoded(&*parse_file(text, &file).unwrap(), &second).unwrap(), r#"{"b":7}"#);
}

#[test]
fn maps_are_read_as_older_registries_spell_them() {
    let text = "syntax = 'proto3'; message Outer { repeated .Outer.MEntry m = 1;
            message MEntry { option map_entry = true; int32 key = 1; int32 value = 2; } }";
    assert_eq!(
        decoded(&*parse(text, &[]).unwrap(), &[0, 10, 4, 8, 1, 16, 2]).unwrap(),
        r#"{"m":{"1":2}}"#
    );
}

fn within(number: u8, inner: &[u8]) -> Vec<u8> {
    let mut outer = vec![number << 3 | 2];
    prost_reflect::prost::encoding::encode_varint(inner.len() as u64, &mut outer);
    [&outer, inner].concat()
}

#[test]
fn an_any_within_an_any_counts_as_a_level() {
    let text = "syntax = 'proto3'; import 'google/protobuf/any.proto'; message A { google.protobuf.Any a = 1; }";
    let wrap = |inner: Vec<u8>, _| [within(1, b"/google.protobuf.Any"), within(2, &inner)].concat();
    let [shallow, deep] =
        [1, 3000].map(|levels| [vec![0], within(1, &(0..levels).fold(Vec::new(), wrap))].concat());
    let schema = parse(text, &[]).unwrap();
    assert_eq!(
        decoded(&*schema, &shallow).unwrap(),
        r#"{"a":{"@type":"/google.protobuf.Any","value":{}}}"#
    );
    assert!(decoded(&*schema, &deep).unwrap_err().contains("256 levels"));
}

#[test]
fn random_payloads_give_what_the_library_reads_in_them() {
    let text = "syntax = 'proto2'; import 'google/protobuf/struct.proto'; import 'google/protobuf/wrappers.proto';
        message A { optional sint32 a = 1; repeated int64 b = 2; oneof c { A c1 = 3; bool c2 = 4; bytes c3 = 5; }
            map<int32, A> d = 6; optional E e = 7; repeated A f = 8; optional google.protobuf.Int32Value g = 9;
            optional google.protobuf.Value h = 10; optional group I = 11 { optional uint32 n = 1; } extensions 12; }
        enum E { X = 0; Y = 1; } extend A { optional uint64 j = 12; }";
    fn payload(random: &mut fastrand::Rng, depth: u8) -> Vec<u8> {
        let field = |_| match random.u8(1..=13) {
            2 if random.bool() => within(2, &[1, 0x81, 1]),
            5 => within(5, &[random.u8(..)]),
            number @ (3 | 8) => within(number, &payload(random, depth - 1)),
            6 => within(
                6,
                &[vec![8, random.u8(..3)], within(2, &payload(random, depth - 1))].concat(),
            ),
            9 => within(9, &[8, random.u8(..9)]),
            10 => within(10, &within(6, &within(1, &[32, random.u8(..2)]))),
            11 => vec![11 << 3 | 3, 8, random.u8(..9), 11 << 3 | 4],
            number => vec![number << 3, random.u8(..3)],
        };
        (0..2 * depth).flat_map(field).collect()
    }
    let options = prost_reflect::SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let (schema, mut random) = (compile(text, &[], None).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let mut bytes = payload(&mut random, 3);
        let library = prost_reflect::DynamicMessage::decode(schema.usual.clone(), &*bytes).unwrap();
        let expected =
            library.serialize_with_options(serde_json::value::Serializer, &options).unwrap();
        bytes.insert(0, 0);
        let ours: serde_json::Value =
            serde_json::from_str(&decoded(&schema, &bytes).unwrap()).unwrap();
        assert_eq!(ours, expected);

        let damaged = random.usize(..bytes.len());
        bytes[damaged] = random.u8(..);
        assert!(
            decoded(&schema, &bytes)
                .iter()
                .all(|it| crate::record::check_json(it.as_bytes()).is_ok())
        );
    }
}
