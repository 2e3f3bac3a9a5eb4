"""Spreads tasks over this process's threads, over worker processes, or over a Dask cluster.

A task gives the same result wherever it runs. For processes and for a cluster, the task and its
function are pickled.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TypeVar

import cv2
from threadpoolctl import ThreadpoolController

from pairpick.core.errors import PairpickError
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.processes import ProcessPool, process_count
from pairpick.runtime.shared import one_blas_thread, one_numpy_thread, shared

# With at least this many photos, the work goes to processes instead of threads. Threads are held
# back by the GIL, but a process takes most of a second to start.
PHOTOS_FOR_PROCESSES = 48
CONNECT_SECONDS = 10  # long enough for a busy scheduler, short enough for a mistyped address
# The time between counts of a cluster's workers. Each count is a round trip to the scheduler.
RECOUNT_SECONDS = 1.0


Task = TypeVar("Task")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@shared
@contextmanager
def one_thread_each() -> Iterator[None]:
    """Keeps every BLAS, and OpenCV, from starting a pool of its own inside ours."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        # NumPy's limit has other holders, and must be undone by whichever leaves last.
        with one_numpy_thread(), one_blas_thread(ThreadpoolController()):
            yield
    finally:
        cv2.setNumThreads(before)


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: Callable[[], int]  # the current number of workers, which varies on a cluster
    # Remote workers may be on other machines, which can't read the index's files.
    remote: bool = False

    @property
    def apart(self) -> bool:
        """Whether the workers are separate processes, and not threads."""
        return self.remote or isinstance(self.executor, ProcessPool)

    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int = 0
    ) -> Iterator[Result]:
        """Yields results in order. Work starts at once, and stays a bounded way ahead."""
        waiting = iter(tasks)
        running: deque[Future[Result]] = deque()

        def top_up() -> None:
            room = max(ahead, 3 * self.count()) - len(running)
            running.extend(self.executor.submit(work, t) for t in islice(waiting, max(room, 0)))

        def results() -> Iterator[Result]:
            while running:
                # Workers may join while the oldest task still runs, and should not wait for it.
                while self.remote and not wait([running[0]], RECOUNT_SECONDS).done:
                    top_up()
                oldest = running.popleft()
                top_up()
                yield oldest.result()

        top_up()
        return results()


@contextmanager
def start_workers(scheduler: str | None = None, photos: int = 0) -> Iterator[Workers]:
    """Yields the Dask cluster at `scheduler`, or processes for many `photos`, or else threads."""
    if scheduler is not None:
        with _cluster(scheduler) as workers:
            yield workers
        return
    keep_freed_memory()
    many = photos >= PHOTOS_FOR_PROCESSES
    count = process_count() if many else core_count()
    executor = ProcessPool(count) if many and count > 1 else ThreadPoolExecutor(count)
    try:
        yield Workers(executor, lambda: count)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def own_thread() -> Iterator[Workers]:
    """Yields a single thread, for a pipeline stage that must take its tasks in order."""
    with ThreadPoolExecutor(1) as executor:
        yield Workers(executor, lambda: 1)


@contextmanager
def _cluster(scheduler: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError as error:
        raise PairpickError(
            "--scheduler needs Dask; install pairpick's `cluster` extra."
        ) from error
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PairpickError(
            f"No Dask scheduler answers at {scheduler}; start one, or leave out --scheduler."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
            counted = lru_cache(1)(lambda _period: max(1, sum(client.nthreads().values())))
            yield Workers(
                client.get_executor(pure=False),
                lambda: counted(time.monotonic() // RECOUNT_SECONDS),
                remote=True,
            )
        except (TimeoutError, distributed.KilledWorker) as error:
            raise PairpickError(
                f"The cluster at {scheduler} has no working workers; start some and run again."
            ) from error
