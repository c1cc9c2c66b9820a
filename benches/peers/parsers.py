"""Python that parses each order, fed in one of several ways. Arguments: the way, a folder for
notes of its progress, and for the peers the brokers and the topic."""

import importlib
import json
import os
import sys
import time
import uuid
from typing import Any

from mq_bridge_route import route

NOTE_EVERY = 1000

way, folder, *source = sys.argv[1:]
notes = os.open(f"{folder}/{os.getpid()}", os.O_CREAT | os.O_WRONLY)
count = total = 0


def add(orders: int, ids: int) -> None:
    global count, total
    count, total = count + orders, total + ids
    if orders > 1 or count % NOTE_EVERY == 0:
        note()


def note() -> None:
    os.write(notes, f"{time.monotonic()} {count} {total}\n".encode())


def pipe() -> None:
    for line in open(0, "rb", buffering=1 << 18):  # noqa: SIM115
        call = json.loads(line)
        records = call.get("records", [call])
        add(len(records), sum(record["value"]["order_id"] for record in records))
        os.write(1, json.dumps({"id": call["id"], "status": "done"}).encode() + b"\n")
    note()


def mq_bridge() -> None:
    def handle(message: Any) -> None:
        add(1, json.loads(message.payload)["order_id"])

    route(source[0], source[1], {"output": {"null": None}}).with_handler(handle).run()


def confluent_kafka() -> None:
    settings = {
        "bootstrap.servers": source[0],
        "group.id": f"bench-{uuid.uuid4()}",
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 5,
    }
    consumer = importlib.import_module("confluent_kafka").Consumer(settings)
    consumer.subscribe([source[1]])
    while True:
        messages = consumer.consume(NOTE_EVERY, 1)
        if messages:
            add(len(messages), sum(json.loads(it.value())["order_id"] for it in messages))


{"pipe": pipe, "mq-bridge": mq_bridge, "confluent-kafka": confluent_kafka}[way]()
