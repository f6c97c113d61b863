"""Child processes that fail the benchmark when they fail, and never outlive it."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

BENCH = Path(__file__).resolve().parent
REPOSITORY = BENCH.parent
PATIENCE_SECONDS = 180


class Failure(Exception):
    """The figures would not be valid."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    description: str
    log: Path

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.description} {what}:\n{self.log.read_text()[-2000:]}")

    def succeed(self) -> None:
        if status := self.child.wait():
            raise self.failure(f"exited with {status}")

    def wait_until(self, what: str, is_done: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            if self.child.poll() is not None:
                raise self.failure(f"exited with {self.child.returncode} before {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"ran for {PATIENCE_SECONDS} s without {what}")
            time.sleep(0.1)

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


@contextmanager
def started(command: Command, log: Path, output: Path | None = None) -> Iterator[Process]:
    """Runs in the log's folder and without BOOTFIT_ variables, so that no local setting changes what is measured."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BOOTFIT_")}
    with log.open("wb") as stderr, open(output or os.devnull, "wb") as stdout:
        child = subprocess.Popen(
            command, stdout=stdout, stderr=stderr, cwd=log.parent, env=environment, start_new_session=True
        )
    try:
        yield Process(child, shlex.join(map(str, command)), log)
    finally:
        if child.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)
            child.wait()


def output_of(command: Command, scratch: Path) -> str:
    with started(command, scratch / "stderr", scratch / "stdout") as process:
        process.succeed()
    return (scratch / "stdout").read_text()
