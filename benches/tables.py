"""Contestants that write to PostgreSQL, or read from it."""

import signal
import subprocess
import time
from collections.abc import Callable

from contestants import (
    WORK,
    Contestants,
    Topic,
    file_handler,
    fresh_output,
    timed_from_a_tenth,
    timed_whole,
)
from process import Process, Run, follow, require

COLUMNS = {
    "order_id": "bigint",
    "customer": "text",
    "quantity": "integer",
    "total": "numeric(10, 2)",
    "placed_at": "timestamptz",
    "status": "text",
    "country": "text",
    "note": "text",
}


class Tables:
    def __init__(self, run: Contestants, url: str):
        self.run, self.url = run, f"{url}?sslmode=disable"
        self.psql = ["psql", self.url, "-qAtX", "-vON_ERROR_STOP=1"]
        self.session = subprocess.Popen(
            self.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.ask("SET client_min_messages = error; SELECT 1")

    def ask(self, sql: str) -> list[int]:
        assert self.session.stdin and self.session.stdout
        self.session.stdin.write(f"{sql};\n")
        return [int(cell) for cell in self.session.stdout.readline().split("|")]

    def fresh_table(self, key: str = "") -> None:
        columns = [f"{name} {kind}" for name, kind in COLUMNS.items()]
        columns += [f"PRIMARY KEY ({key})"] if key else []
        create = f"CREATE TABLE orders ({', '.join(columns)}) WITH (autovacuum_enabled = off)"
        self.ask(f"DROP TABLE IF EXISTS orders; {create}; CHECKPOINT; SELECT 1")

    def check(self, topic: Topic) -> None:
        sums = "count(orders.*), sum(order_id), sum(order_id * order_id)"
        found = self.ask(f"SELECT {sums} FROM orders WHERE orders IS NOT NULL")
        require(tuple(found) == topic.digest, f"the table holds each record once: {found}")

    def timed(self, topic: Topic, start: Callable[[], Process], ends: bool, key: str = "") -> Run:
        """By the bytes written to the server's log, which grow evenly for upserts too."""
        self.fresh_table(key)
        position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        first, process = self.ask(position)[0], start()
        growth = follow(process, lambda: self.ask(position)[0] - first, 3, 100_000, every=0.03)
        run = process.wait(None if ends else signal.SIGKILL)
        if key:
            latest = self.ask("SELECT count(*), sum(order_id) FROM orders")
            require(latest == topic.latest, "the table holds each key's last record")
        else:
            self.check(topic)
        return timed_from_a_tenth(run, topic.records, growth, growth[-1])

    def kollector(self, topic: Topic, key: str = "") -> Run:
        handler = f'type = "postgres", url = "{self.url}", table = "orders"'
        handler += f', upsert_key = "{key}"' if key else ""
        return self.timed(topic, lambda: self.run.draining(topic, handler), True, key)

    def mq_bridge(self, topic: Topic, key: str = "") -> Run:
        fields = ", ".join(f"${{payload:{name}}}" for name in COLUMNS)
        insert = f"INSERT INTO orders ({', '.join(COLUMNS)}) VALUES ({fields})"
        how = (
            {"columns": "auto", "key": key} if key else {"insert_query": insert, "bulk_copy": True}
        )
        # With two at once, a key's changes could pass each other.
        route = {
            "output": {"sqlx": {"url": self.url, "table": "orders"} | how},
            "concurrency": 1 if key else 2,
        }
        return self.timed(topic, lambda: self.run.mq_bridge(topic, route), False, key)

    def copies(self, topic: Topic) -> Run:
        """Loads again, in two binary COPYs at once, what the last contestant wrote."""
        files = [WORK / f"copy-{half}" for half in range(2)]
        for half, file in enumerate(files):
            rows = f"(SELECT * FROM orders WHERE order_id % 2 = {half})"
            Process([*self.psql, "-c", f"\\copy {rows} TO {file} (FORMAT binary)"]).wait()
        self.fresh_table()
        started = time.monotonic()
        loads = [
            Process([*self.psql, "-c", f"\\copy orders FROM {file} (FORMAT binary)"])
            for file in files
        ]
        run = Run.together([load.wait() for load in loads], time.monotonic() - started)
        self.check(topic)
        for file in files:
            file.unlink()
        return timed_whole(run, topic.records)

    def fill(self, topic: Topic) -> None:
        """With the topic's orders, stored by their ids as in a table that has grown by itself."""
        self.kollector(topic)
        self.ask("ALTER TABLE orders ADD PRIMARY KEY (order_id); SELECT 1")
        self.ask("CLUSTER orders USING orders_pkey; VACUUM ANALYZE orders; CHECKPOINT; SELECT 1")

    def pull(self, topic: Topic) -> Run:
        source = f'type = "postgres", url = "{self.url}", table = "orders", cursor = "order_id"'
        job = f"jobs.job = {{ source = {{ {source} }}, handler = {{ {file_handler('value')} }} }}"
        return self.run.timed_files(topic, self.run.launch([job], "--until-drained"))

    def copy_to(self, topic: Topic, form: str) -> Run:
        copy = f"\\copy orders TO {fresh_output() / 'rows'} (FORMAT {form})"
        return timed_whole(Process([*self.psql, "-c", copy]).wait(), topic.records)
