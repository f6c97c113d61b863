"""Takes bootfit's advice on a real kubelet, then makes a harmful change and has bootfit undo it.

    closed_loop.py BOOTFIT

Takes about 35 minutes on two idle cores. docs/architecture.md says what it needs. Exits 1 if any check fails.
"""

import json
import re
import shutil
import time

from driver import FULL, KIT, LAB, THIN, bootfit, check, inside, run, seconds_to_ready

TREE = LAB / "manifests"
WORKLOADS = {
    "checkout": "capped",
    "db": "open",
    "importer": "open",
    "lookup": "open",
    "orders": "open",
    "pricing": "open",
}
UNITS = {"": 1, "m": 0.001, "Mi": 1, "Gi": 1024}


def objects(kind, name):
    chosen = ["-l", f"app={name}"] if kind == "pods" else ["--field-selector", f"metadata.name={name}"]
    return json.loads(inside("kubectl", "get", kind, "-n", WORKLOADS[name], *chosen, "-o", "json"))["items"]


def is_rolled_out(name):
    [deployment] = objects("deployments", name)
    status = deployment["status"]
    counts = [status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")]
    return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == [1, 1, 1]


def wait_for(names, seconds):
    """Gives those that rolled out in time."""
    deadline = time.time() + seconds
    while len(ready := {name for name in names if is_rolled_out(name)}) < len(names) and time.time() < deadline:
        time.sleep(5)
    return ready


def restart(name):
    inside("kubectl", "rollout", "restart", "-n", WORKLOADS[name], f"deployment/{name}")


def boot_seconds(name):
    return seconds_to_ready(max(objects("pods", name), key=lambda pod: pod["metadata"]["creationTimestamp"]))


def quiet_boot(name):
    restart(name)
    wait_for([name], 400)
    return boot_seconds(name)


def resources(name):
    return objects("deployments", name)[0]["spec"]["template"]["spec"]["containers"][0]["resources"]


def requests():
    """Cores and Mi."""
    written = [[resources(name)["requests"][key] for name in WORKLOADS] for key in ("cpu", "memory")]
    parts = [[re.fullmatch(r"(\d+)(\w*)", text).groups() for text in texts] for texts in written]
    return [round(sum(int(number) * UNITS[unit] for number, unit in own), 3) for own in parts]


def take_advice(*flags):
    report = bootfit("patch", TREE, "--live", "--min-confidence", "low", "--write", *flags)
    for change in report["changes"]:
        print(" ", change["workload"], *change["to"].values(), *change["also"], flush=True)
    inside("kubectl", "apply", "-f", TREE)
    return [change["workload"] for change in report["changes"]]


def harmed(server, *flags):
    changes = bootfit("verify", *flags, server=server)["changes"]
    return [change["workload"] for change in changes if change["verdict"] == "worse"]


def scenario():
    shutil.copytree(KIT / "manifests", TREE)
    inside("kubectl", "apply", "-f", TREE)
    began, healthy = time.time(), wait_for(WORKLOADS.keys() - {"importer"}, 300)
    check(len(healthy) == 5 and not is_rolled_out("importer"), "all but importer are Ready at first")
    for minute in (3, 8):
        time.sleep(max(0, began + 60 * minute - time.time()))
        boots = {name: quiet_boot(name) for name in sorted(healthy)}
    time.sleep(max(0, began + 15 * 60 - time.time()))

    reserved = requests()
    take_advice()
    check(wait_for(healthy, 420) == healthy, "every workload that was Ready is Ready with the advice")
    time.sleep(90)
    if not is_rolled_out("importer"):
        take_advice(*(flag for name in healthy for flag in ("--exclude", f"*/{name}")))
    check(bool(wait_for(["importer"], 180)), "importer boots within two rounds of advice")
    boot = quiet_boot("checkout")
    check(2 * boot <= boots["checkout"], f"checkout boots in {boot:.0f} s, against {boots['checkout']:.0f} s")
    is_less = all(new < old for new, old in zip(requests(), reserved, strict=True))
    check(is_less, f"the requests total {requests()} cores and Mi, against {reserved}")

    inside("kubectl", "apply", "-f", KIT / "busy-neighbour.yaml")
    for name in WORKLOADS:
        restart(name)
    ready = wait_for(WORKLOADS, 600)
    boots = {name: boot_seconds(name) for name in sorted(ready)}
    check(ready == set(WORKLOADS), f"every workload is Ready beside the busy neighbour, after {boots} s")
    inside("kubectl", "delete", "-f", KIT / "busy-neighbour.yaml")
    check(harmed(FULL) == harmed(THIN) == [], "verify calls none of that worse")

    shutil.copytree(TREE, LAB / "base")
    manifest, worked, since = TREE / "open-lookup.yaml", resources("lookup"), int(time.time())
    manifest.write_text(manifest.read_text().replace("memory: 2Gi", "memory: 500Mi"))
    review = bootfit("review", TREE, "--base", LAB / "base")["changes"]
    check([change["verdict"] for change in review] == ["unsafe"], "review calls a limit of 500Mi for lookup unsafe")
    inside("kubectl", "apply", "-f", TREE)
    time.sleep(180)
    check(harmed(FULL, "--since", since) == harmed(THIN, "--since", since) == ["lookup"], "verify calls it worse")
    is_undone = take_advice("--revert") == ["lookup"] and wait_for(["lookup"], 180) and resources("lookup") == worked
    check(bool(is_undone), "patch --revert restores lookup")


run(scenario)
