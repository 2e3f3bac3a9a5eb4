"""What the index keeps about one photo. It depends only on that photo and the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pairpick_index import Array

SKETCH_SIDE = 32

FACTS = np.dtype(
    [
        ("key", "S32"),  # start of the hex SHA-256 of the file and its mask
        ("size", "<i4", 2),  # width and height as stored
        ("orientation", "u1"),
        ("thumbnail", "<i4", 2),  # width and height of the upright frame that keypoints are in
        ("position", "<f8", 2),  # latitude and longitude in degrees, or NaN
        ("time", "<f8"),  # seconds on the camera's clock, or NaN
        ("blank", "?"),
    ]
)


class Features(NamedTuple):
    """Strongest first."""

    keypoints: Array  # (n, 4) float32: x, y and size in thumbnail pixels, angle in radians
    descriptors: Array  # (n, dimensions)


@dataclass
class Record:
    facts: Array  # () FACTS
    sketch: Array  # (SKETCH_SIDE, SKETCH_SIDE) uint8, to find duplicates
    preview: bytes  # a small JPEG, so that reports don't need the photos
    features: Features | None  # None in an index made without reranking
    embedding: Array | None = None  # (dimensions,) float32, once the network has run
