"""Which photos seem to show one scene."""

import numpy as np

from pairpick.pairing.edges import Edges, decode, encode
from pairpick.pairing.graph import Role, components
from pairpick.pairing.selection import Selection
from pairpick.store.catalog import CONFIDENT
from pairpick_index import Array


def trusted(selection: Selection) -> Array:
    """(pairs,) bool: the pairs expected to verify. Without the check, that is all of them."""
    if not selection.index.manifest.rerank:
        return np.ones(len(selection), bool)
    vouched = np.isin(selection.roles, (Role.DUPLICATE, Role.ALLOWED))
    return vouched | (selection.pairs.check >= CONFIDENT)


def number_by_size(labels: Array) -> Array:
    """Component labels as groups: 0 is the largest, and a photo on its own gets -1."""
    sizes = np.bincount(labels)
    place = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(sizes[labels] > 1, place[labels], -1)


def photo_groups(selection: Selection) -> Array:
    """(n,) each photo's group under the trusted pairs, and any left out only as already listed."""
    pairs = selection.pairs
    codes = np.r_[encode(pairs.a, pairs.b)[trusted(selection)], selection.old]
    edges: Edges = decode(codes)
    return number_by_size(components(edges, len(selection.present)))
