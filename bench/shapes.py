"""Simulated stores of plain pods, in which one dimension can grow alone."""

import shutil
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from fleets import END
from processes import progress
from tsdb import Tsdb

SCRAPE_SECONDS = 60
MI = 2**20


@dataclass(frozen=True)
class Shape:
    namespaces: int = 1
    workloads: int = 1  # in each namespace, with one pod each
    restarts: int = 0  # of each pod
    days: int = 7


def add_pod(db: Tsdb, shape: Shape, namespace: str, workload: str) -> None:
    rng = np.random.default_rng(list(f"{namespace}/{workload}".encode()))
    times = np.arange(END - shape.days * 86400, END, SCRAPE_SECONDS) + rng.integers(SCRAPE_SECONDS)
    restarts = np.sort(rng.choice(np.arange(3, len(times) - 3, 3), shape.restarts, replace=False))
    pod = {"namespace": namespace, "pod": f"{workload}-0"}
    container = pod | {"container": "app"}
    count = np.searchsorted(restarts, np.arange(len(times)), side="right")
    starts = np.append(times[0] - 86400, times[restarts] - 20)

    def add(name: str, labels: dict[str, str], values: object, when: object = times) -> None:
        db.add(name, labels, np.asarray(when, np.int64) * 1000, np.asarray(values))

    for life, own in enumerate(np.split(times, restarts)):
        labels = container | {"id": f"/{namespace}/{workload}/{life}", "image": "app:1"}
        add("container_cpu_usage_seconds_total", labels, 10 + np.cumsum(rng.uniform(1, 5, len(own))).round(3), own)
        add("container_memory_working_set_bytes", labels, 200 * MI + 4096 * rng.integers(2000, size=len(own)), own)
    add("kube_pod_owner", pod | {"owner_kind": "StatefulSet", "owner_name": workload}, 1)
    add("kube_pod_container_status_restarts_total", container, count)
    add("kube_pod_container_state_started", container, starts[count])
    add("kube_pod_container_status_last_terminated_reason", container | {"reason": "Error"}, 1, times[count > 0])
    add("kube_pod_container_resource_requests", container | {"resource": "cpu"}, 0.5)
    add("kube_pod_container_resource_requests", container | {"resource": "memory"}, 512 * MI)
    add("kube_pod_container_resource_limits", container | {"resource": "memory"}, 1024 * MI)


def generated(shape: Shape, work: Path, scratch: Path) -> Path:
    folder = work / "-".join(["shape", *map(str, astuple(shape))])
    if not folder.exists():
        progress(f"generating {shape}")
        db = Tsdb()
        for namespace in range(shape.namespaces):
            for workload in range(shape.workloads):
                add_pod(db, shape, f"team-{namespace}", f"app-{workload}")
        db.write(scratch / "shape")
        shutil.move(scratch / "shape", folder)
    return folder
