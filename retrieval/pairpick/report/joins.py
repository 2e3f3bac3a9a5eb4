"""Finds the weak cuts in the view graph, where a model would come apart."""

from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges, components
from pairpick_index import Array

# A cut is weak if all the pairs across it have under WEAK_MATCHES inliers in total, or scores that
# sum to under WEAK_SCORE.
WEAK_MATCHES, WEAK_SCORE = 150, 45.0
# How many of the spanning tree's weakest edges are examined. Each costs a walk of the graph.
CONSIDERED = 100
# Between photos nearer than this share of the median GPS step, there is no room for another.
NEAR = 0.3


class Join(NamedTuple):
    row: int  # the strongest pair across it
    photos: list[int]  # on its smaller side


def weak_joins(
    edges: Edges, strength: Array, tree: Array, groups: Array, metres: Array, weak: float
) -> list[Join]:
    """Returns the best pair for joining each group to another, and then the weak cuts.

    The cuts that would split off the most photos come first. `strength` is negative for a pair that
    does not hold. `tree` has the rows of the strongest spanning forest, strongest first.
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
