"""Each contestant: how it is run, and the check that it did the work."""

import json
import math
import os
import shutil
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from process import Process, Run, Written, require

TARGET = Path("target")
WORK = TARGET / "bench"
OUTPUT = WORK / "output"
PYTHON = WORK / "python/bin/python"
HERE = Path(__file__).parent
WAIT_MS = 10


@dataclass(frozen=True)
class Topic:
    name: str
    records: int
    checksum: int
    hottest: int
    # The number of keys, and the sum of their last order ids.
    latest: list[int]
    # From one order id to the next.
    step: int = 1

    @property
    def digest(self) -> tuple[int, int, int]:
        """The count, the sum and the sum of squares of its order ids."""
        ids = self.records
        total, squares = ids * (ids - 1) // 2, (ids - 1) * ids * (2 * ids - 1) // 6
        return ids, self.step * total, self.step**2 * squares


def fresh_output() -> Path:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    os.sync()
    return OUTPUT


def file_handler(encoding: str) -> str:
    return f'type = "file", path = "{fresh_output().name}", encoding = "{encoding}"'


def timed_whole(run: Run, records: int) -> Run:
    run.facts.update(records=records, rate=records / run.seconds)
    return run


def timed_from_a_tenth(run: Run, records: int, growth: list[Written], end: Written) -> Run:
    ended, size = end
    began, early = next(point for point in growth if point[1] >= size / 10)
    run.facts.update(records=records, rate=records * (1 - early / size) / (ended - began))
    return run


class Contestants:
    def __init__(self, brokers: str, properties: dict[str, str] | None = None):
        self.brokers, self.properties = brokers, properties or {}
        self.property_flags = [f"-X{name}={value}" for name, value in self.properties.items()]

    def start_rust(self, *arguments: object) -> Process:
        program = TARGET / "release/examples/contestant"
        return Process([program, *self.property_flags, self.brokers, *arguments])

    def rust(self, *arguments: object) -> Run:
        return self.start_rust(*arguments).wait()

    def produce(self, partitions: int, records: int, **contents: object) -> Topic:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        flags = [f"--{flag}={value}" for flag, value in contents.items()]
        facts = self.rust("produce", name, partitions, records, *flags).facts
        require(facts["records"] == records, "the topic holds each record once")
        return Topic(name, **facts)

    def read(self, command: str, topic: Topic, *arguments: object) -> Run:
        run = self.rust(command, topic.name, topic.records, *arguments)
        seen = (run.facts["records"], run.facts["checksum"])
        require(seen == (topic.records, topic.checksum), f"{command} saw each offset once")
        return run

    def read_in_jobs(self, topic: Topic, jobs: int) -> Run:
        run = self.rust("library", topic.name, jobs * topic.records, f"--jobs={jobs}")
        require(run.facts["records"] == jobs * topic.records, "each job saw each record")
        return run

    def parallel_consumer(
        self, topic: Topic, records: int, wait_ms: int, threads: int, failing: int = 0
    ) -> Run:
        """It is slow enough to be given only the first `records`."""
        java = [
            "java",
            "--enable-native-access=ALL-UNNAMED",
            "-Dslf4j.internal.verbosity=ERROR",
            "-cp",
            f"{WORK}/jars/*:{WORK}/classes",
        ]
        arguments = [self.brokers, topic.name, records, wait_ms, threads, failing]
        run = Process([*java, "Peer", *arguments]).wait()
        require(run.facts["records"] >= records, "parallel-consumer handled its records")
        return run

    def blocked(self, topic: Topic, partitions: int) -> Run:
        run = self.rust("blocked", topic.name, 25)
        require(run.facts["streams"] == partitions and run.facts["queued"] > 0, "it was lagging")
        return run

    def latency(self, reader: str, rate: int) -> Run:
        run = self.rust("latency", f"bench-{uuid.uuid4().hex[:8]}", reader, rate)
        require(run.facts["missing"] == 0, f"{reader} saw each record")
        return run

    def check_output(self, topic: Topic, times: int = 1) -> None:
        digest = self.rust("digest", OUTPUT).facts
        found = (digest["records"], int(digest["sum"]), int(digest["squares"]))
        wanted = tuple(times * number for number in topic.digest)
        require(found == wanted, f"the output holds each record once: {digest}")

    def binary(
        self,
        topic: Topic,
        handler: str,
        jobs: int = 1,
        flags: str = "",
        more: str = "",
        values: str = "bytes",
        app: str = "",
        admin: str = "127.0.0.1:0",
    ) -> Process:
        lines = [more]
        source = ['type = "kafka"', f'topics = ["{topic.name}"]', f'format = "{values}"']
        for job in range(jobs):
            lines += [f"jobs.j{job}.source.{setting}" for setting in source]
            lines.append(f"jobs.j{job}.handler = {{ {handler} }}")
        return self.launch(lines, flags, app, admin)

    def launch(
        self,
        lines: list[str],
        flags: str = "",
        app: str = "",
        admin: str = "127.0.0.1:0",
        stdout: int = subprocess.PIPE,
    ) -> Process:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        head = [f'app = "{app or name}"', f'kafka.brokers = ["{self.brokers}"]']
        head += [f'kafka.properties."{key}" = "{value}"' for key, value in self.properties.items()]
        file = WORK / f"{name}.toml"
        file.write_text("\n".join([*head, f'admin.listen = "{admin}"', *lines]))
        command = [TARGET / "release/kollector", "run", "-c", file]
        return Process(["env", "KOLLECTOR_LOG=error", *command, *flags.split()], stdout)

    def draining(
        self, topic: Topic, handler: str, more: str = "", values: str = "bytes"
    ) -> Process:
        return self.binary(topic, handler, flags="--until-drained", more=more, values=values)

    def mq_bridge(self, topic: Topic, *routes: dict[str, Any]) -> Process:
        script = HERE / "peers/mq_bridge_route.py"
        settings = map(json.dumps, [self.properties, *routes])
        return Process([PYTHON, script, self.brokers, topic.name, *settings])

    def kollector_files(self, topic: Topic, encoding: str) -> Run:
        return self.timed_files(topic, self.draining(topic, file_handler(encoding)))

    def timed_files(self, topic: Topic, process: Process) -> Run:
        """Timed from a tenth of its bytes until its last file is synced and moved into place."""
        growth = process.watch_writes(quiet_seconds=math.inf)
        run = process.wait()
        self.check_output(topic)
        files = [path.stat() for path in OUTPUT.glob("*.jsonl")]
        moved = max(file.st_ctime for file in files) - time.time() + time.monotonic()
        size = sum(file.st_size for file in files)
        return timed_from_a_tenth(run, topic.records, growth, (moved, size))

    def dd(self, topic: Topic) -> Run:
        """Writes again, from the page cache, what the last contestant wrote."""
        source = WORK / "same-bytes"
        with source.open("wb") as joined:
            for path in OUTPUT.glob("*.jsonl"):
                with path.open("rb") as part:
                    shutil.copyfileobj(part, joined)
        copy = fresh_output() / "copy"
        run = Process(["dd", f"if={source}", f"of={copy}", "bs=1M", "conv=fsync", "status=none"])
        timed = timed_whole(run.wait(), topic.records)
        self.check_output(topic)
        source.unlink()
        return timed

    def kcat(self, topic: Topic, *flags: str, jobs: int = 1) -> Run:
        command = ["kcat", "-b", self.brokers, "-C", "-t", topic.name, "-c", topic.records, "-q"]
        command += ["-Xqueued.max.messages.kbytes=2000000", "-Xqueued.min.messages=10000000"]
        folder, started = fresh_output(), time.monotonic()
        files = [(folder / str(job)).open("wb") for job in range(jobs)]
        readers = [Process([*command, *self.property_flags, *flags], file) for file in files]
        runs = [reader.wait() for reader in readers]
        for file in files:
            os.fsync(file)
            file.close()
        run = Run.together(runs, time.monotonic() - started)
        self.check_output(topic, jobs)
        return timed_whole(run, jobs * topic.records)

    def mq_bridge_files(self, topic: Topic, file_format: str) -> Run:
        """It never ends, so it is timed to its last write. That spares it the last sync."""
        output = {"path": str(fresh_output() / "lines"), "format": file_format}
        process = self.mq_bridge(topic, {"output": {"file": output}})
        growth = process.watch_writes(quiet_seconds=3)
        run = process.wait(signal.SIGKILL)
        self.check_output(topic)
        return timed_from_a_tenth(run, topic.records, growth, growth[-1])

    def idle(self, empty: Topic) -> Run:
        process, seconds = self.binary(empty, 'type = "stdout"', jobs=10), 30
        time.sleep(8)
        before = process.cpu_seconds()
        time.sleep(seconds)
        share = (process.cpu_seconds() - before) / seconds
        require(not process.has_ended(), "it kept running")
        run = process.wait(signal.SIGTERM)
        run.facts["percent"] = 100 * share
        return run

    def start(self, topic: Topic) -> Run:
        process = self.binary(topic, 'type = "stdout"')
        line = process.read_line()
        seconds = time.monotonic() - process.started
        require(b"order_id" in line, "it printed a record")
        run = process.wait(signal.SIGKILL)
        run.facts["first"] = seconds
        return run


def install_peers() -> None:
    def run(*command: object) -> None:
        subprocess.run([str(part) for part in command], check=True, stdout=subprocess.DEVNULL)

    java = HERE / "peers/parallel-consumer"
    if not (WORK / "installed").exists():
        run("python3", "-m", "venv", WORK / "python")
        jars = f"-DoutputDirectory={(WORK / 'jars').resolve()}"
        run("mvn", "--batch-mode", "--file", java / "pom.xml", "dependency:copy-dependencies", jars)
        (WORK / "installed").touch()
    run(WORK / "python/bin/pip", "install", "-qq", "-r", HERE / "peers/requirements.txt")
    run(
        "javac",
        "--release=25",
        "-proc:none",
        "-cp",
        f"{WORK}/jars/*",
        "-d",
        WORK / "classes",
        java / "Peer.java",
    )
