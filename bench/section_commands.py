"""Every command and output format, on the sample and on two sizes of fleet."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import gitops
from fleets import Fleet, Recipe, served
from measure import Case, Cost, medians, middle, once
from options import Options
from processes import REPOSITORY, progress
from tables import median_of, megabytes, paragraph, ratio, seconds, table

FORMATS = ["table", "json", "yaml", "csv", "markdown"]
ANALYZE, ANALYZE_OUT, REPORT = "analyze -o table", "analyze --out DIR", "report -o table"


@dataclass
class Subject:
    source: list[str]
    manifests: Path
    namespace: str
    workload: str

    @staticmethod
    def of(fleet: Fleet, scratch: Path) -> "Subject":
        containers, manifests = fleet.truth["containers"], scratch / "manifests.yaml"
        # A fleet has no policies of its own, which would leave `audit` nothing to do.
        sizes = Counter(container["namespace"] for container in containers)
        policies = [text for name, size in sizes.items() for text in gitops.policies(name, size).values()]
        manifests.write_text("---\n".join([(fleet.folder / "workloads.yaml").read_text(), *policies]))
        first = containers[0]
        return Subject(fleet.source, manifests, first["namespace"], first["workload"])


SAMPLE = Subject(["--sample"], REPOSITORY / "sample-data/manifests", "shop", "checkout")


def cases_for(subject: Subject, binary: Path, scratch: Path) -> dict[str, Case]:
    snapshot, folder = scratch / "snapshot.bootfit", scratch / "out"
    namespace, workload = subject.namespace, subject.workload

    def case(*arguments: str | Path, prints: str = "", writes: Path | None = None) -> Case:
        return Case([binary, *arguments, *subject.source], prints, writes)

    def with_folder(command: str) -> Case:
        result = case(command, "--out", folder, prints=namespace, writes=folder / "index.html")
        result.prepare = lambda: shutil.rmtree(folder, ignore_errors=True)
        return result

    return {
        **{f"analyze -o {name}": case("analyze", "-o", name, prints=workload) for name in FORMATS},
        ANALYZE_OUT: with_folder("analyze"),
        "snapshot FILE": case("snapshot", snapshot, writes=snapshot),
        "analyze --from FILE": Case([binary, "analyze", "--from", snapshot], prints=workload),
        "explain": case("explain", f"{namespace}/{workload}", prints=workload),
        "doctor": case("doctor", prints="container_memory_working_set_bytes"),
        **{
            f"report -o {name}": case("report", "-o", name, prints=namespace)
            for name in [*FORMATS, "openmetrics", "html"]
        },
        "report --out DIR": with_folder("report"),
        "audit PATH": case("audit", subject.manifests, prints="quota-cpu-limit"),
        "backtest": case("backtest", prints="By workload"),
        "patch PATH": case("patch", subject.manifests, "--min-confidence", "low", prints="\n@@ "),
    }


def run(options: Options, scratch: Path) -> None:
    progress("the sample")
    sample = medians(cases_for(SAMPLE, options.binary, scratch), options.runs, scratch)

    def prepared(fleet: Fleet, folder: str) -> dict[str, Case]:
        (scratch / folder).mkdir()
        cases = cases_for(Subject.of(fleet, scratch / folder), options.binary, scratch / folder)
        once(cases[ANALYZE], scratch)
        return cases

    def side_by_side(fleet: Fleet, cases: dict[str, Case], *names: str) -> dict[str, Cost]:
        return medians({name: cases[name] for name in (ANALYZE, *names)}, options.runs, scratch, fleet.url)

    with served(Recipe(options.seed, options.workloads, days=14), options.work, scratch) as fleet:
        fortnight = side_by_side(fleet, prepared(fleet, "fortnight"), REPORT)

    small: dict[str, Cost] = {}
    large: dict[str, Cost] = {}
    with (
        served(Recipe(options.seed, options.workloads), options.work, scratch) as few,
        served(Recipe(options.seed, options.large_workloads), options.work, scratch) as many,
    ):
        on_few, on_many = prepared(few, "few"), prepared(many, "many")
        week = side_by_side(few, on_few, ANALYZE_OUT, "backtest")
        # Each large run lies between small ones, so that a drift in the machine's speed does not pass for growth.
        for name in sample:
            progress(f"  {name}")
            before = [once(on_few[name], scratch, few.url) for _ in range(options.runs // 2)]
            large[name] = middle([once(on_many[name], scratch, many.url) for _ in range(options.large_runs)])
            small[name] = middle(
                before + [once(on_few[name], scratch, few.url) for _ in range(len(before), options.runs)]
            )
        growth = ratio(many.stored_bytes, few.stored_bytes)

    paragraph("## Every command")
    paragraph(
        f"Wall time and peak memory, {median_of(options.runs)} ({median_of(options.large_runs)} on the large fleet). "
        "The fleets are simulated and hold 7 days, so `report` finds no earlier week in them. "
        f"The large one has {growth} times the data."
    )
    sizes = [f"{options.workloads:,} workloads", f"{options.large_workloads:,} workloads"]
    table(
        ["Command", "`--sample`", *sizes, "Time growth", "Memory growth", "Prometheus CPU, both fleets"],
        (
            [
                f"`{name}`",
                *(f"{seconds(on[name].seconds)}, {megabytes(on[name].peak_bytes)}" for on in (sample, small, large)),
                ratio(large[name].seconds, small[name].seconds),
                ratio(large[name].peak_bytes, small[name].peak_bytes),
                ", ".join(seconds(on[name].server_cpu_seconds) for on in (small, large)),
            ]
            for name in sample
        ),
    )

    def against_analyze(title: str, costs: dict[str, Cost], name: str) -> list[str]:
        own, analyze = costs[name].seconds, costs[ANALYZE].seconds
        return [title, seconds(own), seconds(analyze), ratio(own, analyze)]

    table(
        [f"On {sizes[0]}", "Wall time", "`analyze`, one week", "Ratio"],
        [
            against_analyze("`report`, two weeks of a 14-day fleet", fortnight, REPORT),
            against_analyze(f"`{ANALYZE_OUT}`", week, ANALYZE_OUT),
            against_analyze("`backtest`", week, "backtest"),
        ],
    )
