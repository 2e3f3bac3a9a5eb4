"""Detects photos that are mirror images, such as a phone's front camera takes.

A mirror image of a symmetric facade still matches the true photos, and would get a wrong pose. So a
pair is also checked with one of its photos mirrored.
"""

import numpy as np

from pairpick.comparison.evidence import Evidence
from pairpick.core.edges import Edges, components, spanning_forest
from pairpick.core.records import BY_CHANCE, CONFIDENT
from pairpick_index import Array

# A mirrored check counts as SHARE × (check − HANDICAP). It is discounted because the two halves of
# a symmetric building also match when one is mirrored. Trusting it more would lose true photos.
HANDICAP, SHARE = 18.0, 0.8


def strengths(rows: Array) -> Array:
    """For rows of EVIDENCE, the better of the two checks, on the plain one's scale."""
    return np.maximum(rows["check"], SHARE * (rows["mirror_check"] - HANDICAP))


def are_flipped(rows: Array) -> Array:
    """Which pairs match better with one photo mirrored."""
    return strengths(rows) > np.maximum(rows["check"], BY_CHANCE)


def find_handedness(evidence: Evidence) -> Array:
    """Returns (2, photos) labels, for each photo as it is and mirrored. Equal labels fit together.

    A spanning forest of the strongest pairs decides, so a photo is mirrored only if no path of
    unmirrored pairs is as strong. Neighbours in a sequence that match unmirrored go into the forest
    first, however weak they are: the two halves of a walk past a symmetric building are not each
    other's mirror images.
    """
    rows, count, strength = evidence.rows, evidence.count, strengths(evidence.rows)
    going_on = evidence.near_in_context & (
        rows["check"] >= np.fmax(rows["mirror_check"], BY_CHANCE)
    )
    order = np.lexsort((-strength, ~going_on))
    order = order[(going_on | (strength >= CONFIDENT))[order]]
    tree = order[spanning_forest(evidence.edges.take(order), count)]
    # Each photo is two nodes, as it is and mirrored. A flipped pair joins each node to the other
    # photo's opposite one.
    (a, b), across = evidence.edges.take(tree), count * are_flipped(rows[tree])
    doubled = Edges(np.r_[a, a + count], np.r_[b + across, b + count - across])
    return components(doubled, 2 * count).reshape(2, count)


def are_opposed(handedness: Array, edges: Edges) -> Array:
    """Which pairs have just one mirrored photo."""
    return handedness[0, edges.a] == handedness[1, edges.b]


def mirrored_photos(handedness: Array) -> Array:
    """Returns (photos,) bool for the mirrored photos. A scene's majority counts as unmirrored."""
    own, other = handedness
    sizes = np.bincount(own, minlength=handedness.size)
    return (sizes[own] < sizes[other]) | ((sizes[own] == sizes[other]) & (own > other))
