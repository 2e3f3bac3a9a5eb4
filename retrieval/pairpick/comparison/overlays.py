"""Finds overlays: content that many different views have at one position in the frame.

A watermark, a date stamp or a bonnet gives the same features and patches in each photo that has it,
and says nothing about the place. These *common* features and patches are found in a sample of
views, and left out of every comparison.
"""

import numpy as np
from scipy.spatial import KDTree

from pairpick.core.records import FIXED_SIDE, GRID, Common, Features, Pooling
from pairpick.embedding.patches import Patches, shortened
from pairpick.geometry.linear import unit
from pairpick.store.catalog import Photos
from pairpick_index import Array

FEWEST_VIEWS = 8  # With fewer views, what they share may well be the scene itself.
# A feature is common if this many views have it. With fewer, a far landmark would count as an
# overlay.
SHARING = 4
# A feature recurs in another photo if its position is within NEAR of the frame, its orientation
# within TURN radians, and its descriptor's cosine above RECURRING. NEAR is how far text of one size
# moves between frames of different shapes.
NEAR, TURN, RECURRING = 0.04, 0.3, 0.9
# When the common features are first found, positions must agree within this smaller share of the
# frame. The far end of a street moves little between views, but more than this.
EXACT = 0.006
CARRIED = 4  # common features that a photo must have, for the space around them to be masked
# Where more than this share of the frame recurs, it is the scene itself, as from a tripod.
OVERLAY = 0.35
# A patch is common if its mean cosine with all the views' patches at its position is above this. A
# lower value takes in sky and floor.
COMMON_PATCH = 0.6


def find_common(photos: Photos, views: Array, pooling: Pooling | None) -> Common:
    """Finds the common features and mean patches of `views`, which must differ from each other."""
    if len(views) < FEWEST_VIEWS:
        return Common.none()
    found = dict(photos.features(views))
    sizes = photos.facts["thumbnail"][views]
    parts = [_placed(found[view], size) for view, size in enumerate(sizes)]
    places, vectors = map(np.concatenate, zip(*parts, strict=True))
    owner = np.repeat(np.arange(len(views)), [len(own) for own, _ in parts])
    i, j = (
        KDTree(places * (NEAR / EXACT, NEAR / EXACT, 1, 1)).query_pairs(1, output_type="ndarray").T
    )
    same = (owner[i] != owner[j]) & (np.einsum("ij,ij->i", vectors[i], vectors[j]) > RECURRING)
    i, j = np.r_[i[same], j[same]], np.r_[j[same], i[same]]
    others = np.bincount(np.unique(i * len(views) + owner[j]) // len(views), minlength=len(owner))
    common, patches = others >= SHARING - 1, Common.none().patches
    if pooling:
        total = sum(shortened(own, pooling).vectors for own in photos.patches(views))
        patches = np.asarray(total / len(views), np.float32)
    return Common(places[common], vectors[common].astype(np.float16), patches)


def _placed(features: Features, size: Array) -> tuple[Array, Array]:
    """Returns the features' (n, 4) positions and orientations, and their unit descriptors.

    The first are scaled so that a recurring feature lies within a distance of 1.
    """
    keypoints, angles = features.keypoints, features.keypoints[:, 3]
    places = keypoints[:, :2] / size / NEAR, np.cos(angles) / TURN, np.sin(angles) / TURN
    return np.column_stack(places).astype(np.float32), unit(features.descriptors.astype("f4"))


def overlay_of(common: Common, features: Features, size: Array) -> Array | None:
    """(FIXED_SIDE, FIXED_SIDE) bool around the common features that a photo has, if it has any."""
    if not len(common.places) or len(features.keypoints) < CARRIED:
        return None
    places, vectors = _placed(features, size)
    near = KDTree(places).sparse_distance_matrix(KDTree(common.places), 1, output_type="ndarray")
    cosines = np.einsum("ij,ij->i", vectors[near["i"]], common.descriptors[near["j"]], dtype="f4")
    if len(own := np.unique(near["i"][cosines > RECURRING])) < CARRIED:
        return None
    cells = np.moveaxis(np.indices((FIXED_SIDE, FIXED_SIDE))[::-1], 0, 2) + 0.5
    gaps = KDTree(places[own, :2]).query(cells / FIXED_SIDE / NEAR, distance_upper_bound=1)[0]
    return mask if (mask := np.isfinite(gaps)).mean() <= OVERLAY else None


def without_common(patches: Patches, common: Common) -> Patches:
    """Returns the patches with the common ones set to zero, so that they match nothing."""
    if not common.patches.size:
        return patches
    shared = np.einsum("ij,ij->i", patches.vectors, common.patches) > COMMON_PATCH
    if shared.sum() > OVERLAY * GRID**2:
        return patches
    return Patches(patches.token, patches.vectors * ~shared[:, None])
