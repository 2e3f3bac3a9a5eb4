import os
import signal
import socket
import threading

import numpy as np
import pytest
from commands import refused, scored
from distributed import LocalCluster, Worker

import pairpick
from pairpick.embedding.describing import BATCHES
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.arrays import load_model
from pairpick.store.catalog import read_index

MEETING = threading.Barrier(8)


def meet(_):
    """Ends only once eight tasks run at the same time."""
    return MEETING.wait(60)


@pytest.fixture
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "scheduler_port": 0}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as started:
        assert not isinstance(started.workers[0], Worker)  # each has a process of its own
        yield started


def assert_same_cameras(ours, local):
    """Nothing fixes a model's scale, so rounding in the solver moves it from run to run."""
    scale = np.linalg.norm(local.centres) / np.linalg.norm(ours.centres)
    np.testing.assert_allclose(scale * ours.centres, local.centres, atol=2e-3)


@pytest.mark.slow
def test_a_cluster_that_loses_workers_gives_one_machines_result(
    pan, cluster, tmp_path, monkeypatch
):
    monkeypatch.setitem(BATCHES, "cluster", 1)
    monkeypatch.setattr("pairpick.comparison.check.REMOTE_PAIRS", 4)
    victims = {"Describing photos": cluster.workers[0], "Checking pairs": cluster.workers[1]}

    def kill_once(stage, done, total):
        if stage in victims and 0 < done < total:
            os.kill(victims.pop(stage).pid, signal.SIGKILL)

    options = pairpick.BuildOptions(scheduler=cluster.scheduler_address)
    info = pairpick.build_index(pan.images, tmp_path / "index", options, progress=kill_once)
    assert not victims and info.device == "cluster"
    ours, local = (read_index(i).photos for i in (tmp_path / "index", pan.index))
    np.testing.assert_array_equal(ours.column("embeddings"), local.column("embeddings"))
    assert scored(tmp_path / "index", tmp_path) == scored(pan.index, tmp_path)


@pytest.mark.slow
def test_a_cluster_that_loses_workers_gives_one_machines_model(small, cluster, tmp_path):
    victims = {"Finding features": cluster.workers[0], "Matching": cluster.workers[1]}

    def kill_once(stage, done, total):
        if stage in victims and 0 < done < total:
            os.kill(victims.pop(stage).pid, signal.SIGKILL)

    options, build = (
        pairpick.MatchOptions(max_features=500),
        pairpick.BuildOptions(scheduler=cluster.scheduler_address),
    )
    pairpick.reconstruct(small / "images", tmp_path, options, build=build, progress=kill_once)
    ours, local = (load_model(folder / "sparse/0") for folder in (tmp_path, small / "out"))
    assert not victims
    assert_same_cameras(ours, local)


def test_an_address_without_a_scheduler(pan, tmp_path, monkeypatch):
    monkeypatch.setattr("pairpick.runtime.workers.CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = "-o", tmp_path / "index", "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}"
        assert "No Dask scheduler" in refused("build-index", pan.images, *flags)


def test_workers_that_join_later_get_tasks_at_once():
    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None, **options) as cluster,
        start_workers(cluster.scheduler_address) as workers,
    ):
        results = workers.map(meet, range(8))
        cluster.scale(8)
        assert sorted(results) == list(range(8))
