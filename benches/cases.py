"""Unusual topics and loads, through the binary, its admin port and the library."""

import signal
import time
import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from contestants import OUTPUT, TARGET, Contestants, Topic, file_handler, fresh_output, timed_whole
from judge import OURS, Judge, Results, fastest_peer, middle
from process import Process, Run, follow, require
from services import Webhooks

from admin import Watcher, free_address


@dataclass(frozen=True)
class Shape:
    """What differs from the usual orders, read by one job of one copy."""

    partitions: int = 16
    records: int = 3_000_000
    contents: dict[str, Any] = field(default_factory=dict)
    jobs: int = 1
    copies: int = 1
    is_secure: bool = False


SHAPES = {
    "20-bytes": Shape(records=6_000_000, contents={"size": 20}),
    "500-kb": Shape(records=2000, contents={"size": 500_000}),
    "uncompressed": Shape(contents={"codec": "none"}),
    "zstd": Shape(contents={"codec": "zstd"}),
    "1-partition": Shape(partitions=1),
    "1000-partitions": Shape(partitions=1000),
    "1-key": Shape(contents={"keys": 1}),
    "no-keys": Shape(contents={"keys": 0}),
    "20-headers": Shape(records=500_000, contents={"headers": 20}),
    "tls": Shape(is_secure=True),
    "100-jobs": Shape(partitions=4, records=50_000, jobs=100),
    "2-copies": Shape(copies=2),
}
FAILING = {"1-percent-fails": 1, "30-percent-fail": 30}
CASES = [*SHAPES, *FAILING, "trickle"]
TRICKLE = 10


class Archives:
    """Contestants that write a topic to files. Each is timed from its launch."""

    def __init__(self, run: Contestants, shape: Shape, topic: Topic):
        self.run, self.shape, self.topic = run, shape, topic
        self.keeps_headers = "headers" in shape.contents

    def checked(self, run: Run) -> Run:
        self.run.check_output(self.topic, self.shape.jobs)
        return timed_whole(run, self.shape.jobs * self.topic.records)

    def kollector(self) -> Run:
        handler = file_handler("envelope" if self.keeps_headers else "value")
        start = partial(self.run.binary, self.topic, handler, self.shape.jobs, "--until-drained")
        app, addresses = uuid.uuid4().hex, [free_address() for _ in range(self.shape.copies)]
        copies = [start(app=app, admin=address) for address in addresses]
        watcher = Watcher(addresses[0])
        run = Run.together([copy.wait() for copy in copies], time.monotonic() - copies[0].started)
        watcher.stop()
        run.facts["answer"] = watcher.slowest_ms
        return self.checked(run)

    def kcat(self) -> Run:
        return self.run.kcat(self.topic, *["-J"] * self.keeps_headers, jobs=self.shape.jobs)

    def start_mq_bridge(self, folder: object) -> Process:
        kind = "json" if self.keeps_headers else "raw"
        files = [{"path": f"{folder}/{job}", "format": kind} for job in range(self.shape.jobs)]
        return self.run.mq_bridge(self.topic, *({"output": {"file": file}} for file in files))

    def mq_bridge(self) -> Run:
        process = self.start_mq_bridge(fresh_output())

        def written() -> int:
            return sum(file.stat().st_size for file in OUTPUT.iterdir())

        growth = follow(process, written, quiet_seconds=3, every=0.02)
        return self.checked(process.kill_after(growth))


class Cases:
    def __init__(self, judge: Judge, run: Contestants):
        self.judge, self.run = judge, run

    def measure(self, name: str) -> None:
        if name in SHAPES:
            self.shaped(SHAPES[name])
        elif name in FAILING:
            self.failing(FAILING[name])
        else:
            self.trickle()

    def outruns_peers(self, results: Results) -> None:
        lead = middle(results[OURS]) / fastest_peer(results)
        self.judge.judge("times the fastest peer", lead, least=1)

    def secure(self) -> Contestants:
        """For the broker's next port."""
        host, _, port = self.run.brokers.rpartition(":")
        trusted = str((TARGET / "kafka/certificate.pem").absolute())
        properties = {"security.protocol": "ssl", "ssl.ca.location": trusted}
        return Contestants(f"{host}:{int(port) + 1}", properties)

    def shaped(self, shape: Shape) -> None:
        topic = self.run.produce(shape.partitions, shape.records, **shape.contents)
        run = self.secure() if shape.is_secure else self.run
        files = Archives(run, shape, topic)
        peers = {"kcat": files.kcat, "mq-bridge": files.mq_bridge}
        if shape.contents.get("codec") == "zstd":
            # It reads nothing of such a topic.
            del peers["mq-bridge"]
        results = self.judge.interleave({OURS: files.kollector, **peers})
        self.outruns_peers(results)
        slowest = max(run.facts["answer"] for run in results[OURS])
        print(f"  the admin port's slowest answer: {slowest:.0f} ms")
        library = partial(run.read, "library", topic, f"--copies={shape.copies}")
        if shape.jobs > 1:
            library = partial(run.read_in_jobs, topic, shape.jobs)
        bare = partial(run.read, "bare", topic)
        ours, limit = self.judge.interleave({"library": library, "bare librdkafka": bare}).values()
        print(f"  the library has {middle(ours) / middle(limit):.0%} of the bare client's rate")
        self.run.rust("delete", topic.name)

    def failing(self, percent: int) -> None:
        topic, hooks = self.run.produce(16, 200_000), Webhooks(self.run, percent)
        print(" closure")
        ours = partial(self.run.read, "library", topic, f"--failing={percent}")
        peer = partial(self.run.parallel_consumer, topic, topic.records, 0, 16, percent)
        self.outruns_peers(self.judge.interleave({OURS: ours, "parallel-consumer": peer}))
        print(" http")
        ours, peer = partial(hooks.kollector, topic), partial(hooks.mq_bridge, topic)
        self.outruns_peers(self.judge.interleave({OURS: ours, "mq-bridge": peer}))

    def trickle(self) -> None:
        """All readers run side by side, since they are nearly idle."""
        topic, seconds = self.run.produce(16, 0), 30
        kcat = ["kcat", "-b", self.run.brokers, "-t", topic.name]
        handler, others = file_handler("value"), OUTPUT / ".peers"
        others.mkdir()
        readers = {
            OURS: self.run.binary(topic, handler),
            "kcat": Process([*kcat, "-Cqu"], (others / "kcat").open("wb")),
            "mq-bridge": Archives(self.run, Shape(), topic).start_mq_bridge(others),
        }
        writer = self.run.start_rust("trickle", topic.name, TRICKLE, 5 + seconds)
        time.sleep(5)
        before = {name: reader.cpu_seconds() for name, reader in readers.items()}
        written = Topic(topic.name, writer.wait().facts["records"], 0, 0, [])
        shares = {it: (readers[it].cpu_seconds() - before[it]) / seconds for it in readers}
        time.sleep(1)
        for name, reader in readers.items():
            require(not reader.has_ended(), f"{name} kept running")
            run = reader.wait(signal.SIGTERM if name == OURS else signal.SIGKILL)
            print(f"  {name:<24} {shares[name]:.2%} of a core  {run.peak_mib:,.0f} MiB")
        self.run.check_output(written)
        counts = [file.read_bytes().count(b"order_id") for file in others.iterdir()]
        require(counts == [written.records] * 2, f"each peer wrote each record: {counts}")
        for name, reader_name in [(OURS, "library"), ("bare", "bare")]:
            median = self.run.latency(reader_name, TRICKLE).facts["p50"]
            print(f"  {name:<24} {median:.2f} ms from the producer to the handler, at the median")
