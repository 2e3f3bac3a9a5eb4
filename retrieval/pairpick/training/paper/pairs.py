"""The pairs that training and validation see, and their pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.core.edges import decode, encode
from pairpick.core.recipes import Recipe
from pairpick.evaluation.labels import Sample, sample_pairs
from pairpick.training.scenes import Scene
from pairpick_index import Array

# The fewest photos to validate on. A scene that can't spare as many trains on all its photos.
MIN_VALIDATION = 6


@dataclass(frozen=True)
class Split:
    """A scene's pairs for training and for validation. No photo is in both sets."""

    scene: Scene
    training: Sample
    validation: Sample


class Batch(NamedTuple):
    split: Split
    pairs: Sample


def split_scene(scene: Scene, recipe: Recipe, random: np.random.Generator) -> Split:
    photos = random.permutation(np.flatnonzero(scene.readable))
    held = round(recipe.validation * len(photos))
    held *= held >= MIN_VALIDATION
    training = _among(scene, photos[held:], recipe.negatives, random, recipe.max_positives)
    return Split(scene, training, _among(scene, photos[:held], 1.0, random, None))


def _among(
    scene: Scene, photos: Array, ratio: float, random: np.random.Generator, most: int | None
) -> Sample:
    assert scene.labels is not None
    place = np.full(len(scene.readable), -1)
    place[photos] = np.arange(len(photos))
    a, b = (place[side] for side in decode(scene.labels.codes))
    positives = np.sort(encode(a, b)[(a >= 0) & (b >= 0)])
    sample = sample_pairs(positives, len(photos), ratio, random, most)
    return Sample(photos[sample.a], photos[sample.b], sample.labels)


def epoch_batches(
    splits: Sequence[Split], recipe: Recipe, random: np.random.Generator
) -> list[Batch]:
    """Returns shuffled batches that hold every training pair once."""
    batches = []
    for split in splits:
        pairs = split.training
        rows = random.permutation(len(pairs.labels))
        for start in range(0, len(rows), recipe.batch):
            part = rows[start : start + recipe.batch]
            batches.append(Batch(split, Sample(*(column[part] for column in pairs))))
    return [batches[number] for number in random.permutation(len(batches))]


def sides(scene: Scene, pairs: Sample) -> tuple[Array, Array]:
    """Returns all the pairs' first photos followed by their second ones, and a mask of the grey.

    Both photos of a pair go in as greyscale if either is.
    """
    return np.r_[pairs.a, pairs.b], np.tile(scene.grey[pairs.a] | scene.grey[pairs.b], 2)


def views(scene: Scene, photos: Array, grey: Array) -> Iterator[Array]:
    """Yields each photo as (side, side, 3) uint8, in greyscale where `grey` says so."""
    for photo, as_grey in zip(photos, grey, strict=True):
        pixels = np.asarray(scene.pixels[photo])
        if as_grey:
            pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        yield pixels
