"""Orders the candidate pairs by value, so that any budget can take the first of them."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pairpick.core.edges import Edges, components, encode, ranks, spanning_forest
from pairpick.core.records import CONFIDENT, Candidates
from pairpick.photos.context import Clips
from pairpick_index import Array

HALF_MERIT = 8.0  # the score at which a pair is worth half as much as a certain one
# The log merit that a pair loses for each better partner that its photos have. It is counted for
# the photo that has fewer.
RANK_COST = 0.15
# Edge-disjoint spanning trees through each group. Each further one guards against a pair that fails
# to verify, and costs one pair a photo.
TREES = 3
# A loop closure spans more shots than this. Nearer frames overlap without any loop.
LOOP_SHOTS = 10
# A group of fewer photos than this is taken for strays of some scene, and not for a scene.
SMALL_GROUP = 5
# How many pairs are tried for each group, to join it to another. They are wasted where the groups
# are different scenes.
BRIDGE_ROUNDS = 6
APART = 1000.0  # a step in merit that puts pairs before or after all the others


class Role(IntEnum):
    """Why a pair was chosen."""

    PARTNER = 0  # among a photo's best
    TREE = 1  # holds a group together
    BRIDGE = 2  # the best guess across a gap between groups
    LOOP = 3  # closes a loop in a clip, or joins two clips
    DUPLICATE = 4
    ALLOWED = 5
    EXHAUSTIVE = 6  # the budget covers every pair
    SPOT = 7  # ties a frame to the leader of its burst, which stands for all its frames
    LOOK_ALIKE = 8  # is suspected of showing two places; listed only on request
    VISIT = 9  # ties a photo to another visit, or is a best guess for one without a partner


@dataclass(frozen=True)
class Ranking:
    rows: Array  # rows of the candidates, most valuable first
    roles: Array  # (len(rows),) uint8
    essential: int  # the first `essential` rows are one spanning tree for each group
    worthwhile: int  # the rows after the first `worthwhile` join scenes that seem unrelated


def forests(edges: Edges, rows: Array, count: int, most: int, parallel: bool) -> list[Array]:
    """Returns `most` edge-disjoint spanning forests. `rows` lists the edges in order of merit."""
    found = []
    for _ in range(most):
        usable = np.arange(len(rows))
        if parallel:  # of the edges between two nodes, only the best can be in this forest
            usable = np.sort(np.unique(encode(*edges.take(rows)), return_index=True)[1])
        chosen = usable[spanning_forest(edges.take(rows[usable]), count)]
        found.append(rows[chosen])
        rows = np.delete(rows, chosen)
    return found


def nearest_first(candidates: Candidates, count: int) -> Ranking:
    """Ranks every photo's best partner first, then every photo's second best, and so on."""
    by_score = np.argsort(-candidates.score, kind="stable")
    rank = np.minimum(*ranks(Edges(candidates.a, candidates.b).take(by_score), count))
    rows = by_score[np.argsort(rank, kind="stable")]
    return Ranking(rows, np.zeros(len(rows), np.uint8), int((rank == 0).sum()), len(rows))


def holding_together(
    candidates: Candidates, clips: Clips, reserved: Array | None = None
) -> Ranking:
    """Ranks one spanning tree of each group first, and the other pairs by merit.

    Merit rises with a pair's score, and falls when both photos have many better partners. Further
    spanning trees, loop closures, bridges between groups and the `reserved` pairs are moved
    forward.
    """
    count = len(clips.shot)
    by_score = np.argsort(-candidates.score, kind="stable").astype(np.int32)
    edges, score = Edges(candidates.a, candidates.b).take(by_score), candidates.score[by_score]
    rank = np.minimum(*ranks(edges, count)).astype(np.float32)
    roles = np.zeros(len(score), np.uint8)

    confident = np.flatnonzero(candidates.check[by_score] >= CONFIDENT)
    trees = forests(edges, confident, count, TREES, parallel=False)
    for number, tree in enumerate(trees):
        rank[tree], roles[tree] = np.minimum(rank[tree], 2 * number), Role.TREE

    loops = confident[_loop_closures(edges.take(confident), clips)]
    loop_rank = np.minimum(*ranks(edges.take(loops), count))
    loops, loop_rank = loops[loop_rank < 2], loop_rank[loop_rank < 2]
    roles[loops[rank[loops] > 3]] = Role.LOOP
    rank[loops] = np.minimum(rank[loops], 3 + 4 * loop_rank)

    if reserved is not None:
        rows = np.flatnonzero(reserved[by_score])
        own_rank = 1 + 2 * np.minimum(*ranks(edges.take(rows), count))
        roles[rows[own_rank < rank[rows]]] = Role.VISIT
        rank[rows] = np.minimum(rank[rows], own_rank)

    merit = np.log(score / (score + HALF_MERIT)) - RANK_COST * rank
    merit[trees[0]] += APART
    _bridge(edges, components(edges.take(trees[0]), count), merit, roles)
    rows = np.argsort(-merit, kind="stable")
    return Ranking(by_score[rows], roles[rows], len(trees[0]), int((merit > -APART / 2).sum()))


def _bridge(edges: Edges, group: Array, merit: Array, roles: Array) -> None:
    """Raise the best guesses between groups, and put other pairs between large groups last."""
    sizes = np.bincount(group)
    between = Edges(group[edges.a], group[edges.b])
    smaller = np.where(between.a == between.b, 0, np.minimum(sizes[between.a], sizes[between.b]))
    merit[smaller >= SMALL_GROUP] -= APART
    # A photo on its own needs no help: its best partners have the best ranks already.
    rounds = forests(between, np.flatnonzero(smaller > 1), len(sizes), BRIDGE_ROUNDS, parallel=True)
    bridges = np.sort(np.concatenate(rounds))  # best score first
    roles[bridges] = Role.BRIDGE
    # Groups may be different scenes, so a small budget risks only a few pairs on joining them.
    share = np.arange(len(bridges)) / (BRIDGE_ROUNDS + len(group) / 200)
    merit[bridges] = np.maximum(merit[bridges], -0.5 - share)
    merit[rounds[0]] = np.maximum(merit[rounds[0]], -2.5)


def _loop_closures(confident: Edges, clips: Clips) -> Array:
    """Marks the loop closures: pairs that see one place, which the shot midway does not see."""
    far = clips.gaps(confident) > LOOP_SHOTS
    rows = np.flatnonzero(far)
    a, b = confident.take(rows)
    first, last, linked = clips.shot[a], clips.shot[b], encode(*clips.shot[np.array(confident)])
    middle = (first + last) // 2
    via_middle = np.isin(encode(first, middle), linked) & np.isin(encode(middle, last), linked)
    far[rows] = ~via_middle | (clips.clip[a] != clips.clip[b])
    return far
