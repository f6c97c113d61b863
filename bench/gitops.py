"""A generated GitOps tree, and advice for it that is cloned from real advice."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any

Advice = dict[str, Any]
Files = dict[str, str]

APPS_PER_NAMESPACE = 12
SHARE_ALREADY_SIZED = 0.3
WORDS = "api gateway ledger indexer cart auth worker catalog billing notifier router cache feed".split()

DEPLOYMENT = """\
# {name}: owned by {namespace}. Changes roll out on merge.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  labels:
    app.kubernetes.io/name: {name}
    app.kubernetes.io/part-of: {namespace}
spec:
  replicas: {replicas}  # enough for the evening peak
  selector:
    matchLabels:
      app.kubernetes.io/name: {name}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {name}
      annotations:
        prometheus.io/scrape: "true"
    spec:
      securityContext: {{runAsNonRoot: true, runAsUser: 65532}}
      containers:
        - name: {container}
          image: {image}
          args: ["--port=8080", "--config=/etc/app/settings.ini"]
          ports:
            - name: http
              containerPort: 8080
          env:
{environment}
          # Sized by hand after a slow start.
          resources:
{resources}
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 5
          volumeMounts:
            - name: settings
              mountPath: /etc/app
      volumes:
        - name: settings
          configMap:
            name: {name}
"""
SERVICE = """\
apiVersion: v1
kind: Service
metadata:
  name: {name}
spec:
  selector:
    app.kubernetes.io/name: {name}
  ports:
    - name: http
      port: 80
      targetPort: http
"""
CONFIG_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
data:
  LOG_LEVEL: info
  settings.ini: |
{settings}
"""
QUOTA = """\
apiVersion: v1
kind: ResourceQuota
metadata:
  name: compute
  namespace: {namespace}
spec:
  hard:
    requests.cpu: "{cores}"
    requests.memory: {gibibytes}Gi
    limits.cpu: "{cores}"  # agreed with the platform team
    limits.memory: {gibibytes}Gi
"""
LIMIT_RANGE = """\
apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
  namespace: {namespace}
spec:
  limits:
    - type: Container
      default:
        cpu: 500m
        memory: 256Mi
      defaultRequest:
        cpu: 50m
        memory: 128Mi
"""


def policies(namespace: str, containers: int) -> Files:
    """Rules that force a CPU limit, with room for every container."""
    return {
        "quota.yaml": QUOTA.format(namespace=namespace, cores=20 * containers, gibibytes=40 * containers),
        "limitrange.yaml": LIMIT_RANGE.format(namespace=namespace),
    }


def resources_block(resources: dict[str, float | None]) -> str:
    lines = []
    for side in ("request", "limit"):
        cores, size = resources[f"cpu_{side}_cores"], resources[f"memory_{side}_bytes"]
        lines += [f"{side}s:"] if cores or size else []
        lines += [f"  cpu: {round(cores * 1000)}m"] if cores else []
        lines += [f"  memory: {round(size / 2**20)}Mi"] if size else []
    return "\n".join(" " * 12 + line for line in lines)


def kustomization(resources: list[str], namespace: str | None = None) -> str:
    lines = ["apiVersion: kustomize.config.k8s.io/v1beta1", "kind: Kustomization"]
    lines += [f"namespace: {namespace}"] if namespace else []
    return "\n".join([*lines, "resources:", *(f"  - {path}" for path in resources), ""])


def config_map(rng: random.Random, name: str) -> str:
    settings = (f"    {rng.choice(WORDS)}.timeout.{i} = {rng.randrange(900)}" for i in range(rng.randint(3, 40)))
    return CONFIG_MAP.format(name=name, settings="\n".join(settings))


def app_files(rng: random.Random, advice: Advice) -> Files:
    name = advice["workload"]
    peers = rng.sample(WORDS, rng.randint(2, 10))
    deployment = DEPLOYMENT.format(
        **advice,
        name=name,
        environment="\n".join(f"{' ' * 12}- {{name: {peer.upper()}_HOST, value: {peer}}}" for peer in peers),
        resources=resources_block(advice["recommended" if rng.random() < SHARE_ALREADY_SIZED else "current"]),
    )
    return {
        f"{name}/deployment.yaml": deployment,
        f"{name}/service.yaml": SERVICE.format(name=name),
        f"{name}/configmap.yaml": config_map(rng, name),
    }


def namespaces(rng: random.Random, models: list[Advice]) -> Iterator[tuple[Files, list[Advice]]]:
    for number in count():
        namespace = f"team-{number}"
        files = {"namespace.yaml": f"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {namespace}\n"}
        if number % 2 == 0:
            files |= policies(namespace, APPS_PER_NAMESPACE)
        advised = []
        for app in range(APPS_PER_NAMESPACE):
            name = f"{rng.choice(WORDS)}-{number}-{app}"
            advised.append(rng.choice(models) | {"namespace": namespace, "workload": name, "hpa": []})
            files |= app_files(rng, advised[-1])
        files["kustomization.yaml"] = kustomization(list(files), namespace)
        yield {f"{namespace}/{path}": text for path, text in files.items()}, advised


def generate(seed: int, size: int, analysis: dict[str, Any]) -> tuple[Files, dict[str, Any]]:
    """Exactly `size` files, and an analysis like the given one with an entry for each Deployment."""
    rng = random.Random(seed)
    models = [
        advice
        for advice in analysis["containers"]
        if (advice["kind"], advice["role"]) == ("Deployment", "app")
        and advice["recommended"]
        and any(advice["current"].values())
    ]
    tree: Files = {}
    containers = []
    for files, advised in namespaces(rng, models):
        if len(tree) + len(files) > size:
            break
        tree |= files
        containers += advised
    tree |= {f"shared/settings-{i}.yaml": config_map(rng, f"settings-{i}") for i in range(size - len(tree))}
    return tree, analysis | {"containers": containers}
