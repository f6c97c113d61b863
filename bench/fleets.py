"""Simulated fleets: generated once, kept, and served by a real Prometheus."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import BENCH, output_of, progress
from servers import prometheus

END = 1_798_904_055  # fixed, so that a seed always gives the same bytes


@dataclass(frozen=True)
class Recipe:
    seed: int
    workloads: int
    days: int = 7
    interval: int = 30
    high_water: bool = True

    def flags(self) -> list[str]:
        flags = f"--seed {self.seed} --workloads {self.workloads} --days {self.days} --interval {self.interval}"
        return flags.split() + ["--high-water"] * self.high_water


@dataclass
class Fleet:
    folder: Path
    url: str
    truth: dict[str, Any]

    @property
    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("data/*/chunks/*"))

    @property
    def source(self) -> list[str]:
        return ["--prometheus", self.url, "--end", str(END)]


def generated(recipe: Recipe, work: Path, scratch: Path) -> Path:
    folder = work / "-".join(["fleet", *(flag.lstrip("-") for flag in recipe.flags())])
    if not folder.exists():
        progress(f"generating {folder.name}")
        # Moved into place when whole, so that an interrupted run leaves no partial fleet.
        partial = scratch / "fleet"
        output_of([sys.executable, BENCH / "fleet.py", *recipe.flags(), "--end", str(END), "--out", partial], scratch)
        shutil.move(partial, folder)
    return folder


@contextmanager
def served(recipe: Recipe, work: Path, scratch: Path) -> Iterator[Fleet]:
    folder = generated(recipe, work, scratch)
    with prometheus(folder / "data", scratch) as url:
        yield Fleet(folder, url, json.loads((folder / "truth.json").read_text()))
