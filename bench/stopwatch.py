"""Run a command, and write its wall seconds and peak resident bytes to a file.

    python3 -I -S stopwatch.py FILE PROGRAM [ARGUMENT...]

A child's ru_maxrss starts at the size of the process that forked it, so this one stays at a few megabytes.
"""

import os
import sys
import time

if __name__ == "__main__":
    result, *command = sys.argv[1:]
    began = time.monotonic()
    if (child := os.fork()) == 0:
        os.execv(command[0], command)
    _, status, usage = os.wait4(child, 0)
    seconds = time.monotonic() - began
    with open(result, "w") as file:
        print(seconds, usage.ru_maxrss * 1024, file=file)
    sys.exit(os.waitstatus_to_exitcode(status))
