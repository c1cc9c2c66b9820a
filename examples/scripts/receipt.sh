#!/bin/sh
# An exec handler: the record is on stdin, and what it prints goes to the job's output.
command -v jq >/dev/null || exit 69
order=$(jq --exit-status .value.order_id) || exit 65
echo "receipt for order $order"
