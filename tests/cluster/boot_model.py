"""Holds the boot times that `bootfit capacity` predicts against those on a real kubelet with two cores.

    boot_model.py BOOTFIT BOOT_TIMES

BOOT_TIMES is the example of that name. Each program's boot is first measured by bootfit, alone on the node. Takes about
20 minutes, prints a table, and exits 1 if a prediction is off by over 30% and over 10 s.
"""

import json
import subprocess
import sys
import time

from driver import LAB, bootfit, check, inside, run, seconds_to_ready

PROGRAMS = {
    "tomcat": (["tomcat"], "/app1/index.html"),
    "short": (["service", "20:0.9:50", "0:0.01:50"], "/"),
    "long": (["service", "60:0.5:50", "0:0.01:50"], "/"),
}
BUSY = ["sh", "-c", "while :; do :; done & while :; do :; done"]
# A busy neighbour's request, and each boot's program, request and limit.
MIXES = [
    (None, [("short", 0.2, None)] * 4),
    (None, [("short", 0.6, None), ("short", 0.1, None), ("long", 0.1, None), ("tomcat", 0.2, None)]),
    (1.0, [("tomcat", 0.1, None)]),
    (1.0, [("short", 0.3, None), ("long", 0.15, None)]),
    (0.5, [("tomcat", 0.05, None), ("tomcat", 0.2, None), ("short", 0.2, None)]),
    (0.2, [("short", 0.25, 0.3), ("tomcat", 0.5, None), ("long", 0.5, None)]),
]


def pod(name, command, request, limit=None, path=None):
    resources = {"requests": {"cpu": request}, "limits": {"cpu": limit} if limit else {}}
    container = {"name": "app", "image": "registry.example.com/base:1", "command": command, "resources": resources}
    if path:
        container["readinessProbe"] = {"httpGet": {"path": path, "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 3}
    spec = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def start(pods):
    """Gives the seconds that each took to turn Ready."""
    (LAB / "pods.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))
    inside("kubectl", "apply", "-f", LAB / "pods.json")
    inside("kubectl", "wait", "--for=condition=Ready", "--timeout=10m", "-f", LAB / "pods.json")
    names = [own["metadata"]["name"] for own in pods]
    return [seconds_to_ready(json.loads(inside("kubectl", "get", "pod", name, "-o", "json"))) for name in names]


def measure():
    """Each program's advice, with its boot and its steady state."""
    for name, (command, path) in PROGRAMS.items():
        start([pod(name, command, 0.2, path=path)])
        time.sleep(20)
    time.sleep(240)
    return {row["workload"]: row for row in bootfit("analyze", "-n", "default")["containers"]}


def predict(measured, neighbour, boots):
    described = [{"request": request, "limit": limit, "advice": measured[name]} for name, request, limit in boots]
    node = {"cores": 2, "running": [{"request": neighbour, "cores": 2}] if neighbour else [], "boots": described}
    return json.loads(
        subprocess.run([sys.argv[2]], input=json.dumps(node).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def scenario():
    measured = measure()
    for number, (neighbour, boots) in enumerate(MIXES):
        inside("kubectl", "delete", "pods", "--all")
        time.sleep(5)
        if neighbour:
            start([pod("busy", BUSY, neighbour)])
        pods = [
            pod(f"mix{number}-{index}", PROGRAMS[name][0], request, limit, PROGRAMS[name][1])
            for index, (name, request, limit) in enumerate(boots)
        ]
        for boot, predicted, real in zip(boots, predict(measured, neighbour, boots), start(pods), strict=True):
            is_close = abs(predicted - real) <= max(0.3 * real, 10)
            check(
                is_close, f"mix {number + 1}, neighbour {neighbour}, {boot}: {predicted:.0f} s predicted, {real:.0f} s"
            )


run(scenario)
