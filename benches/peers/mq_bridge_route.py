"""mq-bridge from a topic, until killed. Arguments: brokers, topic, the consumer's properties, and
the rest of each route."""

import importlib
import json
import sys
import threading
import uuid
from typing import Any


def route(brokers: str, topic: str, rest: dict[str, Any], **properties: str) -> Any:
    properties |= {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": "5"}
    name = f"bench-{uuid.uuid4()}"
    source = {
        "url": brokers,
        "topic": topic,
        "group_id": name,
        "consumer_options": [list(pair) for pair in properties.items()],
    }
    routes = {
        name: {"input": {"kafka": source}, "batch_size": 8192, "startup_timeout_ms": 60_000} | rest
    }
    # It has no place in the environment that checks this file's types.
    return importlib.import_module("mq_bridge").Route.from_config({"routes": routes}, name)


if __name__ == "__main__":
    properties, *rests = map(json.loads, sys.argv[3:])
    for rest in rests:
        threading.Thread(target=route(sys.argv[1], sys.argv[2], rest, **properties).run).start()
