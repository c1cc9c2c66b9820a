"""confluent-kafka with the quickest libraries at hand, on every second partition. Arguments: the
work, where to write, the brokers, the topic, and 0 or 1 for its half."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

work, destination, brokers, topic, half = sys.argv[1:]
SCHEMAS = Path(__file__).parent.parent / "schemas"
dumps, loads = import_module("orjson").dumps, import_module("orjson").loads


def batches(size: int) -> Iterator[list[bytes]]:
    kafka = import_module("confluent_kafka")
    settings = {"bootstrap.servers": brokers, "group.id": "peer", "fetch.queue.backoff.ms": 5}
    consumer = kafka.Consumer(settings | {"enable.auto.commit": False})
    own = [kafka.TopicPartition(topic, number, 0) for number in range(int(half), 16, 2)]
    left = sum(consumer.get_watermark_offsets(partition)[1] for partition in own)
    consumer.assign(own)
    while left:
        values = [message.value() for message in consumer.consume(min(size, left), 10)]
        left -= len(values)
        yield values


def write_lines(convert: Callable[[bytes], Any]) -> None:
    with open(f"{destination}/{half}.jsonl", "wb") as file:
        file.writelines(
            b"".join([dumps(it) + b"\n" for it in map(convert, values) if it])
            for values in batches(1000)
        )
        file.flush()
        os.fsync(file)


def avro() -> None:
    fastavro = import_module("fastavro")
    schema = fastavro.parse_schema(json.loads((SCHEMAS / "order.avsc").read_text()))
    write_lines(lambda value: fastavro.schemaless_reader(io.BytesIO(value[5:]), schema))


def protobuf() -> None:
    """The library's own conversion to JSON is several times slower than this."""
    sys.path.append(os.environ["ORDER_MODULE"])
    message = import_module("order_pb2").Order
    statuses = message.Status.keys()

    def convert(value: bytes) -> Any:
        order = message.FromString(value[6:])
        time = order.placed_at
        return {
            "order_id": order.order_id,
            "customer": order.customer,
            "quantity": order.quantity,
            "total": order.total,
            "placed_at": datetime.fromtimestamp(time.seconds + time.nanos / 1e9, UTC),
            "status": statuses[order.status],
            "country": order.country,
            "note": order.note,
        }

    write_lines(convert)


def reshape() -> None:
    def convert(value: bytes) -> Any:
        order = loads(value)
        if order["order_id"] % 2 or order["total"] <= 0.5:
            return None
        return {"order_id": order["order_id"], "who": order["customer"], "sum": order["total"]}

    write_lines(convert)


def parquet() -> None:
    arrow, reader = import_module("pyarrow"), import_module("pyarrow.json")
    text, total, time = arrow.string(), arrow.decimal128(10, 2), arrow.timestamp("us", "UTC")
    columns = {"order_id": arrow.int64(), "customer": text, "quantity": arrow.int32()}
    columns |= {"total": total, "placed_at": time, "status": text, "country": text, "note": text}
    schema, writer = arrow.schema(columns), import_module("pyarrow.parquet").ParquetWriter
    options = reader.ParseOptions(explicit_schema=schema)
    with open(f"{destination}/{half}.parquet", "wb") as file:
        with writer(file, schema, compression="zstd") as groups:
            for values in batches(50_000):
                lines = arrow.BufferReader(b"\n".join(values))
                groups.write_table(reader.read_json(lines, parse_options=options))
        file.flush()
        os.fsync(file)


def s3() -> None:
    with import_module("lake").store().open_output_stream(f"{destination}/{half}.jsonl") as file:
        for values in batches(1000):
            file.write(b"\n".join(values) + b"\n")


globals()[work]()
