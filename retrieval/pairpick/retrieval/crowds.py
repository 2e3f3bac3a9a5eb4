"""Among thousands of photos, some pairs pass the check by chance, and some as mirror images.

A symmetric facade matches a mirrored photo of itself, such as a phone's front camera takes.
"""

import math

import numpy as np

from pairpick.core.edges import Edges, components, spanning_forest
from pairpick.core.records import CONFIDENT
from pairpick_index import Array

CROWD = 1000  # photos; with fewer such pairs are rare, and the test costs a fifth more checks
PER_DOUBLING = 1.5  # how much more a check must reach to join two scenes; more splits true ones
SCENE = 5  # photos; fewer are strays, which a weak pair may attach
CLEARLY = 2.0  # times the check, a mirror image's must be, to show that one photo is mirrored


def find_hands(edges: Edges, checks: Array, mirrored: Array, vouched: Array, count: int) -> Array:
    """(2, photos) labels of each photo and its mirror image. Those with one label fit together.

    `mirrored` are the checks with the second photo's mirror image. Two true views of a symmetric
    facade can match better that way too. So pairs that are `vouched` for settle each photo's hand
    first, and then the most decisive.
    """
    flipping = (mirrored > CLEARLY * checks) & ~vouched
    order = np.lexsort((-np.where(flipping, mirrored - checks, checks - mirrored), ~vouched))
    return hands_along(edges.take(order), flipping[order], count)


def hands_along(edges: Edges, flipping: Array, count: int) -> Array:
    """As `find_hands`, for edges in order of merit."""
    tree = spanning_forest(edges, count)
    # Each photo is two nodes, as it is and mirrored, and a pair that flips crosses over.
    (a, b), across = edges.take(tree), count * flipping[tree]
    doubled = Edges(np.r_[a, a + count], np.r_[b + across, b + count - across])
    return components(doubled, 2 * count).reshape(2, count)


def by_chance(edges: Edges, checks: Array, vouched: Array, count: int) -> Array:
    """(pairs,) bool: too weak, in so large a collection, to join the two scenes that they do."""
    level = _level(count)
    scene = components(edges.take(vouched | (checks >= level)), count)
    large = np.bincount(scene)[scene] >= SCENE
    return (scene[edges.a] != scene[edges.b]) & large[edges.a] & large[edges.b]


def least_to_join(edges: Edges, confident: Edges, count: int, members: int) -> Array:
    """(pairs,) the check that each of these pairs between groups needs."""
    group = components(confident, count)
    large = (np.bincount(group)[group] >= SCENE) & (members > CROWD)
    return np.where(large[edges.a] & large[edges.b], _level(count), CONFIDENT)


def _level(count: int) -> float:
    return CONFIDENT + PER_DOUBLING * math.log2(2 * count / CROWD)
