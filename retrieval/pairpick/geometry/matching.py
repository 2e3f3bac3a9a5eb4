"""Mutual nearest-neighbour matching, for thumbnails and whole photos, in numpy and in torch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# The number of similarities to compute at once, small enough to stay in a core's cache.
BLOCK_CELLS = 1 << 18


class Nearest(NamedTuple):
    """The nearest neighbour of each feature of a pair's first photo. Each is (pairs, features)."""

    partner: Any  # the most similar feature of the second photo
    best: Any  # its dot product
    second: Any  # the next best dot product
    mutual: Any  # bool: no other feature of the first photo is more like the partner


def nearest(
    a: Any,
    b: Any,
    arrays: Any = np,
    block: int = 0,
    window: Callable[[slice], slice] = lambda _: slice(0, None),
) -> Nearest:
    """Matches the descriptors `a` to `b`, both (pairs, features, dimensions) floats.

    `arrays` is the module that they belong to: numpy or torch. `block` features of `a` are compared
    at once. `window` maps each such slice of `a` to the slice of `b` to search.
    """
    block = block or max(16, BLOCK_CELLS // b.shape[1])
    pair, parts = arrays.arange(len(a), device=a.device)[:, None], []
    best_of_b = arrays.full_like(b[..., 0], -math.inf)
    for start in range(0, a.shape[1], block):
        columns = window(rows := slice(start, start + block))
        similarity = a[:, rows] @ b[:, columns].mT
        best_of_b[:, columns] = arrays.maximum(best_of_b[:, columns], arrays.amax(similarity, 1))
        partner, own = similarity.argmax(2), arrays.arange(similarity.shape[1], device=a.device)
        best = similarity[pair, own, partner]
        similarity[pair, own, partner] = -math.inf
        parts.append((partner + columns.start, best, arrays.amax(similarity, 2)))
    partner, best, second = (arrays.concatenate(part, 1) for part in zip(*parts, strict=True))
    return Nearest(partner, best, second, best >= best_of_b[pair, partner])
