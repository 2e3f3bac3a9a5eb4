"""Spread tasks over this machine's cores, or over a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

from pairpick.core.errors import PairpickError
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.shared import shared

CONNECT_SECONDS = 10  # long enough for a busy scheduler, short enough for a mistyped address


Task = TypeVar("Task")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@shared
@contextmanager
def one_thread_each() -> Iterator[None]:
    """Keep BLAS and OpenCV from starting pools of their own inside ours."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        cv2.setNumThreads(before)


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int
    remote: bool = False

    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int = 0
    ) -> Iterator[Result]:
        """Results in order. Work starts at once, and stays a bounded number of tasks ahead."""
        waiting = iter(tasks)
        first = islice(waiting, max(ahead, 3 * self.count))
        running = deque(self.executor.submit(work, task) for task in first)

        def results() -> Iterator[Result]:
            while running:
                running.extend(self.executor.submit(work, task) for task in islice(waiting, 1))
                yield running.popleft().result()

        return results()


@contextmanager
def start_workers(scheduler: str | None = None) -> Iterator[Workers]:
    """Threads, since decoding, SIFT and BLAS all release the GIL; or the cluster at `scheduler`."""
    if scheduler is not None:
        with _cluster(scheduler) as workers:
            yield workers
        return
    keep_freed_memory()
    executor = ThreadPoolExecutor(core_count())
    try:
        yield Workers(executor, core_count())
    finally:
        executor.shutdown(cancel_futures=True)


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
            threads = sum(client.nthreads().values())
            yield Workers(client.get_executor(pure=False), threads, remote=True)
        except (TimeoutError, distributed.KilledWorker) as error:
            raise PairpickError(
                f"The cluster at {scheduler} has no working workers; start some and run again."
            ) from error
