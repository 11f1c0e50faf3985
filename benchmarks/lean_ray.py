"""Start and stop a lean Ray with actors that do nothing: python lean_ray.py [ACTORS]. The default is one a CPU."""

import os
import sys

import ray

from batchinfer.pipeline.connection import QUIET
from batchinfer.pipeline.embedded import embedded_ray


@ray.remote(num_cpus=1)
class Idle:
    def ready(self) -> None:
        pass


if __name__ == "__main__":
    with embedded_ray(int(sys.argv[1]) if sys.argv[1:] else None, use_gpus=False, **QUIET):
        actors = [Idle.remote() for _ in range(int(ray.cluster_resources()["CPU"]))]
        ray.get([actor.ready.remote() for actor in actors])
    os._exit(0)  # as the command line does, so that no time is set aside which a job does not spend
