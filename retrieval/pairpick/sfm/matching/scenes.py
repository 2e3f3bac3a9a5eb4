"""Splits a collection into scenes. Each gets its own model, coordinate frame and verdict."""

import re

import numpy as np

from pairpick.core.edges import Edges, components, number_by_size
from pairpick.store.catalog import Index
from pairpick_index import Array

# Two groups with no candidate pair of this score between them are taken for different scenes.
BETWEEN_MODELS = 1.0
# The fewest photos in a scene. A smaller group consists of strays from some other scene.
FEWEST_PHOTOS = 3


def find_scenes(index: Index, verified: Edges, tied: Edges) -> Array:
    """Returns (photos,) each photo's scene, with 0 for the largest.

    `tied` are further pairs that are known to lie in one scene.
    """
    count, pairs, sizes = len(index.photos), index.candidates, index.photos.facts["size"]
    group = components(verified, count)
    large = np.bincount(group)[group] >= FEWEST_PHOTOS
    # A walk that breaks at a bare wall goes on in the next file of the same camera.
    patterns = np.array([re.sub(r"\d(?=[^/]*$)", "0", name) for name in index.photos.names])
    times = np.abs(np.diff(index.photos.facts["time"]))
    goes_on = (sizes[1:] == sizes[:-1]).all(1) & (patterns[1:] == patterns[:-1]) & ~(times > 3600)
    hopeful = pairs.take(pairs.score >= BETWEEN_MODELS)
    links = Edges(
        np.r_[hopeful.a, np.flatnonzero(goes_on)], np.r_[hopeful.b, np.flatnonzero(goes_on) + 1]
    )
    links = links.take(large[links.a] & large[links.b])
    scene = components(Edges(*np.concatenate([verified, links, tied], axis=1)), count)
    large = np.bincount(scene)[scene] >= FEWEST_PHOTOS
    if not large.any():
        return np.zeros(count, int)
    # Each stray joins the scene of its best candidate, or else the largest.
    home = np.where(np.bincount(scene) >= FEWEST_PHOTOS, np.arange(scene.max() + 1), -1)
    home[home < 0] = np.bincount(scene).argmax()
    pairs = pairs.take(large[pairs.a] != large[pairs.b])
    pairs = pairs.take(np.argsort(pairs.score, kind="stable"))
    stray, other = np.where(large[pairs.a], (pairs.b, pairs.a), (pairs.a, pairs.b))
    home[scene[stray]] = scene[other]
    return number_by_size(home[scene])[index.leaders]
