"""What an index stores: a record for each photo, and the candidate pairs among the photos."""

from dataclasses import dataclass, fields
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from pairpick_index import Array

# The version of the way that photos are described. Raise it with any change to decoding,
# thumbnails, sketches, local features or pooling that keeps a new record from matching an old one.
DESCRIPTION_VERSION = 3
# Pixels in the thumbnail that SIFT runs on, by description version, since an index keeps the
# version that it was built with. The size is an area so that a panorama gets as much detail as a
# square photo. SIFT's time grows in proportion, and larger thumbnails find no better pairs.
THUMBNAIL_AREAS = {1: 320 * 240, 2: 240 * 180, 3: 240 * 180}
# The side of a sketch, the tiny grey copy by which duplicates are found. This is enough to tell a
# duplicate from a video's next frame, and takes 1 kB for each photo.
SKETCH_SIDE = 32
# The side, in cells, of a mask of fixed content (see `comparison/fixed.py`). It is about as fine as
# the previews that the mask is found on.
FIXED_SIDE = 128
# A pair's *check* is about the number of geometrically consistent SIFT matches between its two
# thumbnails (see `comparison/check.py`). The next four constants are on that scale.
UNCHECKED = -1.0
CONFIDENT = 7.0  # From here on most pairs verify, and unrelated photos hardly get so far.
BY_CHANCE = 5.0  # Unrelated photos reach this, so it proves nothing.
FIRM = 12.0  # This is hardly reached by chance, even among thousands of similar photos.
# The fewest photos that count as a scene. A smaller group says too little about its own capture
# order, and about what its typical pair is like.
SCENE = 10
# The probability of showing the query's place from which a photo is an answer. A lower one accepts
# more queries whose place is not in the index.
SAME_PLACE = 0.7
LIKELY = 0.5  # the probability from which a pair is called likely
GRID, TOKEN_WIDTH = 16, 384  # DINOv2's patches along a side, and each token's dimensions


FACTS = np.dtype(
    [
        ("key", "S32"),  # start of the hex SHA-256 of the file and its mask
        ("size", "<i4", 2),  # width and height as stored
        ("orientation", "u1"),
        # The width and height of the upright thumbnail, in whose pixels the keypoints are given.
        ("thumbnail", "<i4", 2),
        ("position", "<f8", 2),  # latitude and longitude in degrees, or NaN
        ("time", "<f8"),  # seconds on the camera's clock, or NaN
        ("blank", "?"),
    ]
)


# A photo's DINOv2 tokens, quantised (see `embedding/patches.py`). A patch is restored as the
# photo's `mean`, plus the patch's scale times the levels that its 2-bit codes stand for.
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
        ("mirror_check", "<f4"),  # the check with the second photo mirrored
        # This and the next two are from `compare` in `comparison/patches.py`, or NaN.
        ("token", "<f4"),
        ("aligned", "<f4"),
        ("resemblance", "<f4"),
    ]
)


class Pooling(NamedTuple):
    """The PCA and VLAD centres fitted on a collection's patches; see `embedding/patches.py`."""

    axes: Array  # (TOKEN_WIDTH, width) the PCA that reduces a patch's dimensions
    offset: Array  # (width,)
    centres: Array  # (centres, width) of the VLAD
    kept: Array  # (1,) how many of a reduced patch's leading dimensions the VLAD pools


class Features(NamedTuple):
    """A photo's local features, strongest first."""

    keypoints: Array  # (n, 4) float32: x, y and size in thumbnail pixels, angle in radians
    descriptors: Array  # (n, dimensions)


class Extracted(NamedTuple):
    """What a reconstruction keeps of a photo, so that it is decoded only once."""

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
    """The signals that proposed a pair as a candidate. The values are stored, so never change."""

    EMBEDDING = 1
    VOTES = 2  # in indexes of format version 1
    GPS = 4
    TIME = 8
    ORDER = 16
    NEIGHBOURS = 32
    PATCHES = 64  # only in indexes that an earlier release built


@dataclass(frozen=True)
class Candidates:
    """The candidate pairs. Each array has one row for each pair, and no pair appears twice."""

    a: Array  # int32 photo numbers, a < b
    b: Array
    score: Array  # float32, higher is better
    check: Array  # float32, about the number of consistent matches; or UNCHECKED
    nominators: Array  # uint8 Nominator bits
    chance: Array  # float32, the probability that COLMAP verifies it; NaN without reranking
    # float32, the probability that the two show one place; NaN unless patches were compared
    overlap: Array

    def __len__(self) -> int:
        return len(self.a)

    def take(self, rows: Array) -> "Candidates":
        return Candidates(*(getattr(self, field.name)[rows] for field in fields(self)))


class Common(NamedTuple):
    """The features and patches that many different views have at the same position in the frame.

    See `comparison/overlays.py`.
    """

    places: Array  # (features, 4) float32: each feature's scaled position and orientation
    descriptors: Array  # (features, 128) float16 unit rows
    patches: Array  # (GRID², width) float32: the photos' mean patch at each position; or empty

    @classmethod
    def none(cls) -> "Common":
        return cls(np.empty((0, 4), "f4"), np.empty((0, 128), "f2"), np.empty((0, 0), "f4"))


class FixedContent(NamedTuple):
    """Content that stays at one position in the frame, whatever the camera looks at."""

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
    leaders: Array  # (photos,) int32: the photo that represents each one's burst in pairing
    # (photos,) bool: whether the upright photo is mirrored, relative to the rest of its scene
    mirrored: Array
    visits: Array  # (photos,) int32: see ranking.visits
    projection: Array  # the PCA of SIFT descriptors (photos.projection); empty without reranking
    fixed: FixedContent
    look_alikes: Array  # sorted codes of the candidates suspected of showing two places
    pooling: Pooling | None  # for a network that gives patches
    fc7: Array  # (input width, output width) float32: see embedding.fc7; or empty
    # sorted codes of the pairs that surely show one place; see comparison.places
    place_links: Array
    # (photos,) float32: how well photos of other places match each photo and its neighbours; or NaN
    impostors: Array
    # A checkpoint's offsets to PLACE_WEIGHTS in `comparison/chances.py`; or empty.
    calibration: Array
    changed: int  # photos added or removed since fc7 was fitted
    pooled_vectors: Array  # (photos, width) float16 after fc7; empty without patches
    # An EVIDENCE row for every pair that was nominated. An incremental build starts from these.
    evidence: Array
