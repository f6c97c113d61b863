"""Shows the kubelet this cluster's OOM kills, and nothing else of the kernel's log."""

import contextlib
import itertools
import os
import subprocess
import threading
import time
from pathlib import Path


def accept_kmsg_readers(readers):
    """Cover /dev/kmsg, in this mount namespace, with a fresh pipe for each process that opens it."""
    for i in itertools.count():
        pipe = f"/run/kmsg{i}"
        os.mkfifo(pipe)
        subprocess.run(["mount", "--bind", pipe, "/dev/kmsg"], check=True)
        readers.append(os.open(pipe, os.O_WRONLY))


def relay_oom_kills(kmsg, readers):
    """The kernel names cgroups from the real root; cAdvisor knows them by their namespaced path.
    Pass on only this cluster's OOM lines, with the prefix removed."""
    prefix, held = Path("memprefix").read_bytes().strip(), []
    while True:
        try:
            line = os.read(kmsg, 8192)
        except BrokenPipeError:
            continue
        if b"invoked oom-killer" in line:
            held = [line]
        elif b"oom-kill:" in line:
            held = [*held, line.replace(prefix, b"")] if held and prefix in line else []
        elif b"Killed process" in line and len(held) == 2:
            for message in [*held, line]:
                for reader in readers:
                    with contextlib.suppress(OSError):
                        os.write(reader, message)
                time.sleep(0.005)  # readers expect one message per read
            held = []


kmsg, readers = os.open("/dev/kmsg", os.O_RDONLY), []
os.lseek(kmsg, 0, os.SEEK_END)
threading.Thread(target=accept_kmsg_readers, args=(readers,), daemon=True).start()
relay_oom_kills(kmsg, readers)
