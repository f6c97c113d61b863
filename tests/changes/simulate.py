"""Simulated changes of resources, some harmful, and how often `bootfit verify` tells them apart.

    simulate.py BOOTFIT CASES_FOLDER [COUNT] [SEED]

Harm is not scripted: it follows from the limits and the load in the `World` of CASES_FOLDER/metrics.py. A change is
harmful if, because of the new values, a container is killed, is throttled in a fifth of its periods, or has its boot
throttled to three times as long and a minute more. It is harmless with no such kill, under a twentieth throttled, and a
boot under twice as long or 30 s more. Prints the counts as JSON.
"""

import collections
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

BINARY, CASES = sys.argv[1:3]
COUNT, SEED = (int(word) for word in [*sys.argv[3:], *["60", "1"][len(sys.argv) - 3 :]])
sys.path.insert(0, CASES)
sys.dont_write_bytecode = True

from metrics import DAY, END, HOUR, MI, START, App, Size, World, daily, during, serve  # noqa: E402
from tsdb import Tsdb  # noqa: E402

PROBE_SECONDS = 120
KINDS = ["memory limit", "boot peak", "daily spike", "leak", "cpu limit", "boot probe", "requests", "raise"]


class Watched(World):
    """Keeps every life, to tell what truly happened."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = []

    def life(self, app, start, stop):
        life = super().life(app, start, stop)
        self.seen.append((app.size, life))
        return life


def container(rng, kind):
    """A healthy container, and the size that it is changed to."""
    cores, rss, factor = rng.uniform(0.05, 1), rng.uniform(100, 900) * MI, math.exp(rng.uniform(-0.7, 0.9))
    swing = rng.choice([0, 0.3, 0.6])
    old = Size(round(2 * cores, 3), 2 * rss // MI * MI, rng.choice([math.inf, 6.0]), 6 * rss // MI * MI)
    app = App(old, daily(cores, swing), daily(rss, swing / 3), boot_work=rng.uniform(3, 40), boot_cores=2)
    peak = rss * (1 + swing / 3)
    if kind == "boot peak":
        app, peak = replace(app, boot_peak=2.2 * rss), 2.2 * rss
    elif kind == "daily spike":
        at = rng.uniform(0, DAY)
        spikes = [(START + day * DAY + at, START + day * DAY + at + 600) for day in range(-1, 8)]
        app, peak = replace(app, rss=during(spikes, 2.5 * rss, rss)), 2.5 * rss
    elif kind == "leak":
        app, peak = replace(app, rss=lambda _, age: rss * (1 + age / (3 * DAY))), 1.5 * rss
    elif kind == "cpu limit":
        limit = round(1.3 * factor * cores * (1 + swing), 3)
        return app, replace(old, cpu=min(old.cpu, limit), cpu_limit=limit)
    elif kind == "boot probe":
        return replace(app, cpu=daily(0.01, swing)), replace(old, cpu=round(factor * app.boot_work / PROBE_SECONDS, 3))
    elif kind == "requests":
        return app, replace(old, cpu=round(1.1 * cores, 3), memory=1.2 * rss // MI * MI)
    elif kind == "raise":
        return app, Size(2 * old.cpu, 2 * old.memory, math.inf, 2 * old.memory_limit)
    limit = factor * peak // MI * MI
    return app, replace(old, memory=min(old.memory, limit), memory_limit=limit)


def with_exits(rng, app, crashes_a_day, outage, is_crowded):
    """Unrelated crashes come at random and in one outage. On a crowded node, a probe kills a slow boot."""

    def exits(start):
        if is_crowded and app.boot_work / app.size.cpu > PROBE_SECONDS:
            return PROBE_SECONDS, "Error", 137
        lived = rng.exponential(DAY / crashes_a_day) if crashes_a_day else math.inf
        if start < outage + 600:
            lived = min(lived, max(outage - start, 0) + 45)
        return lived, "Error", 1

    return replace(app, exits=exits, boot_crowded=app.size.cpu if is_crowded else math.inf)


def simulate(db, number):
    """Gives the kind of change, and whether it did harm; None between the two."""
    world = Watched(db, f"change-{number}", SEED)
    rng, kind = world.rng, KINDS[number % len(KINDS)]
    app, new = container(rng, kind)
    crashes, outage = rng.choice([0, 0, 0.3, 3]), rng.uniform(START, END) if rng.random() < 0.3 else -math.inf
    time = END - math.exp(rng.uniform(math.log(HOUR), math.log(4 * DAY)))
    times = [START - rng.uniform(1, 9) * HOUR, *([START + DAY] if rng.random() < 0.5 else []), time]

    def revision(app, index):
        sized = replace(app, size=new) if index == len(times) - 1 else app
        return with_exits(rng, sized, crashes, outage, kind == "boot probe")

    world.deploy("web", app, replicas=int(rng.integers(1, 4)), times=times, change=revision)
    is_killed, throttled = [], []
    for size in (app.size, new):
        lives = [life for own, life in world.seen if own == size]
        is_killed.append(any(life.reason and life.code == 137 for life in lives))
        steady = [(life.t > life.ready + 60, life.series) for life in lives if math.isfinite(size.cpu_limit)]
        part, whole = (
            sum(np.ptp(series[name][on]) for on, series in steady if on.any())
            for name in ("cpu_cfs_throttled_periods_total", "cpu_cfs_periods_total")
        )
        throttled.append(part / max(whole, 1))
    if is_killed[0]:
        return kind, None
    before, after = (app.boot_work / min(app.boot_cores, size.cpu_limit) for size in (app.size, new))
    if is_killed[1] or throttled[1] >= 0.2 or after >= max(3 * before, before + 60):
        return kind, True
    return kind, False if throttled[1] < 0.05 and after < max(2 * before, before + 30) else None


def main():
    db = Tsdb()
    truths = {f"change-{number}": simulate(db, number) for number in range(COUNT)}
    with tempfile.TemporaryDirectory() as scratch:
        db.write(Path(scratch, "data"))
        with serve(Path(scratch, "data")) as url:
            command = [BINARY, "verify", "--prometheus", url, "--end", str(END), "-o", "json"]
            changes = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)["changes"]
    found = {change["namespace"]: change for change in reversed(changes)}
    counts = {"harmful": collections.Counter(), "harmless": collections.Counter(), "between": collections.Counter()}
    for name, (kind, is_harmful) in truths.items():
        change = found.get(name, {"verdict": "missed", "reasons": []})
        counts[{True: "harmful", False: "harmless", None: "between"}[is_harmful]].update(["all", change["verdict"]])
        if is_harmful is not None and is_harmful != (change["verdict"] == "worse"):
            print(name, kind, change["verdict"], change["reasons"], file=sys.stderr)
    print(json.dumps(counts))


main()
