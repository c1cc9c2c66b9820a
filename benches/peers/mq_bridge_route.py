"""mq-bridge from a topic, until killed. Arguments: brokers, topic, and the rest of the route."""

import importlib
import json
import sys
import uuid
from typing import Any


def route(brokers: str, topic: str, rest: dict[str, Any]) -> Any:
    source = {
        "url": brokers,
        "topic": topic,
        "group_id": f"bench-{uuid.uuid4()}",
        "consumer_options": [["auto.offset.reset", "earliest"], ["fetch.queue.backoff.ms", "5"]],
    }
    routes = {"bench": {"input": {"kafka": source}, "batch_size": 8192} | rest}
    # It has no place in the environment that checks this file's types.
    return importlib.import_module("mq_bridge").Route.from_config({"routes": routes}, "bench")


if __name__ == "__main__":
    route(sys.argv[1], sys.argv[2], json.loads(sys.argv[3])).run()
