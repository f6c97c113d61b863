"""The benchmark's command line."""

import argparse
from collections.abc import Collection
from pathlib import Path

from processes import REPOSITORY


class Options(argparse.Namespace):
    sections: list[str]
    binary: Path
    parse_once: Path
    work: Path
    seed: int
    accuracy_seed: int
    runs: int
    workloads: int
    large_workloads: int
    large_runs: int
    files: int
    pods: int
    due_seconds: int
    quiet_seconds: int
    seeds: int


def absolute(text: str) -> Path:
    return Path(text).absolute()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(description: str, sections: Collection[str]) -> Options:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(sections)} (default: all)")
    for flag, metavar, default, text in [
        ("--binary", "PATH", None, "bootfit (default: build a release with cargo)"),
        ("--parse-once", "PATH", None, "the baseline of `tree` (default: examples/parse-once beside the binary)"),
        ("--work", "DIR", REPOSITORY / "target/bench", "where fleets are kept (default: target/bench)"),
    ]:
        parser.add_argument(flag, type=absolute, metavar=metavar, default=default, help=text)
    for flag, number, text in [
        ("--seed", 201, "of the data that is timed"),
        ("--accuracy-seed", 301, "accuracy: the first seed; 1 to 6 and 201 to 203 were used for tuning"),
        ("--runs", 5, "timed runs of each command"),
        ("--workloads", 200, "in a fleet"),
        ("--large-workloads", 2000, "commands: in the large fleet"),
        ("--large-runs", 1, "commands: timed runs on the large fleet"),
        ("--files", 5000, "tree: YAML files"),
        ("--pods", 2000, "controller: pods"),
        ("--due-seconds", 60, "controller: the time over which the pods fall due"),
        ("--quiet-seconds", 20, "controller: how long to count writes once all have settled"),
        ("--seeds", 2, "accuracy: how many seeds"),
    ]:
        parser.add_argument(flag, type=positive, metavar="N", default=number, help=f"{text} (default: {number})")
    options = parser.parse_args(namespace=Options())
    if unknown := [name for name in options.sections if name not in sections]:
        parser.error(f"no section {unknown[0]!r}: choose from {', '.join(sections)}")
    options.sections = options.sections or list(sections)
    return options
