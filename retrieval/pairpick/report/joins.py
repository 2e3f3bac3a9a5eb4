"""The joins at which a model would come apart, and the photos that hang on each."""

from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges, components
from pairpick_index import Array

# All the pairs across a join are weak together below this many matches, or this sum of scores.
WEAK_MATCHES, WEAK_SCORE = 150, 45.0
CONSIDERED = 100  # of the tree's weakest links; each costs a walk of the graph
NEAR = 0.3  # of the usual step by GPS; between nearer photos there is no room for another


class Join(NamedTuple):
    row: int  # the strongest pair across it
    photos: list[int]  # on its smaller side


def weak_joins(
    edges: Edges, strength: Array, tree: Array, groups: Array, metres: Array, weak: float
) -> list[Join]:
    """The best try at joining each group, then the weak cuts, those that hold most photos first.

    `strength` is negative for a pair that does not hold. `tree` has the rows of the strongest
    spanning forest, strongest first.
    """
    order = np.argsort(-np.abs(strength), kind="stable")
    a, b = groups[edges.a[order]], groups[edges.b[order]]
    across = (a != b) & (np.minimum(a, b) >= 0)
    smaller, first = np.unique(np.maximum(a, b)[across], return_index=True)
    gaps = [
        Join(row, np.flatnonzero(groups == group).tolist())
        for row, group in zip(order[across][first].tolist()[:CONSIDERED], smaller, strict=False)
    ]
    steps = metres[tree][np.isfinite(metres[tree])]
    roomy = ~(metres[tree] < NEAR * (np.median(steps) if len(steps) else 0))
    cuts = []
    for row in tree[roomy & (strength[tree] < weak)][::-1][:CONSIDERED].tolist():
        side = components(edges.take(tree[tree != row]), len(groups))
        own = min(side == side[edges.a[row]], side == side[edges.b[row]], key=np.sum)
        if strength[(own[edges.a] != own[edges.b]) & (strength > 0)].sum() < weak:
            cuts.append(Join(row, np.flatnonzero(own).tolist()))
    return gaps + sorted(cuts, key=lambda join: -len(join.photos))
