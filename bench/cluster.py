"""A client for the API server that tests/lab/apiserver runs."""

import http.client
import json
import re
import ssl
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from processes import PATIENCE_SECONDS, Failure, output_of

Json = dict[str, Any]

CONNECTIONS = 4


class Cluster:
    def __init__(self, kubeconfig: Path, scratch: Path) -> None:
        self.kubeconfig, self.scratch = kubeconfig, scratch
        config = json.loads(self.kubectl("config", "view", "--flatten", "-o", "json"))
        self.address = config["clusters"][0]["cluster"]["server"].removeprefix("https://")
        self.token: str = config["users"][0]["user"]["token"]
        self.tls = ssl.create_default_context(cafile=kubeconfig.parent / "certs/apiserver.crt")

    def kubectl(self, *arguments: str | Path) -> str:
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.scratch / 'kubectl'}"]
        return output_of(["kubectl", *options, *arguments], self.scratch)

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        token = self.kubectl("create", "token", "-n", namespace, service_account).strip()
        path = self.kubeconfig.with_name(service_account)
        path.write_text(self.kubeconfig.read_text().replace(self.token, token))
        return path

    def connect(self) -> closing[http.client.HTTPSConnection]:
        return closing(http.client.HTTPSConnection(self.address, context=self.tls, timeout=PATIENCE_SECONDS))

    def call(
        self, connection: http.client.HTTPSConnection, method: str, path: str, body: Json | None = None
    ) -> http.client.HTTPResponse:
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        connection.request(method, path, json.dumps(body).encode() if body else None, headers)
        reply = connection.getresponse()
        if reply.status >= 300:
            raise Failure(f"{method} {path} was answered {reply.status}: {reply.read().decode()}")
        return reply

    def get(self, path: str) -> str:
        with self.connect() as connection:
            return self.call(connection, "GET", path).read().decode()

    def send_all(self, method: str, requests: Sequence[tuple[str, Json]]) -> None:
        def send_share(first: int) -> None:
            with self.connect() as connection:
                for path, body in requests[first::CONNECTIONS]:
                    self.call(connection, method, path, body).read()

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(send_share, range(CONNECTIONS)))

    def changes(self, path: str, seconds: int) -> Iterator[tuple[float, Json]]:
        """Each object changed in the next `seconds`, with the time at which the watch delivered it."""
        version = json.loads(self.get(f"{path}?limit=1"))["metadata"]["resourceVersion"]
        with self.connect() as connection:
            for line in self.call(
                connection, "GET", f"{path}?watch=1&resourceVersion={version}&timeoutSeconds={seconds}"
            ):
                arrived, event = time.time(), json.loads(line)
                if event["type"] != "MODIFIED":
                    raise Failure(f"the watch on {path} delivered {event}")
                yield arrived, event["object"]

    def writes(self, *resources: str) -> int:
        """Requests to change these resources since the server started, refused ones included."""
        total = 0.0
        for text, value in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", self.get("/metrics"), re.M):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
            if labels["resource"] in resources and labels["verb"] not in ("GET", "LIST", "WATCH"):
                total += float(value)
        return round(total)
