#!/bin/sh
# Gives the numbers from 1 to 3, at most as many at a time as are asked for.
last=${KOLLECTOR_CHECKPOINT:-0}
for last in $(seq $((last + 1)) 3 | head -n "$KOLLECTOR_SIZE"); do
  echo "{\"key\": \"numbers\", \"value\": $last}"
done
echo "{\"checkpoint\": $last}"
