"""Running a contestant, and what it cost."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGKILL
from typing import IO, Any

TIME_LIMIT_SECONDS = 300

# A time, and how much was written by then.
Written = tuple[float, int]


@dataclass
class Run:
    """One timed run. `facts` is what the contestant printed, or the harness found."""

    seconds: float
    cpu_seconds: float
    peak_mib: float
    facts: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def together(runs: list[Run], seconds: float) -> Run:
        return Run(seconds, sum(it.cpu_seconds for it in runs), sum(it.peak_mib for it in runs))


class Process:
    """A child that is killed at the time limit."""

    def __init__(self, command: Sequence[object], stdout: IO[bytes] | int = subprocess.PIPE):
        self.command = [str(part) for part in command]
        # A child's peak memory starts at this process's own, so that is set back first.
        Path("/proc/self/clear_refs").write_text("5")
        self.started = time.monotonic()
        self.child = subprocess.Popen(self.command, stdout=stdout)
        self.limit = threading.Timer(TIME_LIMIT_SECONDS, self.child.kill)
        self.limit.daemon = True
        self.limit.start()

    def has_ended(self) -> bool:
        return bool(os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def cpu_seconds(self) -> float:
        with open(f"/proc/{self.child.pid}/stat") as stat:
            fields = stat.read().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def read_line(self) -> bytes:
        return self.child.stdout.readline() if self.child.stdout else b""

    def watch_writes(self, quiet_seconds: float) -> list[Written]:
        def written() -> int:
            with open(f"/proc/{self.child.pid}/io") as counters:
                return int(counters.read().partition("wchar:")[2].split()[0])

        # A client also writes a few bytes to wake its own threads.
        return follow(self, written, quiet_seconds, noise=10_000)

    def kill_after(self, growth: list[Written]) -> Run:
        """For one that never ends: it is timed to its last write."""
        run = self.wait(SIGKILL)
        run.seconds = growth[-1][0] - self.started
        return run

    def wait(self, signal: int | None = None) -> Run:
        """Waits for its end. Unless it is sent a signal first, it must succeed."""
        if signal:
            os.kill(self.child.pid, signal)
        output = self.child.stdout.read() if self.child.stdout and not signal else b""
        _, self.child.returncode, usage = os.wait4(self.child.pid, 0)
        self.limit.cancel()
        if self.child.returncode and not signal:
            raise SystemExit(f"failed: {' '.join(self.command)}")
        seconds, cpu_seconds = time.monotonic() - self.started, usage.ru_utime + usage.ru_stime
        return Run(seconds, cpu_seconds, usage.ru_maxrss / 1024, json.loads(output or b"{}"))


def follow(
    process: Process,
    measure: Callable[[], int],
    quiet_seconds: float,
    noise: int = 0,
    every: float = 0.01,
) -> list[Written]:
    """Follows its output until it ends, or has written and then kept quiet that long."""
    growth: list[Written] = []
    while not process.has_ended():
        size = measure()
        if size > (growth[-1][1] if growth else 0) + noise:
            growth.append((time.monotonic(), size))
        elif growth and time.monotonic() > growth[-1][0] + quiet_seconds:
            break
        time.sleep(every)
    return growth


def require(condition: bool, claim: str) -> None:
    if not condition:
        raise SystemExit(f"the work was not done: {claim}")
