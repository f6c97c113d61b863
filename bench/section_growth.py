"""How `analyze` grows with each dimension, and what many small namespaces cost over a slow link."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from distance import Relay
from fleets import END
from measure import Case, medians, once
from options import Options
from servers import prometheus
from shapes import Shape, generated
from tables import median_of, megabytes, paragraph, ratio, seconds, table

READS = ("remote", "promql")
ROUND_TRIP_SECONDS = 0.05
SMALL_NAMESPACES = Shape(namespaces=1000)
# Each dimension, and a shape in which it is then made ten times as large.
DIMENSIONS = {
    "workloads": Shape(workloads=100),
    "namespaces": replace(SMALL_NAMESPACES, namespaces=100),
    "restarts": Shape(workloads=20, restarts=200),
    "days": Shape(workloads=100, days=3),
}


def analyze(options: Options, url: str, shape: Shape, read: str) -> Case:
    flags = f"analyze -o json --read {read} --prometheus {url} --end {END} --window {shape.days}d"
    return Case([options.binary, *flags.split()], prints="cpu_p95_cores")


def growth(options: Options, scratch: Path, dimension: str) -> Iterator[list[object]]:
    small = DIMENSIONS[dimension]
    size = getattr(small, dimension)
    shapes = {"small": small, "large": replace(small, **{dimension: 10 * size})}
    with ExitStack() as servers:
        urls = {
            name: servers.enter_context(prometheus(generated(shape, options.work, scratch), scratch))
            for name, shape in shapes.items()
        }
        for read in READS:
            cases = {name: analyze(options, urls[name], shape, read) for name, shape in shapes.items()}
            before, after = medians(cases, options.runs, scratch).values()
            yield [
                f"{size:,} to {10 * size:,} {dimension}, `{read}`",
                *(f"{seconds(cost.seconds)}, {megabytes(cost.peak_bytes)}" for cost in (before, after)),
                ratio(after.seconds, before.seconds),
                ratio(after.peak_bytes, before.peak_bytes),
            ]


def distant(options: Options, scratch: Path) -> Iterator[list[object]]:
    with prometheus(generated(SMALL_NAMESPACES, options.work, scratch), scratch) as url:
        for read in READS:
            with Relay(url, ROUND_TRIP_SECONDS) as relay:
                cost = once(analyze(options, relay.url, SMALL_NAMESPACES, read), scratch)
                relay.shutdown()
            yield [f"`{read}`", len(relay.requests), seconds(cost.seconds)]


def run(options: Options, scratch: Path) -> None:
    paragraph("## Growth")
    paragraph(f"`analyze` on simulated stores of plain pods, {median_of(options.runs)}.")
    rows = [row for dimension in DIMENSIONS for row in growth(options, scratch, dimension)]
    table(["Ten times as much", "Before", "After", "Time growth", "Memory growth"], rows)
    paragraph(
        f"{SMALL_NAMESPACES.namespaces:,} namespaces of one pod, at a round trip of {seconds(ROUND_TRIP_SECONDS)}."
    )
    table(["Read", "Requests", "Wall time"], list(distant(options, scratch)))
