#!/usr/bin/env python3
"""Measure bootfit against real servers on loopback, and print the results as Markdown.

Needs Linux, numpy and prometheus; `controller` needs etcd, kube-apiserver and kubectl instead.
Fleets are generated once and kept under --work: delete them after a change to fleet.py.
"""

import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import section_accuracy
import section_commands
import section_controller
import section_growth
import section_krr
import section_releases
import section_tree
from options import parse
from processes import REPOSITORY, Failure, progress
from tables import paragraph

SECTIONS = {
    "krr": section_krr.run,
    "commands": section_commands.run,
    "growth": section_growth.run,
    "tree": section_tree.run,
    "releases": section_releases.run,
    "controller": section_controller.run,
    "accuracy": section_accuracy.run,
}


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--bins", "--examples"], cwd=REPOSITORY, check=True)
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=REPOSITORY)
    return Path(json.loads(metadata)["target_directory"], "release/bootfit")


def hardware() -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({models[0] if models else platform.machine()}) and {memory / 2**30:.0f} GiB"


def main() -> None:
    options = parse(__doc__, SECTIONS)
    options.binary = options.binary or build()
    options.parse_once = options.parse_once or options.binary.parent / "examples/parse-once"
    options.work.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([options.binary, "--version"], text=True).strip()
    paragraph(f"{version} on {hardware()} shared with the servers.")
    for name in options.sections:
        progress(f"== {name}")
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.work) as scratch:
            SECTIONS[name](options, Path(scratch))


if __name__ == "__main__":
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
    # As exceptions, these signals stop the servers on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
