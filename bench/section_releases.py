"""`patch` on a repository of Helm releases, against rendering each of them once."""

import json
from pathlib import Path

from measure import Case, medians
from options import Options
from processes import output_of, require
from section_tree import write
from tables import median_of, paragraph, ratio, seconds, table

RELEASES = 100
BASELINE = "`helm template` for each, one after another"
MI = 1 << 20


def release(name: str) -> str:
    spec = {"chart": {"spec": {"chart": "service"}}, "values": {"fullnameOverride": name}}
    metadata = {"name": name, "namespace": "shop"}
    return json.dumps(
        {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": metadata, "spec": spec}, indent=2
    )


def advice(name: str) -> dict[str, object]:
    names = {"kind": "Deployment", "namespace": "shop", "workload": name, "container": "service"}
    wanted = {"cpu_request_cores": 0.1, "memory_request_bytes": 128 * MI, "memory_limit_bytes": 256 * MI}
    return {**names, "confidence": "high", "replicas": 1, "current": {}, "recommended": wanted}


def run(options: Options, scratch: Path) -> None:
    tree, chart, advised = scratch / "releases", scratch / "service", scratch / "releases.json"
    names = [f"service-{number}" for number in range(RELEASES)]
    output_of(["helm", "create", chart], scratch)
    write({f"{name}.yaml": release(name) for name in names}, tree)
    advised.write_text(json.dumps({"schema": 1, "containers": [advice(name) for name in names]}))
    patch: list[str | Path] = [options.binary, "patch", tree, "--advice", advised, "--charts", chart, "-o", "json"]
    changes = json.loads(output_of(patch, scratch))["changes"]
    require(sum(change["proven"] for change in changes) == RELEASES, "patch did not prove a change to each release")

    def each(at_once: int) -> Case:
        line = f'seq {RELEASES} | xargs -P {at_once} -I@ helm template service-@ "$0" --set fullnameOverride=service-@'
        return Case(["/bin/sh", "-c", line, chart], prints="kind: Deployment")

    cases = {BASELINE: each(1), "The same, two at a time": each(2), "`patch`": Case(patch, prints='"proven": true')}
    costs = medians(cases, options.runs, scratch)
    paragraph("## Helm releases")
    paragraph(f"{RELEASES} releases of the chart from `helm create`, all changed; {median_of(options.runs)}.")
    table(
        ["Command", "Wall time", "Times the first"],
        ([name, seconds(cost.seconds), ratio(cost.seconds, costs[BASELINE].seconds)] for name, cost in costs.items()),
    )
