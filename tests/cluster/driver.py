"""What the scripts that use the lab share. The first argument of each is the bootfit to run."""

import json
import os
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

KIT = Path(__file__).resolve().parent
BOOTFIT = str(Path(sys.argv[1]).resolve())
LAB = Path(os.environ.get("LAB") or tempfile.mkdtemp(prefix="bootfit-lab-"))
os.environ["LAB"] = str(LAB)
FULL, THIN = "http://127.0.0.1:9090", "http://127.0.0.1:9091"
failures = []


def inside(*command, statuses=(0,)):
    done = subprocess.run([KIT / "lab", "in", *map(str, command)], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}")
    return done.stdout


def bootfit(*arguments, server=FULL):
    return json.loads(
        inside(BOOTFIT, *arguments, "--prometheus", server, "--window", "1h", "-o", "json", statuses=(0, 1))
    )


def check(holds, what):
    print("PASS" if holds else "FAIL", what, flush=True)
    failures.extend([] if holds else [what])


def seconds_to_ready(pod):
    status = pod["status"]
    [ready] = (condition["lastTransitionTime"] for condition in status["conditions"] if condition["type"] == "Ready")
    started = status["containerStatuses"][0]["state"]["running"]["startedAt"]
    return (datetime.fromisoformat(ready) - datetime.fromisoformat(started)).total_seconds()


def run(scenario):
    subprocess.run([KIT / "lab", "up"], check=True)
    try:
        scenario()
    finally:
        subprocess.run([KIT / "lab", "down"], check=True)
    print(f"The logs are in {LAB}")
    sys.exit(bool(failures))
