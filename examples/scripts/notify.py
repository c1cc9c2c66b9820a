"""A pipe handler: one line in, one line out."""

import json
import sys

for line in sys.stdin:
    record = json.loads(line)
    print(f"order {record['value']['order_id']} is in", file=sys.stderr)
    print(json.dumps({"id": record["id"], "status": "done"}), flush=True)
