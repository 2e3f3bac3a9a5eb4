"""What an index keeps: a record for each photo, and the candidates among them."""

from dataclasses import dataclass, fields
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from pairpick_index import Array

# How photos are described. Raise it with any change to decoding, thumbnails, sketches, local
# features or pooling that keeps a new record from matching an old one.
DESCRIPTION_VERSION = 3
# By description, since an index keeps its own. An area, so that a panorama gets as much detail as a
# square. SIFT's time grows in step, and larger thumbnails find no better pairs.
THUMBNAIL_AREAS = {1: 320 * 240, 2: 240 * 180, 3: 240 * 180}
SKETCH_SIDE = 32  # cells; enough to tell a copy from the next frame, at 1 kB a photo
FIXED_SIDE = 128  # cells of a mask; about as fine as the previews that it is found on
UNCHECKED = -1.0
CONFIDENT = 7.0  # a check from which most pairs verify, and that unrelated photos hardly reach
BY_CHANCE = 5.0  # a check that unrelated photos reach, so it says nothing
FIRM = 12.0  # a check that chance hardly reaches even among thousands of like photos
SCENE = 10  # photos; a smaller group says too little of its own order and its usual pair
SAME_PLACE = 0.7  # the chance from which a photo is an answer; lower lets strangers in
LIKELY = 0.5  # the chance from which a pair is called that
GRID, TOKEN_WIDTH = 16, 384  # DINOv2's patches along a side, and the values of each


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


# See embedding.patches. A patch is the photo's mean, and its scale times 2-bit codes.
PATCHES = np.dtype(
    [
        ("token", "<f2", TOKEN_WIDTH),
        ("mean", "<f2", TOKEN_WIDTH),
        ("scales", "<f2", GRID**2),
        ("codes", "u1", (GRID**2, TOKEN_WIDTH // 4)),
    ]
)


# What is known of one pair of photos; see comparison.evidence.
EVIDENCE = np.dtype(
    [
        ("code", "<i8"),  # the two photos' numbers; see core.edges
        ("nominators", "u1"),  # Nominator bits
        ("check", "<f4"),  # about the number of consistent SIFT matches; or UNCHECKED
        ("mirror_check", "<f4"),  # the same with the second photo's mirror image
        ("token", "<f4"),  # these three are from comparison.patches, or NaN
        ("aligned", "<f4"),
        ("resemblance", "<f4"),
    ]
)


class Pooling(NamedTuple):
    """Fitted on a collection's patches; see embedding.patches."""

    axes: Array  # (TOKEN_WIDTH, width) that shorten a patch
    offset: Array  # (width,)
    centres: Array  # (centres, width) of the VLAD
    kept: Array  # (1,) how many of a patch's first values it pools


class Features(NamedTuple):
    """Strongest first."""

    keypoints: Array  # (n, 4) float32: x, y and size in thumbnail pixels, angle in radians
    descriptors: Array  # (n, dimensions)


class Extracted(NamedTuple):
    """What is kept of a photo's one decoding for a model."""

    features: Features
    picture: bytes  # an upright JPEG, for the points' colours and the report


@dataclass
class Record:
    facts: Array  # () FACTS
    sketch: Array  # (SKETCH_SIDE, SKETCH_SIDE) uint8, to find duplicates
    preview: bytes  # a small JPEG, so that reports don't need the photos
    features: Features | None  # None in an index made without reranking
    embedding: Array | None = None  # (dimensions,) float32, once the network has run
    patches: Array | None = None  # () PATCHES, if the network gives them


class Nominator(IntFlag):
    """What put a pair forward. The values are stored, so they never change."""

    EMBEDDING = 1
    VOTES = 2  # in indexes of format version 1
    GPS = 4
    TIME = 8
    ORDER = 16
    NEIGHBOURS = 32
    PATCHES = 64


@dataclass(frozen=True)
class Candidates:
    """One row a pair, each pair once."""

    a: Array  # int32 photo numbers, a < b
    b: Array
    score: Array  # float32, higher is better
    check: Array  # float32, about the number of consistent matches; or UNCHECKED
    nominators: Array  # uint8 Nominator bits
    chance: Array  # float32, of verifying in COLMAP; NaN without reranking
    overlap: Array  # float32, the chance of showing one place; NaN unless patches were compared

    def __len__(self) -> int:
        return len(self.a)

    def take(self, rows: Array) -> "Candidates":
        return Candidates(*(getattr(self, field.name)[rows] for field in fields(self)))


class Common(NamedTuple):
    """What many unlike photos have at one place of the frame; see comparison.common."""

    places: Array  # (features, 4) float32
    descriptors: Array  # (features, 128) float16 unit rows
    patches: Array  # (GRID², width) float32: the photos' mean patch at each place; or empty

    @classmethod
    def none(cls) -> "Common":
        return cls(np.empty((0, 4), "f4"), np.empty((0, 128), "f2"), np.empty((0, 0), "f4"))


class FixedContent(NamedTuple):
    """What stays in one place of the frame, whatever the camera looks at."""

    masks: Array  # (cameras, FIXED_SIDE, FIXED_SIDE) bool, stretched over the upright photo
    mask_of: Array  # (photos,) int32: each photo's row of `masks`, or -1
    common: Common

    @classmethod
    def none(cls, photos: int) -> "FixedContent":
        masks = np.zeros((0, FIXED_SIDE, FIXED_SIDE), bool)
        return cls(masks, np.full(photos, -1, np.int32), Common.none())

    def mask(self, photo: int) -> Array | None:
        return self.masks[self.mask_of[photo]] if self.mask_of[photo] >= 0 else None


@dataclass(frozen=True)
class Findings:
    """What ranking has found out about a collection as a whole."""

    originals: Array  # (photos,) int32: the photo that each one duplicates, else itself
    leaders: Array  # (photos,) int32: the photo that stands for all those of its burst
    mirrored: Array  # (photos,) bool: upright, it is a mirror image of its scene's other photos
    visits: Array  # (photos,) int32: see ranking.visits
    projection: Array  # see photos.projection; empty without reranking
    fixed: FixedContent
    look_alikes: Array  # sorted codes of the candidates suspected of showing two places
    pooling: Pooling | None  # for a network that gives patches
    fc7: Array  # (the embeddings' width, its own) float32: see embedding.fc7; or empty
    place_links: (
        Array  # sorted codes of the pairs that surely show one place; see comparison.places
    )
    impostors: Array  # (photos,) float32: how well other places match around each; or NaN
    calibration: Array  # from a checkpoint: what is added to the chance's weights; or empty
    changed: int  # photos added or removed since fc7 was fitted
    pooled_vectors: Array  # (photos, width) float16 after fc7; empty without patches
    evidence: Array  # EVIDENCE of every pair that was nominated, which a growing index goes on from
