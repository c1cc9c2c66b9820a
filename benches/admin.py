"""What the admin port costs the jobs, and how quickly it answers."""

import json
import math
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from contestants import TARGET, Contestants, Topic, timed_from_a_tenth
from process import Process, Run, require

JOBS = 100
PARTITIONS_EACH = 10
PRINTS = 'type = "stdout", encoding = "value"'


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def get(address: str, path: str) -> bytes:
    with closing(HTTPConnection(address, timeout=10)) as connection:
        connection.request("GET", f"/{path}")
        answer = connection.getresponse()
        if answer.status != 200:
            raise OSError(f"{path} answered {answer.status}")
        return answer.read()


class Watcher(threading.Thread):
    """Makes the requests of an open console, and a scrape each second."""

    def __init__(self, address: str):
        super().__init__(daemon=True)
        self.address, self.stopped, self.rounds = address, threading.Event(), 0
        self.slowest_ms = 0.0
        self.start()

    def run(self) -> None:
        pause = 0.2
        while not self.stopped.wait(pause):
            try:
                for path in ["metrics", "api/status", "api/schedule"]:
                    began = time.monotonic()
                    get(self.address, path)
                    self.slowest_ms = max(self.slowest_ms, 1000 * (time.monotonic() - began))
            except TimeoutError:
                self.slowest_ms = math.inf
            except OSError:
                continue
            self.rounds, pause = self.rounds + 1, 1

    def stop(self) -> None:
        self.stopped.set()
        self.join()
        require(self.rounds > 0, "the admin port answered")


class Admin:
    def __init__(self, run: Contestants):
        self.run = run

    def launch(self, topic: Topic, jobs: int, address: str, flags: str = "") -> Process:
        source = f'type = "kafka", topics = ["{topic.name}"]'
        job = f"{{ source = {{ {source} }}, handler = {{ {PRINTS} }} }}"
        lines = [f"jobs.j{number} = {job}" for number in range(jobs)]
        return self.run.launch(lines, flags, admin=address, stdout=subprocess.DEVNULL)

    def dispatch(self, topic: Topic, is_watched: bool) -> Run:
        """The binary's lightest handler, since the library has no admin port."""
        address = free_address()
        copy = self.launch(topic, 1, address, "--until-drained")
        watcher = Watcher(address) if is_watched else None
        growth = copy.watch_writes(quiet_seconds=5)
        run = copy.wait()
        if watcher:
            watcher.stop()
        require(growth[-1][1] > 200 * topic.records, "it printed all the records")
        return timed_from_a_tenth(run, topic.records, growth, growth[-1])

    def many_jobs(self) -> dict[str, float]:
        """Times `kollector status`, and finds the CPU time that being watched adds."""
        address = free_address()
        copy = self.launch(self.run.produce(PARTITIONS_EACH, 1000), JOBS, address)
        command = [os.path.abspath(TARGET / "release/kollector"), "status", "--admin", address]
        time.sleep(30)
        jobs = json.loads(get(address, "api/status"))["jobs"]
        require([job["done"] for job in jobs] == [1000] * JOBS, "each job read all its partitions")
        times = []
        for _ in range(50):
            time.sleep(0.1)
            began = time.monotonic()
            # Away from the checkout's appdata.toml, which names another app.
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=TARGET)
            times.append(1000 * (time.monotonic() - began))

        def percent() -> float:
            before = copy.cpu_seconds()
            time.sleep(20)
            return 100 * (copy.cpu_seconds() - before) / 20

        alone, watcher = percent(), Watcher(address)
        added = percent() - alone
        watcher.stop()
        copy.wait(signal.SIGTERM)
        return {"median": median(times), "slowest": max(times), "added": added}
