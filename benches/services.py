"""Contestants that deliver to a webhook, a topic, or a program."""

import json
import signal
import subprocess
import time
from collections.abc import Callable

from contestants import (
    HERE,
    OUTPUT,
    PYTHON,
    WAIT_MS,
    WORK,
    Contestants,
    Topic,
    fresh_output,
    timed_from_a_tenth,
    timed_whole,
)
from process import Process, Run, Written, follow, require

CONNECTIONS = 1000
PARSERS = [PYTHON.absolute(), HERE / "peers/parsers.py"]


class Webhooks:
    def __init__(self, run: Contestants, failing: int = 0):
        self.run, self.failing = run, failing

    def timed(self, topic: Topic, start: Callable[[str], Process], distinct: int) -> Run:
        """The server does the timing."""
        server = self.run.start_rust("webhook", topic.records, WAIT_MS, self.failing)
        client = start(f"http://127.0.0.1:{int(server.read_line())}/orders")
        facts = server.wait().facts
        run = client.wait(signal.SIGKILL)
        require(facts["distinct"] == distinct, f"the server got each record: {facts}")
        run.facts = facts
        return run

    def kollector(self, topic: Topic) -> Run:
        def start(url: str) -> Process:
            workers = f"scheduler.max_workers = {CONNECTIONS}"
            return self.run.binary(topic, f'type = "http", url = "{url}"', more=workers)

        return self.timed(topic, start, topic.records)

    def mq_bridge(self, topic: Topic) -> Run:
        def start(url: str) -> Process:
            retries = [{"retry": {"max_attempts": 10, "initial_interval_ms": 375}}]
            http = {"url": url, "batch_concurrency": CONNECTIONS // 2}
            output = {"http": http, "middlewares": retries if self.failing else []}
            return self.run.mq_bridge(topic, {"output": output, "concurrency": 2})

        return self.timed(topic, start, topic.records)

    def wrk(self, topic: Topic) -> Run:
        """It sends one order over and over."""
        body = '{"order_id":0}'.ljust(211)
        (WORK / "post.lua").write_text(f"wrk.method = 'POST'\nwrk.body = '{body}'\n")
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", "-d5m", "-s", WORK / "post.lua"]
        return self.timed(topic, lambda url: Process([*command, url]), 1)


class Copies:
    def __init__(self, run: Contestants):
        self.run = run

    def timed(self, topic: Topic, start: Callable[[str], Process]) -> Run:
        target = self.run.produce(16, 0).name
        watcher, process = self.run.start_rust("watch", target, topic.records), start(target)
        facts = watcher.wait().facts
        run = process.wait(signal.SIGKILL)
        with (fresh_output() / "lines").open("wb") as lines:
            Process(["kcat", "-b", self.run.brokers, "-C", "-t", target, "-eq"], lines).wait()
        self.run.check_output(topic)
        self.run.rust("delete", target)
        run.facts = facts
        return run

    def kollector(self, topic: Topic) -> Run:
        return self.timed(topic, lambda to: self.run.binary(topic, f'type="kafka", topic="{to}"'))

    def mq_bridge(self, topic: Topic) -> Run:
        def start(target: str) -> Process:
            options = [["compression.type", "lz4"]]
            output = {"url": self.run.brokers, "topic": target, "producer_options": options}
            return self.run.mq_bridge(topic, {"output": {"kafka": output}, "concurrency": 2})

        return self.timed(topic, start)


def timed_by_notes(run: Run, topic: Topic) -> Run:
    """Merges what each parser has noted of its progress."""
    notes = sorted(
        (float(at), path.name, int(count), int(total))
        for path in OUTPUT.iterdir()
        for at, count, total in map(str.split, path.read_text().splitlines())
    )
    counts, totals, growth = {}, {}, list[Written]()
    for at, parser, count, total in notes:
        counts[parser], totals[parser] = count, total
        growth.append((at, sum(counts.values())))
    found = (growth[-1][1], sum(totals.values()))
    require(found == topic.digest[:2], f"each record was parsed once: {found}")
    end = next(point for point in growth if point[1] == topic.records)
    return timed_from_a_tenth(run, topic.records, growth, end)


class Programs:
    def __init__(self, run: Contestants):
        self.run = run

    def piped(self, topic: Topic, command: list[object], batch: int) -> Run:
        words = json.dumps([str(word) for word in command])
        handler = f'type = "pipe", command = {words}, processes = 2'
        more = f"jobs.j0.batch.max_records = {batch}" if batch else ""
        return self.run.draining(topic, handler, more, "json").wait()

    def kollector(self, topic: Topic, batch: int) -> Run:
        command = [*PARSERS, "pipe", fresh_output().absolute()]
        return timed_by_notes(self.piped(topic, command, batch), topic)

    def from_files(self, topic: Topic, batch: int) -> Run:
        """The same two children, reading from files what Kollector sent them."""
        folder = WORK / f"lines-{topic.name}-{batch}"
        if not folder.exists():
            folder.mkdir()
            tee = ["sh", "-c", f'tee {folder.name}/$$ | "$@"', "sh"]
            self.piped(topic, [*tee, *PARSERS, "pipe", fresh_output().absolute()], batch)
        command, started = [*PARSERS, "pipe", fresh_output()], time.monotonic()
        children = [
            Process(["sh", "-c", 'exec "$@" <"$0"', lines, *command], subprocess.DEVNULL)
            for lines in folder.iterdir()
        ]
        runs = [child.wait() for child in children]
        return timed_by_notes(Run.together(runs, time.monotonic() - started), topic)

    def peer(self, topic: Topic, name: str) -> Run:
        process = Process([*PARSERS, name, fresh_output(), self.run.brokers, topic.name])
        follow(process, lambda: sum(it.stat().st_size for it in OUTPUT.iterdir()), 3, every=0.2)
        return timed_by_notes(process.wait(signal.SIGKILL), topic)

    def exec(self, topic: Topic) -> Run:
        flags = ["oflag=append", "conv=notrunc", "bs=1M", "status=none"]
        append = json.dumps(["dd", f"of={fresh_output().name}/lines", *flags])
        run = self.run.draining(topic, f'type = "exec", command = {append}').wait()
        self.run.check_output(topic)
        return timed_whole(run, topic.records)

    def xargs(self, topic: Topic) -> Run:
        """Only starts the same program as often."""
        start = f"yes if=/dev/null | head -{topic.records} | xargs -n1 -P8 dd bs=1M status=none"
        return timed_whole(Process(["sh", "-c", start]).wait(), topic.records)
