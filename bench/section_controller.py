"""How late the controller resizes pods on a real API server, under the shipped RBAC."""

import math
import time
from pathlib import Path

from cluster import Cluster, Json
from options import Options
from processes import REPOSITORY, Process, progress, require, started
from servers import answers, api_server, free_port
from tables import megabytes, paragraph, seconds, table

PODS = "/api/v1/namespaces/default/pods"
WRITABLE = ("pods", "events")  # all that the controller's role can change
IMAGE = "registry.example/shop/app:1.0.0"
SETTLE_SECONDS = 600
STARTUP, STEADY = {"cpu": "1", "memory": "900Mi"}, {"cpu": "20m", "memory": "400Mi"}
CONTROLLER_START_SECONDS = 10
GIVE_UP_SECONDS = 60
LAST_EVENT_SECONDS = 2  # a resize's Event is written after it


def pod(name: str) -> Json:
    phases = {"startup": STARTUP, "steady": STEADY}
    sizes = " ".join(f"{phase}.{key}={value}" for phase, size in phases.items() for key, value in size.items())
    container = {
        "name": "app",
        "image": IMAGE,
        "env": [{"name": f"SETTING_{i}", "value": f"value-{i}"} for i in range(10)],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "resources": {"requests": STARTUP, "limits": {"memory": "1Gi"}},
    }
    return {
        "metadata": {
            "name": name,
            "labels": {"bootfit/two-phase": "true"},
            "annotations": {"two-phase.bootfit/app": f"settle={SETTLE_SECONDS}s {sizes}"},
        },
        "spec": {"nodeName": "node-0", "containers": [container]},
    }


def status_falling_due(due: int) -> Json:
    """What a kubelet would write for a Ready container."""
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(due - SETTLE_SECONDS))
    container = {
        "name": "app",
        "image": IMAGE,
        "ready": True,
        "started": True,
        "state": {"running": {"startedAt": since}},
        # The API server refuses to resize a running container whose status has no resources.
        "resources": {"requests": STARTUP, "limits": {"memory": "1Gi"}},
    }
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": since}
    return {"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}}


def create_pods(cluster: Cluster, pods: int, due_seconds: int) -> dict[str, int]:
    """Gives each pod's due time: a whole second, as a container's start time is."""
    names = [f"app-{number}" for number in range(pods)]
    began = time.time()
    cluster.send_all("POST", [(PODS, pod(name)) for name in names])
    # Writing the statuses takes up to twice as long as creating the pods did.
    first = math.ceil(time.time() + 3 * (time.time() - began) + CONTROLLER_START_SECONDS)
    due = {name: first + number * due_seconds // pods for number, name in enumerate(names)}
    cluster.send_all("PATCH", [(f"{PODS}/{name}/status", status_falling_due(at)) for name, at in due.items()])
    return due


def lateness_of_resizes(cluster: Cluster, controller: Process, due: dict[str, int]) -> list[float]:
    require(time.time() + 1 < min(due.values()), "pods fell due before the controller was ready: the machine is busy")
    lateness: dict[str, float] = {}
    for arrived, changed in cluster.changes(PODS, round(max(due.values()) - time.time()) + GIVE_UP_SECONDS):
        name, requests = changed["metadata"]["name"], changed["spec"]["containers"][0]["resources"]["requests"]
        require(requests == STEADY, f"{name} was resized to {requests}")
        require(arrived >= due[name], f"{name} was resized {due[name] - arrived:.3f} s early")
        lateness.setdefault(name, arrived - due[name])
        if len(lateness) == len(due):
            return sorted(lateness.values())
    raise controller.failure(f"resized only {len(lateness)} of {len(due)} pods")


def run(options: Options, scratch: Path) -> None:
    with api_server(scratch) as administrator:
        cluster = Cluster(administrator, scratch)
        for manifest in ("namespace.yaml", "controller.yaml"):
            cluster.kubectl("apply", "-f", REPOSITORY / "deploy" / manifest)
        kubeconfig = cluster.kubeconfig_for("bootfit", "bootfit-controller")
        progress(f"creating {options.pods} pods")
        due = create_pods(cluster, options.pods, options.due_seconds)
        writes_at_start, address = cluster.writes(*WRITABLE), f"127.0.0.1:{free_port()}"
        command: list[str | Path] = [options.binary, "controller", "--kubeconfig", kubeconfig, "--listen", address]
        with started(command, scratch / "controller.log") as controller:
            controller.wait_until("being ready", lambda: answers(f"http://{address}/readyz"))
            progress(f"the last pod falls due in {max(due.values()) - time.time():.0f} s")
            lateness = lateness_of_resizes(cluster, controller, due)
            time.sleep(LAST_EVENT_SECONDS)
            writes_when_settled = cluster.writes(*WRITABLE)
            require(writes_when_settled - writes_at_start >= len(due), "the API server's metrics missed the resizes")
            time.sleep(options.quiet_seconds)
            writes_at_end = cluster.writes(*WRITABLE)
            if controller.child.poll() is not None:
                raise controller.failure("stopped by itself")
            peak_bytes = controller.peak_bytes()
            controller.child.terminate()
            controller.succeed()

    paragraph("## The controller")
    paragraph(
        f"{options.pods:,} pods fall due evenly over {options.due_seconds} s, on a real API server with no kubelet. "
        "Lateness runs from a pod's due time until a watch delivers its resize; one run."
    )
    quantiles = {"p50": 0.5, "p99": 0.99, "max": 1}
    table(
        ["Figure", "Value"],
        [
            *([f"Lateness, {name}", seconds(lateness[math.ceil(q * len(due)) - 1])] for name, q in quantiles.items()),
            ["Peak memory", megabytes(peak_bytes)],
            ["Writes until all had settled (resizes and Events)", f"{writes_when_settled - writes_at_start:,}"],
            [f"Writes in the next {options.quiet_seconds} s", f"{writes_at_end - writes_when_settled:,}"],
        ],
    )
