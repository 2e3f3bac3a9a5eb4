import numpy as np
import pytest
import torch

from pairpick.comparison import check
from pairpick.comparison.bank import open_bank
from pairpick.store.catalog import read_index
from pairpick_index import Neighbours, in_batches, torch_search
from pairpick_index.kinds import choose_kind
from pairpick_index.search import search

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
