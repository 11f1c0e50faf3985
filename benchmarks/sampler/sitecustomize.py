"""Loaded into each Python process of a job that profile_job.py runs. It logs where each thread's CPU time goes."""

import _thread
import os
import sys
import time

PAUSE_SECONDS = 0.004


def sample(log: int) -> None:
    used: dict[int, float] = {}
    others: dict[str, float] = {}
    while True:
        frames, threads = sys._current_frames(), getattr(sys.modules.get("threading"), "_active", {})
        natives = {ident: thread.native_id for ident, thread in list(threads.items())} | {MAIN: os.getpid()}
        lines = []
        for ident, frame in frames.items():
            try:
                now = time.clock_gettime(~natives[ident] << 3 | 6)  # Linux's clock of that thread's CPU time
            except (KeyError, OSError, TypeError):
                continue
            seconds, used[natives[ident]], stack = now - used.get(natives[ident], 0), now, []
            while frame and seconds > 0:
                stack.append(f"{frame.f_code.co_filename}:{frame.f_code.co_name}:{frame.f_lineno}")
                frame = frame.f_back
            lines += [f"{seconds} {';'.join(stack)}\n"] if stack else []
        del frames, frame
        # What is left is of threads with no Python in them, such as Ray's and Arrow's, and of those that have gone.
        own = time.thread_time()
        for name, now in (("the sampler", own), (UNSEEN, time.process_time() - own - sum(used.values()))):
            lines.append(f"{now - others.get(name, 0)} {name}\n")
            others[name] = now
        os.write(log, "".join(lines).encode())
        time.sleep(PAUSE_SECONDS)


UNSEEN = "native threads of Ray" if "RAY_RAYLET_PID" in os.environ else "native threads"
MAIN = _thread.get_ident()
_log = os.open(f"{os.environ['PROFILE_FOLDER']}/{os.getpid()}", os.O_WRONLY | os.O_CREAT)
_thread.start_new_thread(sample, (_log,))
