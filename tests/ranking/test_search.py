from unittest import mock

import faiss
import numpy as np
import pytest
import torch

from pairpick.comparison import check
from pairpick.comparison.bank import open_bank
from pairpick.store.catalog import read_index
from pairpick_index import Neighbours, in_batches, torch_search
from pairpick_index.kinds import build_lists, choose_kind
from pairpick_index.search import Finder, search

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def clustered(count, dimensions):
    random = np.random.default_rng(0)
    centres = random.normal(size=(count // 40, dimensions))
    return np.float32(centres.repeat(40, 0) + 0.5 * random.normal(size=(count, dimensions)))


def true_neighbours(vectors, k):
    table = torch.tensor(vectors).double()
    return [part.numpy() for part in torch.cdist(table, table).topk(k, largest=False)]


def recall(found, true):
    return np.mean([np.isin(t, f) for t, f in zip(true, found, strict=True)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "width"), [("exact", 32), ("ivf", 32), ("compressed", 600)])
def test_each_kind_of_index_finds_the_neighbours_and_knows_its_recall(kind, width, device):
    vectors = clustered(2000, width)
    found = search(vectors, vectors, 10, kind, gpu=device != "cpu")
    distances, ids = true_neighbours(vectors, 10)
    assert (found.kind, found.device) == (kind, device)
    assert recall(found.neighbours.ids, ids) == pytest.approx(found.recall, abs=0.02)
    assert found.recall >= 0.95
    np.testing.assert_allclose(found.neighbours.distances[:, 1], distances[:, 1], rtol=0.3)


def test_the_kind_follows_the_size():
    sizes = (1000, 512), (1_000_000, 512), (10_000_000, 512), (200_000, 4096)
    assert [choose_kind(*size) for size in sizes] == ["exact", "ivf", "compressed", "compressed"]


@pytest.mark.parametrize("kind", ["exact", "ivf", "compressed"])
def test_k_may_exceed_a_tiny_collection(kind):
    vectors = np.float32([[0, 0], [3, 4], [0, 1]])
    found = search(vectors, vectors, 50, kind).neighbours.without(np.arange(3))
    assert found.ids[0].tolist() == [2, 1] and found.distances[0].tolist() == [1, 5]


def test_the_query_is_dropped_by_id_not_by_place():
    ids = np.array([[1, 0], [0, 2], [2, -1]])
    assert Neighbours(ids, np.zeros((3, 2))).without(np.arange(3)).ids.tolist() == [[1], [0], [-1]]


@pytest.mark.parametrize("device", DEVICES)
def test_search_in_torch_is_exact_in_blocks(device):
    vectors = clustered(400, 16)
    found = torch_search.search(vectors, vectors, 5, device, block=400 * 7)
    distances, ids = true_neighbours(vectors, 5)
    assert (found.ids == ids).all()
    np.testing.assert_allclose(found.distances, distances, atol=0.01)


def test_running_out_of_memory_shrinks_the_batch():
    def work(rows):
        if rows.stop - rows.start > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return list(range(10)[rows])

    room = 3
    assert in_batches(work, 7, 8) == [[0, 1], [2, 3], [4, 5], [6]]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        in_batches(work, 7, 8)


@pytest.mark.parametrize("device", DEVICES)
def test_the_batched_check_equals_the_plain_one(pan, device):
    index = read_index(pan.index)
    with open_bank(index.photos.features, index.projection) as bank:
        slots = bank.read(np.arange(12))
    slots["count"][[2, 3, 4]] = 0, 1, 40
    a, b = np.triu_indices(12, 1)
    plain = check.check_pairs(slots, a, b).checks
    batched = check.check_pairs(slots, a, b, device=device).checks
    assert plain.max() > 30
    np.testing.assert_allclose(batched, plain, rtol=0.01, atol=0.01)


def stand_in_for_a_gpu(monkeypatch):
    """Copies on the CPU, which run all of the code around FAISS's own GPU kernels."""
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    for name in ("index_cpu_to_all_gpus", "index_gpu_to_cpu"):
        monkeypatch.setattr(faiss, name, faiss.clone_index, raising=False)


@pytest.mark.parametrize("share", [0.001, 0.1, 0.9, 1])
@pytest.mark.parametrize("device", DEVICES)
def test_an_open_index_on_a_gpu_leaves_out_the_same_photos(monkeypatch, device, share):
    if device == "cpu":
        stand_in_for_a_gpu(monkeypatch)
    vectors, among = clustered(2400, 16), np.random.default_rng(1).random(2400) < share
    held = Finder(vectors, gpu=True)
    found, plain = (own.nearest(vectors[:50], 8, among).ids for own in (held, Finder(vectors)))
    assert held.device == "cuda" and recall(found, plain) > 0.99 and among[found[found >= 0]].all()


@pytest.mark.parametrize("compressed", [False, True])
def test_lists_that_are_built_on_a_gpu_hold_every_vector(monkeypatch, compressed):
    stand_in_for_a_gpu(monkeypatch)
    monkeypatch.setattr(faiss, "index_gpu_to_cpu", back := mock.Mock(wraps=faiss.clone_index))
    lists = build_lists(vectors := clustered(2000, 32), compressed, gpu=True)
    assert back.called and (lists.search(vectors, 1)[1][:, 0] == np.arange(2000)).mean() > 0.99
