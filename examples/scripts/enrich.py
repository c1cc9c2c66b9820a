"""A pipe handler for batches, whose values go to the job's output."""

import json
import sys

for line in sys.stdin:
    batch, results = json.loads(line), []
    for record in batch["records"]:
        try:
            order = record["value"] | {"large": record["value"]["total"] > 100}
            results.append({"id": record["id"], "value": order})
        except (KeyError, TypeError) as error:
            results.append({"id": record["id"], "status": "reject", "error": repr(error)})
    print(json.dumps({"id": batch["id"], "status": "done", "records": results}), flush=True)
