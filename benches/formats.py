"""Contestants that decode, reshape, write Parquet or upload. Each is timed from its launch."""

import os
import time
import uuid
from dataclasses import replace
from typing import Any

from contestants import (
    HERE,
    OUTPUT,
    PYTHON,
    WORK,
    Contestants,
    Topic,
    file_handler,
    fresh_output,
    timed_whole,
)
from process import Process, Run

SCHEMAS = {"avro": HERE / "schemas/order.avsc", "protobuf": HERE / "schemas/order.proto"}
COLUMNS = """{ order_id = "int64", customer = "string", quantity = "int32", \
total = "decimal(10, 2)", placed_at = "timestamp", status = "string", country = "string", \
note = "string" }"""
RESHAPE = """jobs.j0.filter = "value.order_id % 2 == 0 && value.total > 0.5"
jobs.j0.select = { order_id = "value.order_id", who = "value.customer", sum = "value.total" }"""


def lake(*arguments: object) -> Run:
    return Process([PYTHON, "-B", HERE / "peers/lake.py", *arguments]).wait()


class Formats:
    """The contestants of one row: avro, protobuf, reshape, parquet or s3."""

    def __init__(self, run: Contestants, work: str, topic: Topic):
        self.run, self.work, self.topic = run, work, topic
        self.prefix = ""
        os.environ.update(
            AWS_ACCESS_KEY_ID="kollector",
            AWS_SECRET_ACCESS_KEY="kollector-secret",
            AWS_ENDPOINT=os.environ["TEST_S3"],
            AWS_ALLOW_HTTP="true",
            AWS_EC2_METADATA_DISABLED="true",
            ORDER_MODULE=str(WORK),
        )
        protoc = [PYTHON, "-m", "grpc_tools.protoc", f"-I{HERE}/schemas", f"--python_out={WORK}"]
        Process([*protoc, "order.proto"]).wait()

    def fresh_place(self) -> str:
        self.prefix = f"kollector/bench-{uuid.uuid4().hex[:8]}"
        folder = fresh_output().absolute()
        return self.prefix if self.work == "s3" else str(folder)

    def checked(self, run: Run) -> Run:
        topic = self.topic
        if self.work == "s3":
            lake("take", self.prefix, fresh_output().absolute())
        elif self.work == "parquet":
            lake("list_orders", OUTPUT)
        elif self.work == "reshape":
            topic = replace(topic, records=topic.records // 2, step=2)
        self.run.check_output(topic)
        return timed_whole(run, self.topic.records)

    def kollector(self) -> Run:
        handler, values, more = file_handler("value"), "json", ""
        if self.work in SCHEMAS:
            schema = f'{{ file = "{SCHEMAS[self.work].absolute()}", ids = [1] }}'
            values, more = self.work, f"jobs.j0.source.schema = {schema}"
        elif self.work == "reshape":
            more = RESHAPE
        elif self.work == "parquet":
            handler, values = f"{file_handler('parquet')}, columns = {COLUMNS}", "bytes"
        else:
            place = f'url = "s3://{self.fresh_place()}", endpoint = "{os.environ["TEST_S3"]}"'
            handler, values = f'type = "s3", {place}, encoding = "value"', "bytes"
        return self.checked(self.run.draining(self.topic, handler, more, values).wait())

    def python(self) -> Run:
        script = [PYTHON, "-B", HERE / "peers/converters.py", self.work, self.fresh_place()]
        started = time.monotonic()
        halves = [Process([*script, self.run.brokers, self.topic.name, half]) for half in (0, 1)]
        runs = [half.wait() for half in halves]
        return self.checked(Run.together(runs, time.monotonic() - started))

    def mq_bridge(self) -> Run:
        place = self.fresh_place()
        mapping = {"order_id": "$.order_id", "who": "$.customer", "sum": "$.total"}
        # The last runs first.
        steps = [
            {"transform": {"mapping": mapping}},
            {"filter": "order_id % 2 == 0 and total > 0.5"},
        ]
        outputs: dict[str, Any] = {
            "reshape": {"file": {"path": f"{place}/lines", "format": "raw"}, "middlewares": steps},
            "parquet": {
                "object_store": {
                    "url": f"file://{place}",
                    "format": "parquet",
                    "compression": "zstd",
                }
            },
            "s3": {"object_store": {"url": f"s3://{place}", "format": "raw"}},
        }
        process = self.run.mq_bridge(self.topic, {"output": outputs[self.work], "concurrency": 2})
        return self.checked(process.kill_after(process.watch_writes(quiet_seconds=3)))

    def upload(self) -> Run:
        """Uploads again, from the page cache, what the last contestant stored."""
        self.prefix = f"kollector/bench-{uuid.uuid4().hex[:8]}"
        return self.checked(lake("upload", OUTPUT.absolute(), self.prefix))
