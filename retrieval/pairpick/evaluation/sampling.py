"""Seeded samples of matching and non-matching pairs, without replacement."""

from typing import NamedTuple

import numpy as np

from pairpick.pairing.edges import decode, encode
from pairpick_index import Array


class Sample(NamedTuple):
    a: Array
    b: Array
    labels: Array  # 1 for a matching pair, 0 for another


def sample_negatives(
    positives: Array, photos: int, count: int, random: np.random.Generator
) -> Array:
    """Codes of `count` other pairs, drawn by their place in the triangle of all pairs."""
    starts = np.arange(photos) * np.arange(-1, photos - 1) // 2  # place of (0, b)
    a, b = decode(positives)
    taken = np.sort(starts[b] + a)
    drawn = random.choice(photos * (photos - 1) // 2 - len(taken), count, replace=False)
    places = drawn + np.searchsorted(taken - np.arange(len(taken)), drawn, side="right")
    second = np.searchsorted(starts, places, side="right") - 1
    return encode(places - starts[second], second)


def sample_pairs(
    positives: Array,
    photos: int,
    ratio: float,
    random: np.random.Generator,
    most: int | None = None,
) -> Sample:
    """`ratio` negatives for each positive. Where negatives run short, positives are left out."""
    spare = photos * (photos - 1) // 2 - len(positives)
    count = min(len(positives), max(int(spare / ratio), min(spare, 1)), most or len(positives))
    chosen = np.sort(random.choice(positives, count, replace=False))
    negatives = sample_negatives(positives, photos, min(spare, round(ratio * count)), random)
    labels = np.repeat([1, 0], [len(chosen), len(negatives)])
    return Sample(*decode(np.r_[chosen, np.sort(negatives)]), labels)
