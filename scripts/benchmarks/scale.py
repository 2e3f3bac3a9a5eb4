"""Search and the graph stage, on a million made-up photos.

usage: scripts/benchmark scale [vectors|fc7|graph ...]
"""

import json
import sys
import time

import numpy as np
from timing import run_python

from pairpick_index import Array

K = 20
SAMPLE = 1000
PER_CLUSTER = 200
VECTORS = {"vectors": (1_000_000, 512), "fc7": (200_000, 4096)}
GRAPH_PHOTOS, GRAPH_EDGES = 1_000_000, 20_000_000


def clustered(count: int, dimensions: int) -> Array:
    """Unit vectors in shuffled clusters, each as wide as 0.7 of its distance from the origin.

    As with embeddings, most of the variance lies in a minority of the directions.
    """
    random = np.random.default_rng(0)
    spread = (np.arange(dimensions, dtype=np.float32) + 20) ** -0.75
    centres = random.standard_normal((count // PER_CLUSTER, dimensions), np.float32)
    vectors = np.empty((count, dimensions), np.float32)
    for block in np.array_split(vectors, count // 5000):
        block[:] = 0.7 * random.standard_normal(block.shape, np.float32)
        block += centres[random.integers(len(centres), size=len(block))]
        block *= spread
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return vectors


def search_all(count: int, dimensions: int) -> dict[str, object]:
    from pairpick_index.search import search

    vectors, start = clustered(count, dimensions), time.perf_counter()
    found = search(vectors, vectors, K + 1)
    seconds = time.perf_counter() - start
    rows, start = np.random.default_rng(7).choice(count, SAMPLE, replace=False), time.perf_counter()
    exact = search(vectors, vectors[rows], K + 1, "exact").neighbours.ids
    exact_seconds = (time.perf_counter() - start) * count / SAMPLE
    hits = [
        np.isin(t[t != r], found.neighbours.ids[r]).mean() for t, r in zip(exact, rows, strict=True)
    ]
    return {
        "index": found.kind,
        "device": found.device,
        f"recall@{K}": np.mean(hits),
        "seconds": seconds,
        "exact seconds, estimated": exact_seconds,
        "speed-up": exact_seconds / seconds,
    }


def rank_graph() -> dict[str, object]:
    from pairpick.core.edges import decode, encode
    from pairpick.core.records import Candidates
    from pairpick.pairs.budget import holding_together
    from pairpick.photos.context import Clips

    random, per_photo = np.random.default_rng(0), GRAPH_EDGES // GRAPH_PHOTOS
    a = np.repeat(np.arange(GRAPH_PHOTOS), per_photo)
    steps = np.arange(len(a)) % per_photo * 10 + random.integers(1, 11, len(a))
    edges = decode(np.sort(encode(a, (a + steps) % GRAPH_PHOTOS)))
    checks = random.exponential(10, len(a)).astype(np.float32)
    candidates = Candidates(
        *edges, checks + 1, checks, np.ones(len(a), np.uint8), checks / 99, checks * np.nan
    )
    start = time.perf_counter()
    ranking = holding_together(candidates, Clips(np.zeros(GRAPH_PHOTOS, int), np.unique(a)))
    return {"edges": len(ranking.rows), "seconds": time.perf_counter() - start}


def main(parts: list[str]) -> None:
    if parts[:1] == ["--alone"]:
        print(json.dumps(search_all(*VECTORS[parts[1]]) if parts[1] in VECTORS else rank_graph()))
        return
    if set(parts) - {*VECTORS, "graph"}:
        sys.exit(__doc__)
    for part in parts or [*VECTORS, "graph"]:
        cost = run_python(__file__, "--alone", part)  # whose peak memory is then the part's
        print(f"{part}: {cost.output.strip()}, {cost.memory:.2f} GB", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
