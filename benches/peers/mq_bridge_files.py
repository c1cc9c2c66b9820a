"""mq-bridge from a topic to one file, until killed. Arguments: brokers, topic, path, format."""

import importlib
import sys
import uuid

brokers, topic, path, file_format = sys.argv[1:]
source = {
    "url": brokers,
    "topic": topic,
    "group_id": f"bench-{uuid.uuid4()}",
    "consumer_options": [["auto.offset.reset", "earliest"], ["fetch.queue.backoff.ms", "5"]],
}
route = {
    "input": {"kafka": source},
    "output": {"file": {"path": path, "format": file_format}},
    "batch_size": 8192,
}
# It has no place in the environment that checks this file's types.
mq_bridge = importlib.import_module("mq_bridge")
mq_bridge.Route.from_config({"routes": {"files": route}}, "files").run()
