import subprocess
import sys

FORKS_DURING_PRODUCTS = """
import subprocess, threading
import numpy as np
from threadpoolctl import threadpool_info
from batchinfer.pipeline.workers.cpus import NO_THREAD_POOLS

def multiply():
    while not done.is_set():
        matrix @ matrix

matrix, done, before = np.ones((400, 400)), threading.Event(), threadpool_info()
NO_THREAD_POOLS.__enter__()
with NO_THREAD_POOLS:  # two jobs, of which the first to start is the first to have its Ray
    NO_THREAD_POOLS.__exit__()
    thread = threading.Thread(target=multiply)
    thread.start()
    for _ in range(30):
        subprocess.run(["true"], preexec_fn=lambda: None)
    done.set()
    thread.join()
assert threadpool_info() == before
"""


def test_products_end_although_the_process_forks_and_the_threads_come_back():
    assert subprocess.run([sys.executable, "-c", FORKS_DURING_PRODUCTS], timeout=60).returncode == 0
