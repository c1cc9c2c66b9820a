"""Letting contestants take turns, and holding their figures to targets."""

import math
from collections.abc import Callable
from statistics import median

from process import Run

MEMORY_MIB = 192
OURS = "Kollector"

Results = dict[str, list[Run]]


def middle(runs: list[Run], fact: str = "rate") -> float:
    return float(median(run.facts[fact] for run in runs))


def fastest_peer(results: Results, limit: str = "") -> float:
    return max(middle(runs) for name, runs in results.items() if name not in (OURS, limit))


class Judge:
    def __init__(self, rounds: int):
        self.rounds, self.missed = rounds, 0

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
                    f"  {name:<24} {middle(runs):>10,.0f}/s ({rates[0]:,.0f} to {rates[-1]:,.0f})"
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

    def judge_by_rule(self, results: Results, limit: str = "") -> None:
        """Twice the fastest peer, or 80% of the limit where that is lower."""
        ours, peer = middle(results[OURS]), fastest_peer(results, limit)
        most = middle(results[limit]) if limit else math.inf
        share = f", {ours / most:.0%} of {limit}" if limit else ""
        print(f"  {ours / peer:.2f} times the fastest peer{share}")
        target = min(2 * peer, 0.8 * most)
        self.judge("share of the lower target", ours / target, least=1)
        self.judge_memory(results[OURS])
