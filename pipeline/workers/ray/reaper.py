"""A script that outlives the driver: `python reaper.py FOLDER PACKAGES`, where PACKAGES holds psutil.

It reads session ids, one a line, until a blank line or the end of its input, which also comes when the driver is
killed. Then it kills every process in those sessions and deletes the folder. Left alone, Ray's agents wait for
minutes to report the death to a server that is also dead, and a frozen worker never ends.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from itertools import takewhile

if __name__ == "__main__":
    sys.path.append(sys.argv[2])
    import psutil

    sessions = {int(line) for line in takewhile(str.strip, sys.stdin)}
    for session in sessions:
        with suppress(OSError):
            os.killpg(session, signal.SIGKILL)
    for pid in psutil.pids():  # workers lead groups of their own
        with suppress(OSError):
            if os.getsid(pid) in sessions:
                os.kill(pid, signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
