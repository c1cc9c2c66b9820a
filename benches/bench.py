"""The benchmark's rows and their targets. docs/performance.md describes the method."""

import argparse
import os
import shutil
from collections.abc import Callable
from functools import cached_property
from statistics import median

from contestants import OUTPUT, WAIT_MS, WORK, Contestants, Topic, install_peers
from process import Run

ROWS = ["dispatch", "wait", "skew", "file", "envelope", "latency", "idle", "memory"]
MEMORY_MIB = 192
OURS = "Kollector"

Results = dict[str, list[Run]]


def middle(runs: list[Run], fact: str = "rate") -> float:
    return float(median(run.facts[fact] for run in runs))


class Bench:
    def __init__(self, brokers: str, rounds: int):
        self.run = Contestants(brokers)
        self.rounds = rounds
        self.missed = 0

    @cached_property
    def orders(self) -> Topic:
        topic = self.run.produce(16, 5_000_000)
        # The broker's code for fetches is compiled while it runs.
        self.run.read("bare", topic)
        return topic

    def interleave(self, contestants: dict[str, Callable[[], Run]], more: int = 0) -> Results:
        results: Results = {name: [] for name in contestants}
        for _ in range(self.rounds + more):
            for name, contestant in contestants.items():
                results[name].append(contestant())
        for name, runs in results.items():
            if "rate" in runs[0].facts:
                rates = sorted(run.facts["rate"] for run in runs)
                cpu = median(run.cpu_seconds / run.facts["records"] for run in runs) * 1e6
                print(
                    f"  {name:<18} {middle(runs):>10,.0f}/s ({rates[0]:,.0f} to {rates[-1]:,.0f})"
                    f"  {cpu:.2f} µs CPU a record  {max(run.peak_mib for run in runs):,.0f} MiB"
                )
        return results

    def judge(self, what: str, value: float, least: float = 0, most: float | None = None) -> None:
        is_met = value >= least if most is None else value <= most
        self.missed += not is_met
        target = f"at least {least:.3g}" if most is None else f"at most {most:.3g}"
        print(f"  {'met   ' if is_met else 'MISSED'} {what}: {value:.3g} ({target})")

    def judge_memory(self, runs: list[Run], what: str = "peak MiB") -> None:
        self.judge(what, max(run.peak_mib for run in runs), most=MEMORY_MIB)

    def against_bare(
        self, wait_ms: int, workers: int, peer: tuple[int, int], share: float
    ) -> Results:
        orders, (peer_records, peer_threads) = self.orders, peer
        results = self.interleave(
            {
                OURS: lambda: self.run.read("library", orders, wait_ms, workers),
                "bare librdkafka": lambda: self.run.read("bare", orders),
                "parallel-consumer": lambda: self.run.parallel_consumer(
                    orders, peer_records, wait_ms, peer_threads
                ),
            }
        )
        ours, bare, other = map(middle, results.values())
        self.judge("share of the bare client", ours / bare, least=share)
        self.judge("times parallel-consumer", ours / other, least=2)
        return results

    def dispatch(self) -> None:
        self.judge_memory(self.against_bare(0, 100, (1_000_000, 16), share=0.6)[OURS])

    def wait(self) -> None:
        self.against_bare(WAIT_MS, 20_000, (400_000, 1000), share=0.14)

    def skew(self) -> None:
        topic = self.run.produce(16, 200_000, skew=0.6)
        results = self.interleave(
            {
                OURS: lambda: self.run.read("library", topic, WAIT_MS, 20_000),
                "limit": lambda: self.run.rust("waits", topic.hottest, WAIT_MS),
            }
        )
        ours, limit = (middle(runs, "seconds") for runs in results.values())
        print(
            f"  {ours:.2f} s; the hottest key's {topic.hottest} waits in a row take {limit:.2f} s"
        )
        self.judge("times the limit", ours / limit, most=1.15)
        self.judge_memory(results[OURS])

    def files(self, encoding: str, kcat_flags: list[str], mq_bridge_format: str) -> None:
        orders = self.orders
        results = self.interleave(
            {
                OURS: lambda: self.run.kollector_files(orders, encoding),
                "dd": lambda: self.run.dd(orders),
                "kcat": lambda: self.run.kcat(orders, *kcat_flags),
                "mq-bridge": lambda: self.run.mq_bridge(orders, mq_bridge_format),
            }
        )
        ours, disk, *peers = map(middle, results.values())
        print(f"  {ours / max(peers):.2f} times the fastest peer, {ours / disk:.0%} of dd")
        self.judge("share of the lower target", ours / min(2 * max(peers), 0.8 * disk), least=1)
        self.judge_memory(results[OURS])
        shutil.rmtree(OUTPUT)

    def file(self) -> None:
        self.files("value", [], "raw")

    def envelope(self) -> None:
        self.files("envelope", ["-J"], "json")

    def memory(self) -> None:
        for records in [1_000_000, 10_000_000]:
            run = self.run.blocked(self.run.produce(500, records), 500)
            self.judge_memory([run], f"peak MiB, blocked, 500 partitions, {records:,} records")

    def latency(self) -> None:
        # The broker's own pauses set the 99th percentile, so it takes more rounds to see past them.
        results = self.interleave(
            {OURS: lambda: self.run.latency("library"), "bare": lambda: self.run.latency("bare")},
            more=4,
        )
        for name, runs in results.items():
            print(
                f"  {name:<18} p50 {middle(runs, 'p50'):.2f} ms  p99 {middle(runs, 'p99'):.2f} ms"
            )
        added = middle(results[OURS], "p99") - middle(results["bare"], "p99")
        self.judge("ms added at the 99th percentile", added, most=1)
        self.judge_memory(results[OURS])

    def idle(self) -> None:
        idle = self.run.idle(self.run.produce(16, 0))
        self.judge("percent of a core, ten jobs", idle.facts["percent"], most=0.5)
        self.judge_memory([idle])
        orders = self.orders
        starts = self.interleave({OURS: lambda: self.run.start(orders)})[OURS]
        self.judge("seconds to the first record", middle(starts, "first"), most=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    WORK.mkdir(parents=True, exist_ok=True)
    install_peers()
    bench = Bench(os.environ["TEST_KAFKA"], arguments.rounds)
    for row in arguments.rows or ROWS:
        print(row)
        getattr(bench, row)()
    raise SystemExit(f"{bench.missed} targets missed" if bench.missed else 0)


if __name__ == "__main__":
    main()
