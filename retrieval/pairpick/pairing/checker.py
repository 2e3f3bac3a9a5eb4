"""Hand pair checks to the threads, the cluster or the GPU."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pairpick.helper import torch_helper
from pairpick.pairing.bank import Bank
from pairpick.pairing.check import check_pairs
from pairpick.pairing.edges import Edges
from pairpick.progress import Progress
from pairpick.workers import Workers, one_thread_each
from pairpick_index import Array

ACCELERATORS = ("cuda", "mps")
LOCAL_PAIRS, REMOTE_PAIRS, GPU_PAIRS = 96, 512, 4096  # in one task
Task = tuple[Array, Array, Array]  # slots, and each pair's two rows in them


def tasks(bank: Bank, edges: Edges, size: int) -> Iterator[Task]:
    """`size` pairs at a time, each task with just the features that it needs."""
    for start in range(0, len(edges.a), size):
        ends = np.stack([edges.a[start : start + size], edges.b[start : start + size]])
        members, rows = np.unique(ends, return_inverse=True)
        a, b = rows.reshape(ends.shape)
        yield bank.read(members), a, b


def _run(task: Task) -> Array:
    return check_pairs(*task)


@dataclass(frozen=True)
class Checker:
    bank: Bank
    workers: Workers
    device: str
    progress: Progress

    def check(self, edges: Edges, stage: str = "Checking pairs") -> Array:
        results: Iterator[Array]
        if self.device in ACCELERATORS:
            results = map(self._run_on_gpu, tasks(self.bank, edges, GPU_PAIRS))
        else:
            results = self._run_on_workers(edges)
        checks, done = np.empty(len(edges.a), np.float32), 0
        for result in results:
            checks[done : done + len(result)] = result
            done += len(result)
            self.progress(stage, done, len(checks))
        return checks

    def _run_on_workers(self, edges: Edges) -> Iterator[Array]:
        with one_thread_each():
            yield from self.workers.map(
                _run, tasks(self.bank, edges, REMOTE_PAIRS if self.workers.remote else LOCAL_PAIRS)
            )

    def _run_on_gpu(self, task: Task) -> Array:
        slots, a, b = task
        function = "pairpick.pairing.check_torch:check_pairs"
        answer = torch_helper.call(
            function, packed=slots.view(np.uint8), a=a, b=b, device=self.device
        )
        return answer["checks"]
