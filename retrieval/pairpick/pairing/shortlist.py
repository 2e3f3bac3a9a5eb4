"""The embedding's nearest neighbours, on whichever device can search."""

from pairpick.helper import Message, torch_helper
from pairpick.pairing.checker import ACCELERATORS
from pairpick_index import Array, Neighbours
from pairpick_index.gpu import gpu_count
from pairpick_index.search import Search, search


def nearest(
    vectors: Array, queries: Array, k: int, kind: str, asked_device: str, torch_device: str
) -> Search:
    if torch_device in ACCELERATORS and gpu_count() == 0 and kind in ("auto", "exact"):
        function = "pairpick.embedding.inference:search"
        found: Message = torch_helper.call(
            function, vectors=vectors, queries=queries, k=k, device=torch_device
        )
        return Search(Neighbours(found["ids"], found["distances"]), "exact", torch_device, 1.0)
    return search(vectors, queries, k, kind, gpu=asked_device != "cpu")


def similarity(distances: Array) -> Array:
    """In (0, 1], higher for nearer embeddings, whether or not they are unit vectors."""
    return 1 / (1 + distances)
