"""Worker processes: the same result with any number of them, and none left behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from commands import ok, scored
from pictures import strip
from threadpoolctl import threadpool_info, threadpool_limits

import pairpick
from pairpick.api.boundary import public
from pairpick.core.records import DESCRIPTION_VERSION
from pairpick.embedding.describing import BATCHES, Describer
from pairpick.embedding.networks import QUICK_NETWORK, find_network
from pairpick.photos.reading import PhotoFile, Wanted, file_key
from pairpick.runtime import processes, workers
from pairpick.runtime.shared import one_numpy_thread
from pairpick.store.catalog import read_index
from pairpick.store.hdf5 import DamagedIndex, reading

ORPHANS = """
import time
from pairpick.runtime import workers
workers.process_count = lambda: 2
with workers.start_workers(photos=1000) as pool:
    results = pool.map(time.sleep, [0, 0, 600, 600])
    print(next(results), next(results), flush=True)
    list(results)
"""


@pytest.fixture
def with_processes(monkeypatch):
    """Sets their number, for work of any size."""
    monkeypatch.setattr(workers, "PHOTOS_FOR_PROCESSES", 1)
    return lambda count: monkeypatch.setattr(workers, "process_count", lambda: count)


def process_of(_):
    return os.getpid()


def damaged(folder):
    with reading(folder, "shard.h5"):
        pass


def test_only_much_work_starts_processes(monkeypatch):
    monkeypatch.setattr(workers, "process_count", lambda: 2)
    for photos, apart in ((10, False), (1000, True)):
        with workers.start_workers(photos=photos) as pool:
            others = set(pool.map(process_of, range(4))) - {os.getpid()}
        assert bool(others) == apart and not any(map(psutil.pid_exists, others))


@pytest.mark.slow
def test_an_index_and_its_answers_are_the_same_with_any_number_of_workers(with_processes, tmp_path):
    images, results = tmp_path / "in", []
    for seed, scene in enumerate("ab"):  # two scenes, which the judge takes side by side
        strip(images, [f"{scene}/{n}.jpg" for n in range(6)], seed=100 * seed, step=80)
    for count in (1, 2, 8):
        with_processes(count)
        ok("build-index", images, "-o", index := tmp_path / str(count))
        answers = ok("query", index, images / "a", "--json").out
        results.append((read_index(index).evidence.tobytes(), scored(index, tmp_path), answers))
    assert results[0] == results[1] == results[2] and results[0][2]


@pytest.mark.slow
def test_a_model_from_processes_is_that_from_threads(with_processes, small, tmp_path):
    with_processes(2)
    ok("reconstruct", small / "images", "-o", tmp_path, "--max-features", 500)
    ours, threads = (folder / "sparse/0/points3D.bin" for folder in (tmp_path, small / "out"))
    assert ours.read_bytes() == threads.read_bytes()


def test_a_killed_worker_gives_one_line_and_an_error_keeps_its_kind(with_processes, tmp_path):
    with_processes(2)
    with workers.start_workers(photos=1) as pool:
        with pytest.raises(DamagedIndex, match=r"^The index .* shard\.h5 can't be read"):
            list(pool.map(damaged, [tmp_path]))
        with pytest.raises(pairpick.PairpickError, match=r"^The process .* was killed[^\n]*$"):
            list(pool.map(signal.raise_signal, [signal.SIGKILL]))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_busy_workers_end_with_their_parent(how):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", handler + ORPHANS], **pipes) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.send_signal(how)
    alive = psutil.wait_procs(children, 30)[1]
    assert len(children) == 2 and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.mark.parametrize(("limit", "count"), [("max", 16), (2 << 30, 4), (1 << 29, 1)])
def test_a_containers_memory_bounds_the_workers(tmp_path, monkeypatch, limit, count):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(processes, "MEMORY_LIMITS", [tmp_path / "memory.max", tmp_path / "none"])
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 << 30))
    assert processes.process_count() == count


def test_the_pipeline_for_a_gpu_gives_the_cpus_records_in_order(pan, monkeypatch):
    """The network itself runs on the CPU here."""
    files = [PhotoFile(path) for path in sorted(pan.images.iterdir())[:6]]
    files.insert(2, PhotoFile(Path(__file__)))
    describer = Describer(find_network(QUICK_NETWORK), "cpu", Wanted(DESCRIPTION_VERSION, False))
    known = {file_key(files[3])}
    with workers.start_workers() as pool:
        plain = list(describer.readings(files, pool, known))
        monkeypatch.setitem(BATCHES, "cuda", 2)
        monkeypatch.setattr(Describer, "device", "cuda")
        fed = list(describer.readings(files, pool, known))
    assert [bool(own.record) for own in fed] == [True, True, False, False, True, True, True]
    for ours, theirs in zip(fed, plain, strict=True):
        assert (ours.key, ours.failure) == (theirs.key, theirs.failure)
        if ours.record:
            np.testing.assert_array_equal(ours.record.embedding, theirs.record.embedding)


def test_an_index_is_the_same_whatever_threads_blas_has(pan, tmp_path, monkeypatch):
    monkeypatch.setattr("pairpick.embedding.fc7.FEWEST_PAIRS", 1)
    found = []
    for count in (1, 2):
        with threadpool_limits(count, "blas"):
            verdict = pairpick.write_pairs(pan.images, tmp_path / f"{count}.txt")
        index = read_index(Path(verdict.index))
        found.append((index.fc7.tobytes(), index.candidates.score.tobytes()))
    assert found[0] == found[1] and found[0][0]


def test_every_public_function_has_one_numpy_thread_and_leaves_faiss_its_own():
    def threads():
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return {("faiss" in pool["filepath"], pool["num_threads"]) for pool in pools}

    with threadpool_limits(2, "blas"):
        before = threads()
        assert public(threads)() == {(own, count if own else 1) for own, count in before}
        assert threads() == before


def test_a_limit_on_threads_is_undone_by_another_thread_than_set_it():
    def numpy_threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before = numpy_threads()
        other.submit(one_numpy_thread().__enter__).result()
        with one_numpy_thread():
            other.submit(one_numpy_thread().__exit__).result()
            assert numpy_threads() <= {1}  # Apple's BLAS has no pool to limit.
        assert numpy_threads() == before
