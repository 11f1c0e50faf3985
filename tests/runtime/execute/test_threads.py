import subprocess
import sys

SCRIPT = """
import os, signal
from batchinfer.runtime.execute.threads import Threads
threads, seen = Threads(2), []
threads.each(seen.append)
if not os.fork():
    signal.alarm(20)
    threads.each(seen.append)
    threads.close()
    print(sorted(seen), flush=True)
    os._exit(0)
os.wait()
"""


def test_threads_work_in_a_fork_of_a_process_that_has_used_them():
    assert subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True).stdout == b"[0, 0, 1, 1]\n"
