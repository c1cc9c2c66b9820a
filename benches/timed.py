"""Triggers and rates, as the lines that the binary prints show them."""

import json
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime

from contestants import Contestants, Topic
from process import Process, Run, require

TRIGGERS = 10_000
COPIES = 3
# Left out of each measurement, while copies start and find each other.
WARM_UP_SECONDS = 8
PRINTS = 'handler = { type = "stdout", encoding = "value" }'

# When some output was read, by the wall clock, and what is kept of it.
type Piece[T] = tuple[float, T]


def listen[T](
    copies: list[Process], seconds: float, keep: Callable[[bytes], T]
) -> tuple[list[Piece[T]], list[Run]]:
    """All whole lines that they print in that time."""
    pieces: list[Piece[T]] = []

    def read(copy: Process) -> None:
        assert copy.child.stdout
        rest = b""
        while piece := os.read(copy.child.stdout.fileno(), 1 << 20):
            now, (lines, _, rest) = time.time(), (rest + piece).rpartition(b"\n")
            pieces.extend([(now, keep(lines))] if lines else [])

    readers = [threading.Thread(target=read, args=[copy]) for copy in copies]
    for reader in readers:
        reader.start()
    time.sleep(seconds)
    ended = time.time()
    require(not any(copy.has_ended() for copy in copies), "all copies kept running")
    runs = [copy.wait(signal.SIGTERM) for copy in copies]
    for reader in readers:
        reader.join()
    return sorted((it for it in pieces if it[0] <= ended), key=lambda it: it[0]), runs


class Timed:
    def __init__(self, run: Contestants):
        self.run = run

    def ticks(self, schedule: Callable[[int], str], each_second: float, seconds: int) -> Run:
        """From each tick's time until its run is printed."""
        lines = [f'triggers.t{n} = {{ {schedule(n)}, run = "job" }}' for n in range(TRIGGERS)]
        began = time.time() + WARM_UP_SECONDS
        copy = self.run.launch([*lines, f"jobs.job.{PRINTS}"])
        pieces, [run] = listen([copy], WARM_UP_SECONDS + seconds + 1, bytes)
        runs = [(at, json.loads(line)) for at, piece in pieces for line in piece.split(b"\n")]
        require(len({it["id"] for _, it in runs}) == len(runs), "no tick came twice")
        times = ((at, datetime.fromisoformat(it["tick"]).timestamp()) for at, it in runs)
        late = sorted((at - tick) * 1000 for at, tick in times if began <= tick < began + seconds)
        require(len(late) >= 0.99 * each_second * seconds, f"all ticks came: {len(late)}")
        run.facts.update(p50=late[len(late) // 2], p99=late[len(late) * 99 // 100])
        return run

    def rate(self, topics: list[Topic], rate: int, seconds: int) -> Run:
        """Finds the share of the rate achieved, and the largest burst, in seconds of the rate."""
        app, names = f"bench-{uuid.uuid4().hex[:8]}", [topic.name for topic in topics]
        source = f'jobs.job.source = {{ type = "kafka", topics = {names} }}'
        lines = [source, f"jobs.job.{PRINTS}", f'jobs.job.rate = "{rate}/s"']
        began = time.time() + WARM_UP_SECONDS
        copies = [self.run.launch(lines, app=app) for _ in range(COPIES)]
        counts, runs = listen(copies, WARM_UP_SECONDS + seconds, lambda it: it.count(b"\n") + 1)
        total, least_lead, burst = 0, float("inf"), 0.0
        for at, count in counts:
            least_lead = min(least_lead, total / rate - (at - began))
            total += count
            burst = max(burst, total / rate - (at - began) - least_lead)
        share = sum(count for at, count in counts if began <= at < began + seconds) / seconds / rate
        run = max(runs, key=lambda it: it.peak_mib)
        run.facts.update(share=share, burst=burst)
        return run
