"""Writes records with Confluent's serializers, prints its registry's URL, and serves that until it
is killed. Arguments: the brokers, the topic, and the name of one of the functions below."""

import importlib
import json
import sys
import tempfile
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib.resources import files

import registry
from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import text_format
from grpc_tools import protoc

brokers, topic, kind = sys.argv[1:]
url = registry.start()
client = SchemaRegistryClient({"url": url, "basic.auth.user.info": registry.LOGIN})
producer = Producer({"bootstrap.servers": brokers})
KEY, VALUE = (SerializationContext(topic, it) for it in (MessageField.KEY, MessageField.VALUE))
NOON = datetime(2027, 1, 2, 12, 0, 0, 123456, UTC)


def send(serializer, value, key=None):
    producer.produce(topic, serializer(value, VALUE), key, timestamp=int(NOON.timestamp() * 1000))


def record(name, /, **fields):
    fields = [{"name": name, "type": kind} for name, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": fields})


def avro_types():
    everything = AvroSerializer(client, (registry.SCHEMAS / "everything.avsc").read_text())
    value = {
        "nothing": None,
        "truth": True,
        "small": -(2**31),
        "large": 2**63 - 1,
        "single": 0.1,
        "double": 1e-7,
        "text": 'a "b"\n\u00e9\U0001f600',
        "blob": b"\x00\xff",
        "sized": b"abc",
        "color": "GREEN",
        "list": [1, -2],
        "table": {"a": 1.5},
        "optional": None,
        "either": "x",
        "chain": {"label": "a", "next": {"label": "b", "next": None}},
        "price": Decimal("-1234.50"),
        "wide": Decimal("123456789012345678901234.5678"),
        "uuid": uuid.UUID(int=1),
        "day": date(1969, 12, 31),
        "time_ms": time(1, 2, 3, 4000),
        "time_us": time(23, 59, 59, 999999),
        "at_ms": NOON.replace(microsecond=123000),
        "at_us": NOON,
        "local": NOON.replace(tzinfo=None),
    }
    send(everything, value)
    send(everything, value | {"double": float("nan"), "optional": "o", "either": 7, "list": []})


def avro_versions():
    key = AvroSerializer(client, record("Key", id="long"))({"id": 7}, KEY)
    send(
        AvroSerializer(client, record("Order", id="int", old="string")), {"id": 1, "old": "a"}, key
    )
    client.register_schema("shop/city", Schema(record("shop.City", name="string")))
    city = SchemaReference("shop.City", "shop/city", 1)
    client.register_schema("to", Schema(record("shop.To", city="City"), "AVRO", [city]))
    newer = record("Order", id="long", to="shop.To", home=["null", "shop.City"])
    newer = Schema(newer, "AVRO", [SchemaReference("shop.To", "to", 1)])
    value = {"id": 2, "to": {"city": {"name": "Oslo"}}, "home": None}
    send(AvroSerializer(client, newer), value, key)
    send(AvroSerializer(client, '"string"'), "bare", key)
    send(AvroSerializer(client, '"bytes"'), b"\x01", key)
    producer.produce(topic, None, key)


def avro_orders():
    orders = AvroSerializer(client, (registry.SCHEMAS / "order.avsc").read_text())
    for number in range(1000):
        order = {"order_id": number, "country": "DE" if number % 4 else "NO", "placed_at": NOON}
        send(orders, order | {"total": Decimal("10.05")})


def protobuf():
    with tempfile.TemporaryDirectory() as folder:
        includes = [f"-I{registry.SCHEMAS}", f"-I{files('grpc_tools') / '_proto'}"]
        protoc.main(["", *includes, f"--python_out={folder}", "everything.proto", "city.proto"])
        sys.path.append(folder)
        module = importlib.import_module("everything_pb2")
    text = """
        truth: true  i32: -1  i64: -9223372036854775808  u32: 4294967295  u64: 18446744073709551615
        s32: -2  s64: -3  f32: 4  f64: 5  sf32: -6  sf64: -7  single: 0.1  twice: -inf
        text: "a\\n\\303\\251"  blob: "\\000\\377"  color: GREEN  list: [1, -2]  names: ["a", "b"]
        table { key: 1 value { name: "Oslo" } }  number: 0  maybe: ""  city { name: "Rome" }
        at { seconds: 1798891200 nanos: 123000000 }  took { seconds: -1 nanos: -500000000 }
        wrapped { value: 9 }  loose { fields { key: "a" value { bool_value: true } } }
        any { [type.googleapis.com/shop.City] { name: "Bern" } }  mask { paths: "a_b" }  empty {}
    """
    nested = module.Second.Inner(n=1)
    for message in text_format.Parse(text, module.Everything()), module.Everything(color=9), nested:
        send(ProtobufSerializer(type(message), client), message)


def json_schema():
    schema = {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}
    orders = JSONSerializer(json.dumps(schema), client)
    send(orders, {"id": 1, "tags": ["a b"]}, orders({"id": 7}, KEY))
    producer.produce(topic, b'{"id": 2}', b"8")


globals()[kind]()
producer.flush()
print(url, flush=True)
