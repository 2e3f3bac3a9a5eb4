"""Pairs with known overlap boxes: warped crops of one photo, and labelled real pairs."""

from typing import NamedTuple

import numpy as np

from pairpick.evaluation.labels import Labels
from pairpick.overlap.boxes import box_upright, window_overlaps
from pairpick.pairing.edges import decode
from pairpick.photos.warps import random_window, relit, view_through
from pairpick_index import Array

SMALLEST_WINDOW, LARGEST_WINDOW = 0.35, 0.85  # of the photo's side
SMALLEST_BOX = 0.1  # of a crop's area; a sliver is neither an overlap nor the lack of one


class Crops(NamedTuple):
    a: Array
    b: Array
    boxes: Array | None  # (2, 4) exact


def warped_crops(
    pixels: Array, size: tuple[int, int], random: np.random.Generator, overlapping: bool = True
) -> Crops:
    largest = LARGEST_WINDOW if overlapping else 0.5
    while True:
        windows = [random_window(random, SMALLEST_WINDOW, largest) for _ in range(2)]
        boxes = window_overlaps(*windows)
        smaller = 0 if boxes is None else (boxes[:, 2:] - boxes[:, :2]).prod(1).min()
        if smaller >= SMALLEST_BOX if overlapping else boxes is None:
            a, b = (relit(view_through(pixels, window, size), random) for window in windows)
            return Crops(a, b, boxes)


def boxed_pairs(labels: Labels, facts: Array) -> tuple[Array, Array]:
    """(pairs, 2) photos, and (pairs, 2, 4) boxes in shares of the upright photos.

    `facts` has each photo's FACTS, or None for one that can't be read.
    """
    pairs, boxes = [], []
    for *pair, stored in zip(*decode(labels.codes), labels.boxes, strict=True):
        if np.isfinite(stored).all() and all(facts[photo] is not None for photo in pair):
            pairs.append(pair)
            boxes.append(list(map(box_upright, stored, facts[pair])))
    return np.array(pairs, int).reshape(-1, 2), np.array(boxes, float).reshape(-1, 2, 4)
