"""`analyze` on each read path, beside the queries that KRR would send."""

import json
import sys
from pathlib import Path

from fleets import Recipe, served
from measure import Case, Cost, medians
from options import Options
from processes import BENCH
from tables import median_of, megabytes, paragraph, ratio, seconds, table

BASELINE = "`krr_load.py`"


def queries_only(cost: Cost, output: str) -> Cost:
    own = json.loads(output)
    return cost._replace(seconds=own["wall_s"], server_cpu_seconds=own["server_cpu_s"])


def run(options: Options, scratch: Path) -> None:
    with served(Recipe(options.seed, options.workloads), options.work, scratch) as fleet:
        load: list[str | Path] = [sys.executable, BENCH / "krr_load.py", fleet.url, fleet.folder / "truth.json"]
        cases = {BASELINE: Case(load, revise=queries_only)}
        for read in ("remote", "promql"):
            command = f"analyze -o json --read {read}"
            cases[f"`{command}`"] = Case([options.binary, *command.split(), *fleet.source], prints="cpu_p95_cores")
        costs = medians(cases, options.runs, scratch, fleet.url)

    paragraph("## Beside KRR's query load")
    paragraph(
        f"{options.workloads:,} simulated workloads ({len(fleet.truth['containers']):,} containers), 7 days, "
        f"{median_of(options.runs)}. {BASELINE} only sends KRR's queries: its time is a lower bound on KRR's, "
        "and its memory is not KRR's."
    )
    baseline = costs[BASELINE]
    table(
        ["Command", "Wall time", "Times less", "Prometheus CPU", "Times less", "Peak memory"],
        (
            [
                name,
                seconds(cost.seconds),
                ratio(baseline.seconds, cost.seconds),
                seconds(cost.server_cpu_seconds),
                ratio(baseline.server_cpu_seconds, cost.server_cpu_seconds),
                megabytes(cost.peak_bytes),
            ]
            for name, cost in costs.items()
        ),
    )
