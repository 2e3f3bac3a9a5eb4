"""A second, closer look at the pairs that might join groups: larger thumbnails, more features."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pairpick.comparison.bank import compact, slot_type
from pairpick.comparison.check import Checked, Checker, check_pairs
from pairpick.comparison.overlays import NEAR
from pairpick.core.edges import Edges, components, encode, ranks
from pairpick.core.records import CONFIDENT, Candidates, Features
from pairpick.photos.features import CLOSER_FEATURES
from pairpick.photos.reading import PhotoFile, closer_features
from pairpick_index import Array

# A closer look costs about four times as much as a photo's first one. So at most FEWEST_PHOTOS
# photos get one, or SHARE of the new photos if that is more.
FEWEST_PHOTOS, SHARE = 48, 0.04
EACH = 4  # In an update, FEWEST_PHOTOS is cut to this many for each photo that the index gains.
MOST_PHOTOS = 2000  # The overall limit. These photos' features are held in memory, at 400 kB each.
# The least chance of verifying at which a pair gets a closer look. A lower one spends the time on
# photos of other scenes.
LEAST_CHANCE = 0.004
TRIES = 15  # A group tries this many pairs, times the square root of its size.
# The closer check must reach this many times CONFIDENT, since with more features, unrelated photos
# agree more by chance.
SURE = 1.3
INFLATION = 3.0  # about the ratio of a pair's closer check to that of its thumbnails


def worth_a_look(candidates: Candidates, asking: Array, count: int) -> Edges:
    """Returns the likeliest pairs between groups, sorted by code.

    A group is a connected component of the confident pairs. The budget goes to each group's best
    pairs first.
    """
    edges = Edges(candidates.a, candidates.b)
    group = components(edges.take(candidates.check >= CONFIDENT), count)
    # In a collection of up to FEWEST_PHOTOS, every photo can have a closer look.
    least = LEAST_CHANCE * (1 - FEWEST_PHOTOS / count)
    hopeful = (group[edges.a] != group[edges.b]) & (candidates.chance >= least)
    rows = np.flatnonzero(hopeful & (np.isin(edges.a, asking) | np.isin(edges.b, asking)))
    edges = edges.take(rows[np.argsort(-candidates.chance[rows], kind="stable")])
    sizes, between = np.bincount(group), Edges(group[edges.a], group[edges.b])
    smaller = sizes[between.a] <= sizes[between.b]
    rank = np.where(smaller, *ranks(between, len(sizes)))
    tries = TRIES * np.sqrt(np.minimum(sizes[between.a], sizes[between.b]))
    order = np.argsort(rank, kind="stable")
    edges = edges.take(order[(rank < tries)[order]])
    photos, first = np.unique(np.stack(edges, axis=1), return_index=True)
    most = min(MOST_PHOTOS, max(min(FEWEST_PHOTOS, EACH * len(asking)), int(SHARE * len(asking))))
    afforded = photos[np.argsort(first)[:most]]
    edges = edges.take(np.isin(edges.a, afforded) & np.isin(edges.b, afforded))
    return edges.take(np.argsort(encode(*edges)))


def look_closer(
    edges: Edges, file_of: Callable[[int], PhotoFile], facts: Array, checker: Checker
) -> Callable[[], Checked]:
    """Starts the workers, and returns a function that waits for the result.

    The result is like that of `Checker.check`, and on the same scale. A pair that is not clearly
    confident gets 0.
    """
    files = map(file_of, np.unique(edges).tolist())
    return partial(
        _checked, edges, checker.workers.map(closer_features, files, FEWEST_PHOTOS), facts, checker
    )


def _checked(
    edges: Edges, found: Iterator[tuple[Features, int]], facts: Array, checker: Checker
) -> Checked:
    photos, rows = np.unique(np.stack(edges), return_inverse=True)
    slots = np.zeros(len(photos), slot := slot_type(CLOSER_FEATURES))
    for place, (features, width) in enumerate(found):
        features.keypoints[:, :3] *= facts["thumbnail"][photos[place], 0] / width
        slots[place] = compact(features, checker.bank.projection, slot)
        checker.progress("Looking closer", place + 1, len(slots))
    tasks = (slots[pair] for pair in rows.reshape(2, -1).T)
    checks, matches = Checked.join(checker.workers.map(_check_two, tasks))
    # Had the two photos been the same view, their thumbnails would have matched. So matches that
    # stay at one position in the frame belong to a small overlay.
    sizes = np.hstack([facts["thumbnail"][side] for side in edges.take(checks >= CONFIDENT)])
    shares = matches / sizes[:, None]
    moves = np.linalg.norm(shares[..., :2] - shares[..., 2:], axis=2)
    sure = checks >= SURE * CONFIDENT
    sure[checks >= CONFIDENT] &= (moves > NEAR).sum(1) > (moves <= NEAR).sum(1)
    as_thumbnails = np.maximum(checks / INFLATION, CONFIDENT)
    return Checked(as_thumbnails * sure, matches[sure[checks >= CONFIDENT]])


def _check_two(slots: Array) -> Checked:
    return check_pairs(slots, np.array([0]), np.array([1]))
