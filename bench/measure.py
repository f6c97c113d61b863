"""What a command costs: the median of interleaved runs, each checked for a real result."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from krr_load import server_cpu_seconds
from processes import BENCH, Command, output_of, progress, require


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float
    server_cpu_seconds: float


@dataclass
class Case:
    command: Command
    prints: str = ""  # text that an empty result would lack
    writes: Path | None = None
    prepare: Callable[[], object] = lambda: None
    check: Callable[[], object] = lambda: None
    revise: Callable[[Cost, str], Cost] = lambda cost, _output: cost  # for a command that times itself


def once(case: Case, scratch: Path, server: str | None = None) -> Cost:
    def server_cpu() -> float:
        return server_cpu_seconds(server) if server else 0

    case.prepare()
    if case.writes:
        case.writes.unlink(missing_ok=True)
    cpu_before = server_cpu()
    output = output_of([sys.executable, "-I", "-S", BENCH / "stopwatch.py", scratch / "cost", *case.command], scratch)
    server_spent = server_cpu() - cpu_before
    name = " ".join(map(str, case.command))
    require(case.prints in output, f"{name} did not print {case.prints!r}")
    require(not case.writes or (case.writes.exists() and case.writes.stat().st_size), f"{name} wrote no {case.writes}")
    case.check()
    seconds, peak_bytes = map(float, (scratch / "cost").read_text().split())
    return case.revise(Cost(seconds, peak_bytes, server_spent), output)


def middle(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def medians(cases: Mapping[str, Case], runs: int, scratch: Path, server: str | None = None) -> dict[str, Cost]:
    """After a warm-up, cases take turns, so that a drift in the machine's speed falls on all alike."""
    costs: dict[str, list[Cost]] = {name: [] for name in cases}
    for run in range(runs + 1):
        for name, case in cases.items():
            cost = once(case, scratch, server)
            progress(f"  {f'run {run}/{runs}' if run else 'warm-up'}: {name}: {cost.seconds:.2f} s")
            if run:
                costs[name].append(cost)
    return {name: middle(each) for name, each in costs.items()}
