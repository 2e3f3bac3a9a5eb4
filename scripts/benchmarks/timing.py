"""Wall time, CPU time and peak memory of a command and the processes that it starts."""

import resource
import subprocess
import sys
import time
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds
    memory: float  # GB resident, summed over the processes
    output: str


def _children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def run_python(*arguments: object, statuses: Container[int] = (0,)) -> Cost:
    cpu, start, peak = _children_cpu(), time.perf_counter(), 0
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while True:
        try:
            output, errors = process.communicate(timeout=0.2)
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):  # one ended while it was being measured
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
    if process.returncode not in statuses:
        sys.exit(f"{command} failed:\n{errors}")
    return Cost(time.perf_counter() - start, _children_cpu() - cpu, peak / 1e9, output)


def run_pairpick(*arguments: object, statuses: Container[int] = (0,)) -> Cost:
    return run_python("-m", "pairpick", *arguments, statuses=statuses)
