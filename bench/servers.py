"""Real servers on loopback."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from krr_load import get
from processes import REPOSITORY, started


def free_port(in_a_row: int = 1) -> int:
    while True:
        with suppress(OSError, OverflowError), ExitStack() as held:
            first: int = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in range(first + 1, first + in_a_row):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def answers(url: str) -> bool:
    try:
        get(url)
    except OSError:
        return False
    return True


@contextmanager
def prometheus(data: Path, scratch: Path) -> Iterator[str]:
    address = f"127.0.0.1:{free_port()}"
    command = [
        "prometheus",
        "--config.file=/dev/null",
        f"--storage.tsdb.path={data}",
        "--storage.tsdb.max-block-duration=2h",  # no compaction
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={address}",
    ]
    with started(command, scratch / "prometheus.log") as server:
        server.wait_until("being ready", lambda: answers(f"http://{address}/-/ready"))
        yield f"http://{address}"


@contextmanager
def api_server(scratch: Path) -> Iterator[Path]:
    """Yields an administrator's kubeconfig."""
    folder = scratch / "cluster"
    with started([REPOSITORY / "tests/lab/apiserver", folder, str(free_port(3))], scratch / "cluster.log") as server:
        server.wait_until("being ready", (folder / "kubeconfig").exists)
        yield folder / "kubeconfig"
