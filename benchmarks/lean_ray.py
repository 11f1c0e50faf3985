"""Start and stop a lean Ray with actors that do nothing: python lean_ray.py [ACTORS]. The default is one a CPU.

Lean means `ray.init` with no dashboard, autoscaler or log monitor.
"""

import os
import sys

import ray

from batchinfer.pipeline.workers.ray.connection import QUIET
from batchinfer.pipeline.workers.ray.embedded import lean_settings


@ray.remote(num_cpus=1)
class Idle:
    def ready(self) -> None:
        pass


if __name__ == "__main__":
    with lean_settings():
        ray.init("local", num_cpus=int(sys.argv[1]) if sys.argv[1:] else None, include_dashboard=False, **QUIET)
        actors = [Idle.remote() for _ in range(int(ray.cluster_resources()["CPU"]))]
        ray.get([actor.ready.remote() for actor in actors])
        ray.shutdown()
    os._exit(0)  # as the command line does, so that no time is set aside which a job does not spend
