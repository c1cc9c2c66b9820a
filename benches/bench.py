"""The benchmark's rows and their targets. docs/performance.md describes the method."""

import argparse
import os
import shutil
from collections.abc import Callable
from functools import cached_property, partial
from statistics import median
from typing import Any

from cases import CASES, Cases
from contestants import OUTPUT, WAIT_MS, WORK, Contestants, Topic, install_peers
from formats import Formats
from judge import OURS, Judge, Results, middle
from process import Run
from services import Copies, Programs, Webhooks
from tables import Tables
from timed import TRIGGERS, Timed

from admin import Admin

ROWS = ["dispatch", "wait", "skew", "file", "envelope", "postgres", "http", "kafka", "python"]
ROWS += ["avro", "protobuf", "reshape", "parquet", "s3"]
ROWS += ["upsert", "lines", "exec", "large", "latency", "idle", "memory", "scale"]
ROWS += ["ticks", "rate", "table", "admin", *CASES]
PYTHON_BATCH = 500


class Bench(Judge):
    def __init__(self, brokers: str, database: str, rounds: int):
        super().__init__(rounds)
        self.run = Contestants(brokers)
        self.tables, self.programs = Tables(self.run, database), Programs(self.run)
        self.webhooks, self.copies = Webhooks(self.run), Copies(self.run)

    @cached_property
    def orders(self) -> Topic:
        topic = self.run.produce(16, 5_000_000)
        # The broker's code for fetches is compiled while it runs.
        self.run.read("bare", topic)
        return topic

    @cached_property
    def fewer_orders(self) -> Topic:
        """For work that is ten times as slow."""
        return self.run.produce(16, 600_000)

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
                "mq-bridge": lambda: self.run.mq_bridge_files(orders, mq_bridge_format),
            }
        )
        self.judge_by_rule(results, "dd")

    def file(self) -> None:
        self.files("value", [], "raw")

    def envelope(self) -> None:
        self.files("envelope", ["-J"], "json")

    def postgres(self) -> None:
        contestants = {
            OURS: lambda: self.tables.kollector(self.orders),
            "psql": lambda: self.tables.copies(self.orders),
            "mq-bridge": lambda: self.tables.mq_bridge(self.orders),
        }
        self.judge_by_rule(self.interleave(contestants), "psql")

    def http(self) -> None:
        contestants = {
            OURS: lambda: self.webhooks.kollector(self.fewer_orders),
            "wrk": lambda: self.webhooks.wrk(self.fewer_orders),
            "mq-bridge": lambda: self.webhooks.mq_bridge(self.fewer_orders),
        }
        self.judge_by_rule(self.interleave(contestants), "wrk")

    def kafka(self) -> None:
        contestants = {
            OURS: lambda: self.copies.kollector(self.orders),
            "mq-bridge": lambda: self.copies.mq_bridge(self.orders),
        }
        self.judge_by_rule(self.interleave(contestants))

    def python(self) -> None:
        contestants = {
            OURS: lambda: self.programs.kollector(self.orders, PYTHON_BATCH),
            "files": lambda: self.programs.from_files(self.orders, PYTHON_BATCH),
            "mq-bridge": lambda: self.programs.peer(self.orders, "mq-bridge"),
            "confluent-kafka": lambda: self.programs.peer(self.orders, "confluent-kafka"),
        }
        self.judge_by_rule(self.interleave(contestants), "files")

    def decoded(self, values: str) -> None:
        row = Formats(self.run, values, self.run.produce(16, 5_000_000, values=values))
        self.judge_by_rule(self.interleave({OURS: row.kollector, "confluent-kafka": row.python}))

    def avro(self) -> None:
        self.decoded("avro")

    def protobuf(self) -> None:
        self.decoded("protobuf")

    def converted(self, work: str, limit: str = "") -> None:
        row = Formats(self.run, work, self.orders)
        contestants = {OURS: row.kollector} | ({limit: row.upload} if limit else {})
        peers = {"confluent-kafka": row.python, "mq-bridge": row.mq_bridge}
        self.judge_by_rule(self.interleave({**contestants, **peers}), limit)

    def reshape(self) -> None:
        self.converted("reshape")

    def parquet(self) -> None:
        self.converted("parquet")

    def s3(self) -> None:
        self.converted("s3", "upload")
        spread = Formats(self.run, "s3", self.run.produce(500, 5_000_000))
        self.judge_memory([spread.kollector()], "peak MiB with 500 partitions")

    def compare(self, contestants: dict[str, Callable[[], Run]]) -> None:
        """For work with no target but its memory."""
        self.judge_memory(self.interleave(contestants)[OURS])

    def upsert(self) -> None:
        ours = partial(self.tables.kollector, self.fewer_orders, "customer")
        peer = partial(self.tables.mq_bridge, self.fewer_orders, "customer")
        self.compare({OURS: ours, "mq-bridge": peer})

    def lines(self) -> None:
        self.against_files(self.fewer_orders, 0)

    def exec(self) -> None:
        topic = self.run.produce(16, 10_000)
        ours = partial(self.programs.exec, topic)
        self.compare({OURS: ours, "xargs": partial(self.programs.xargs, topic)})

    def large(self) -> None:
        topic = self.run.produce(16, 10_000, size=100_000)
        for name, row in {
            "postgres": self.tables,
            "http": self.webhooks,
            "kafka": self.copies,
        }.items():
            print(f" {name}")
            self.against_mq_bridge(topic, row)
        print(" python")
        self.against_files(topic, PYTHON_BATCH)

    def against_mq_bridge(self, topic: Topic, row: Any) -> None:
        self.compare(
            {OURS: partial(row.kollector, topic), "mq-bridge": partial(row.mq_bridge, topic)}
        )

    def against_files(self, topic: Topic, batch: int) -> None:
        ours = partial(self.programs.kollector, topic, batch)
        self.compare({OURS: ours, "files": partial(self.programs.from_files, topic, batch)})

    def memory(self) -> None:
        for records in [1_000_000, 10_000_000]:
            run = self.run.blocked(self.run.produce(500, records), 500)
            self.judge_memory([run], f"peak MiB, blocked, 500 partitions, {records:,} records")

    def scale(self) -> None:
        """Each measure at its usual size and at ten times that, with the others as usual."""
        # Every job reads all the records.
        usual = {"records": 1_000_000, "keys": 100_000, "partitions": 50, "jobs": 4}

        def contestant(sizes: dict[str, int]) -> Callable[[], Run]:
            topic = self.run.produce(sizes["partitions"], sizes["records"], keys=sizes["keys"])
            return partial(self.run.read_in_jobs, topic, sizes["jobs"])

        larger = {f"ten times the {name}": usual | {name: 10 * usual[name]} for name in usual}
        contestants = {"usual": contestant(usual)}
        results = self.interleave(contestants | {it: contestant(larger[it]) for it in larger})
        costs = {
            name: median(run.cpu_seconds / run.facts["records"] for run in runs)
            for name, runs in results.items()
        }
        for name in larger:
            self.judge(f"times the CPU a record, {name}", costs[name] / costs["usual"], most=2)
            peak, usual_peak = (max(run.peak_mib for run in results[it]) for it in (name, "usual"))
            # Each job is a client of its own.
            most = 10 if name.endswith("jobs") else 2
            self.judge(f"times the peak memory, {name}", peak / usual_peak, most=most)

    def latency(self) -> None:
        # The broker's own pauses set the 99th percentile, so it takes more rounds to see past them.
        results = self.interleave(
            {
                OURS: lambda: self.run.latency("library", 10_000),
                "bare": lambda: self.run.latency("bare", 10_000),
            },
            more=4,
        )
        for name, runs in results.items():
            print(
                f"  {name:<18} p50 {middle(runs, 'p50'):.2f} ms  p99 {middle(runs, 'p99'):.2f} ms"
            )
        added = middle(results[OURS], "p99") - middle(results["bare"], "p99")
        self.judge("ms added at the 99th percentile", added, most=1)
        self.judge_memory(results[OURS])

    def ticks(self) -> None:
        timed, periods = Timed(self.run), range(20_000, 20_000 + TRIGGERS)
        runs = {
            "spread over the minute's seconds": timed.ticks(
                lambda n: f'quartz = "{n % 60} * * * * ?"', TRIGGERS / 60, 120
            ),
            "each with a period of its own": timed.ticks(
                lambda n: f'every = "{periods[n]}ms"', sum(1000 / it for it in periods), 60
            ),
        }
        for name, run in runs.items():
            print(f"  {name}: p50 {run.facts['p50']:.1f} ms")
            self.judge("ms at the 99th percentile", run.facts["p99"], most=50)
        together = timed.ticks(lambda _: 'every = "5s"', TRIGGERS / 5, 20)
        print("  all at once: p50 {p50:.0f} ms, p99 {p99:.0f} ms".format(**together.facts))
        self.judge_memory([*runs.values(), together])

    def rate(self) -> None:
        one_busy = [self.run.produce(1, 100_000), self.run.produce(15, 0)]
        for name, (topics, rate) in {
            "16 busy partitions": ([self.orders], 1000),
            "one busy partition of 16": (one_busy, 1000),
            "a slow rate": ([self.orders], 10),
            "a high rate": ([self.orders], 100_000),
        }.items():
            run = Timed(self.run).rate(topics, rate, 30)
            print(f"  {name}, {rate:,} a second")
            self.judge("share of the rate", run.facts["share"], least=0.95)
            self.judge("seconds of the rate in the largest burst", run.facts["burst"], most=1)
            self.judge_memory([run])

    def table(self) -> None:
        self.tables.fill(self.orders)
        copy_to = partial(self.tables.copy_to, self.orders)
        results = self.interleave(
            {
                OURS: lambda: self.tables.pull(self.orders),
                "COPY TO, text": lambda: copy_to("text"),
                "COPY TO, binary": lambda: copy_to("binary"),
            }
        )
        ours, *copies = map(middle, results.values())
        print(f"  {median(run.seconds for run in results[OURS]):.1f} s from launch to exit")
        self.judge("share of the faster COPY TO", ours / max(copies), least=0.5)
        self.judge_memory(results[OURS])

    def admin(self) -> None:
        admin, orders = Admin(self.run), self.orders
        # Single runs differ by far more than the target allows.
        results = self.interleave(
            {
                "watched": lambda: admin.dispatch(orders, True),
                "alone": lambda: admin.dispatch(orders, False),
            },
            more=22,
        )
        watched, alone = map(middle, results.values())
        self.judge("percent of the rate lost", 100 * (1 - watched / alone), most=3)
        many = admin.many_jobs()
        print("  100 jobs: being watched adds {added:.2f}% of a core".format(**many))
        print("  status takes {median:.1f} ms at the median".format(**many))
        self.judge("ms for the slowest status", many["slowest"], most=100)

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
    bench = Bench(os.environ["TEST_KAFKA"], os.environ["TEST_POSTGRES"], arguments.rounds)
    for row in arguments.rows or ROWS:
        print(row)
        if row in CASES:
            Cases(bench, bench.run).measure(row)
        else:
            getattr(bench, row)()
        for folder in [OUTPUT, *WORK.glob("lines-*")]:
            shutil.rmtree(folder, ignore_errors=True)
        for file in WORK.glob("*.toml"):
            file.unlink()
    raise SystemExit(f"{bench.missed} targets missed" if bench.missed else 0)


if __name__ == "__main__":
    main()
