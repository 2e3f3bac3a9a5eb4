"""A pool of worker processes, as many as this machine or its container has room for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pairpick.runtime.helper import Helper

T = TypeVar("T")

# The memory to allow for each worker process, and for their parent.
WORKER_BYTES, OWN_BYTES = 250 << 20, 1 << 30
# Where versions 2 and 1 of Linux's control groups state a container's limit on memory.
MEMORY_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# Each worker has one core, so its libraries must start no threads of their own.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM"),
    "1",
)


def process_count() -> int:
    # joblib heeds CPU affinity and a container's quota. These are imported here because they
    # load slowly.
    import psutil
    from joblib import cpu_count

    limits = [psutil.virtual_memory().total]
    for path in MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return max(1, min(cpu_count(), (min(limits) - OWN_BYTES) // WORKER_BYTES))


class ProcessPool(ThreadPoolExecutor):
    """A thread pool in which each thread hands its tasks to a helper process of its own.

    Each process starts at its thread's first task.
    """

    def __init__(self, count: int) -> None:
        self._helpers: list[Helper] = []
        self._own = threading.local()
        super().__init__(count, initializer=self._add_helper)

    def _add_helper(self) -> None:
        self._own.helper = Helper("a share of the work", environment=ONE_THREAD)
        self._helpers.append(self._own.helper)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(lambda: self._own.helper.call(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the processes at once, whatever they are doing."""
        # The helpers are shut down twice, since a thread that had just taken a task may start its
        # process after the first pass.
        for joining in (False, True):
            super().shutdown(joining, cancel_futures=True)
            for helper in self._helpers:
                helper.shutdown()
