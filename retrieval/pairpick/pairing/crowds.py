"""Among thousands of photos, some pairs pass the check by chance, and some as mirror images.

A symmetric facade matches a mirrored photo of itself, such as a phone's front camera takes.
"""

import math

import numpy as np

from pairpick.core.records import CONFIDENT
from pairpick.pairing.edges import Edges, components, decode, encode, ranks
from pairpick_index import Array

CROWD = 1000  # photos; with fewer such pairs are rare, and the test costs a fifth more checks
PER_DOUBLING = 1.5  # how much more a check must reach to join two scenes; more splits true ones
SCENE = 5  # photos; fewer are strays, which a weak pair may attach
CLEARLY = 2.0  # times the check, a mirror image's must be, to show that one photo is mirrored
TIE = 1.0  # the vote of a pair that matches about as well either way


def find_hands(edges: Edges, checks: Array, mirrored: Array, count: int) -> Array:
    """(2, photos) labels of each photo and its mirror image. Those with one label fit together.

    `mirrored` are the checks with the second photo's mirror image. One view of a symmetric facade
    can mislead either way, so parts are joined by the sum of the pairs between them, surest first.
    """
    votes = np.where(
        mirrored > CLEARLY * checks, checks - mirrored, np.maximum(checks - mirrored, TIE)
    )
    hands = np.arange(2 * count).reshape(2, count)  # each photo as it is, and mirrored
    while (apart := hands.min(0)[edges.a] != hands.min(0)[edges.b]).any():
        edges, votes = edges.take(apart), votes[apart]
        parts, signs = hands.min(0), np.sign(hands[1] - hands[0])
        codes, rows = np.unique(encode(parts[edges.a], parts[edges.b]), return_inverse=True)
        sums = np.bincount(rows, votes * signs[edges.a] * signs[edges.b])
        order = np.argsort(-np.abs(sums), kind="stable")
        surest = order[np.minimum(*ranks(decode(codes[order]), 2 * count)) == 0]
        (a, b), mirror = decode(codes[surest]), np.empty(2 * count, int)
        mirror[hands] = hands[::-1]
        b = np.where(sums[surest] < 0, mirror[b], b)
        hands = components(Edges(np.r_[a, mirror[a]], np.r_[b, mirror[b]]), 2 * count)[hands]
    return hands


def by_chance(edges: Edges, checks: Array, vouched: Array, count: int) -> Array:
    """(pairs,) bool: too weak, in so large a collection, to join the two scenes that they do."""
    level = CONFIDENT + PER_DOUBLING * math.log2(2 * count / CROWD)
    scene = components(edges.take(vouched | (checks >= level)), count)
    large = np.bincount(scene)[scene] >= SCENE
    return (scene[edges.a] != scene[edges.b]) & large[edges.a] & large[edges.b]
