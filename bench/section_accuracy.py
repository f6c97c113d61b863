"""Advice and backtests on simulated fleets, against the fleets' truth."""

import json
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from fleets import Fleet, Recipe, served
from options import Options
from processes import output_of, progress, require
from tables import paragraph, ratio, table

Json = dict[str, Any]

WITHOUT_BOOT = ("flat", "sidecar", "diurnal")
SCORE_TITLES = [
    "Limits below the true peak",
    "Memory requests ÷ true p95",
    "CPU requests ÷ true p95",
    "With two phases",
    "Boots pushed past their budget",
    "Boots timed within 25% or two scrapes",
    "Boots invented",
    "Boot OOMs and leaks named rightly",
]


def share(hits: list[bool]) -> str:
    return f"{sum(hits) / len(hits):.1%}" if hits else "n/a"


def tally(hits: list[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


@dataclass
class Score:
    scrape_seconds: float
    cpu_requests: float = 0
    two_phase_requests: float = 0
    cpu_p95s: float = 0
    requests: float = 0
    p95s: float = 0
    limit_too_low: list[bool] = field(default_factory=list)
    boot_late: list[bool] = field(default_factory=list)
    boot_timed: list[bool] = field(default_factory=list)
    boot_invented: list[bool] = field(default_factory=list)
    trouble_named: list[bool] = field(default_factory=list)

    def add(self, real: Json, row: Json) -> None:
        def known(name: str) -> float:
            return real[name] or 0

        advised, findings = row["recommended"], {finding["id"] for finding in row["findings"]}
        peak = max(known("boot_memory_peak"), known("steady_memory_max"))
        self.limit_too_low.append(advised["memory_limit_bytes"] < peak)
        self.requests += advised["memory_request_bytes"]
        self.p95s += known("steady_memory_p95")
        cores = advised["cpu_request_cores"]
        self.cpu_requests += cores
        self.two_phase_requests += (row["two_phase"] or {}).get("steady_cpu_request_cores", cores)
        self.cpu_p95s += known("steady_cpu_p95")
        if real["boot_cpu_seconds"]:
            budget = min(max(300, 2 * known("startup_seconds_median")), 480)
            is_lowered = cores < row["current"]["cpu_request_cores"]
            self.boot_late.append(is_lowered and real["boot_cpu_seconds"] / cores > budget)
        boot, measured = known("startup_seconds_median"), (row["startup"] or {}).get("seconds") or 0
        if real["archetype"] in WITHOUT_BOOT:
            self.boot_invented.append(measured > boot + self.scrape_seconds)
        else:
            self.boot_timed.append(abs(measured - boot) <= max(0.25 * boot, 2 * self.scrape_seconds))
        self.trouble_named.append(
            ("startup-oom" in findings) == (known("boot_ooms") > 0)
            and ("memory-leak" in findings) == (real["archetype"] == "leak_oom")
        )

    def cells(self) -> list[str]:
        return [
            tally(self.limit_too_low),
            ratio(self.requests, self.p95s),
            ratio(self.cpu_requests, self.cpu_p95s),
            ratio(self.two_phase_requests, self.cpu_p95s),
            tally(self.boot_late),
            share(self.boot_timed),
            tally(self.boot_invented),
            share(self.trouble_named),
        ]


def score(truth: Json, analysis: Json) -> Score:
    rows = {(row["workload"], row["container"]): row for row in analysis["containers"] if row["recommended"]}
    result = Score(truth["interval"])
    for real in truth["containers"]:
        key = real["workload"], real["container"]
        require(key in rows, f"analyze gave no advice for {'/'.join(key)}")
        result.add(real, rows[key])
    return result


def backtest_rows(backtest: Json) -> list[list[object]]:
    strategies = {strategy["name"]: strategy for strategy in backtest["strategies"]}
    return [
        [
            f"`{name}`",
            strategy["oom_kills"],
            strategy["throttled_starts"],
            strategy["boots_past_budget"],
            f"{strategy['hours_above_cpu_request'] / strategy['container_hours']:.1%}",
            f"{strategy['cpu_request_core_hours']:,.0f}",
            f"{strategy['memory_request_gib_hours']:,.0f}",
            ratio(strategy["memory_request_gib_hours"], strategies["krr"]["memory_request_gib_hours"]),
        ]
        for name, strategy in strategies.items()
    ]


def run(options: Options, scratch: Path) -> None:
    def result_of(fleet: Fleet, *arguments: str) -> Json:
        return dict(json.loads(output_of([options.binary, *arguments, "-o", "json", *fleet.source], scratch)))

    scores, backtests = [], []
    seeds = range(options.accuracy_seed, options.accuracy_seed + options.seeds)
    for seed, interval, high_water in product(seeds, (30, 60), (True, False)):
        recipe = Recipe(seed, options.workloads, interval=interval, high_water=high_water)
        progress(f"scoring {' '.join(recipe.flags())}")
        with served(recipe, options.work, scratch) as fleet:
            for read in ("remote", "promql"):
                cells = score(fleet.truth, result_of(fleet, "analyze", "--read", read)).cells()
                scores.append([seed, f"{interval} s", "yes" if high_water else "no", read, *cells])
            if recipe == Recipe(seed, options.workloads):
                backtests += [[seed, *row] for row in backtest_rows(result_of(fleet, "backtest"))]

    paragraph("## Accuracy on simulated fleets")
    paragraph(
        f"Simulated data, not a real cluster: {options.workloads:,} workloads and 7 days a fleet, scored against the "
        "generator's truth."
    )
    table(["Seed", "Scrape", "High-water marks", "Read", *SCORE_TITLES], scores)
    paragraph("## Backtest on simulated fleets")
    paragraph(
        "The same simulated fleets, at 30 s scrapes with high-water marks: advice from the first half of the week, "
        "replayed against the second. `krr` and `vpa` are emulations."
    )
    harm = ["OOM kills", "Throttled starts", "Late boots", "Time above the CPU request"]
    table(["Seed", "Strategy", *harm, "Core-hours", "GiB-hours", "Memory ÷ `krr`"], backtests)
