"""Judges the pairs of a view graph against its most trusted spanning tree, the *skeleton*.

Each pair's *trust* comes from its own evidence. Every pair outside the skeleton closes a loop in
it, and is tested against that loop.
"""

import math
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pairpick.core.edges import Edges, adjacency, components, ranks
from pairpick.core.records import SCENE
from pairpick.core.results import Progress, silent
from pairpick.disambiguation.graph import Finding, Judgement, ViewGraph
from pairpick.disambiguation.laps import along_true_laps, among_false_laps, beside_true_laps
from pairpick.disambiguation.loops import AGREEING, against_way, step_errors
from pairpick.disambiguation.missing import missing_shares
from pairpick.disambiguation.skeleton import Skeleton
from pairpick.geometry.poses import RelativePose
from pairpick.geometry.verifying import View, rough_pose
from pairpick.runtime.workers import Workers
from pairpick_index import Array

# Trust is the log of a pair's strength, less this times its missing share. A far higher cost lets a
# sliver of overlap outrank a full view.
MISSING_COST = 4.0
# The same cost for the missing share of the neighbouring pairs, since one view of a repeated
# structure may show little else.
AROUND_COST = 1.5
# Being 1, 2 or 3 shots apart adds the log of these factors to a pair's trust. Higher ones let
# capture order outvote a stronger look-alike; too high, and a jump in the order passes for a true
# step.
IN_ORDER = (8.0, 2.5, 1.4)
# The capture order is believed if, beyond what chance gives, this share of the spanning tree's
# pairs are consecutive shots.
FOLLOWING = 0.3
# Trust falls off once two photos are further apart by GPS than this many times the median of the
# trusted pairs, plus GPS_ERROR.
FAR_BY_GPS = 3.0
GPS_ERROR = 10.0  # metres
# A contradicted pair may be the right one if its trust is within this of the weakest skeleton pair
# on its loop.
RIVAL = math.log(1.5)
# A missing share above this is suspect. A true pair reaches it only across a wide baseline.
DISAGREEING = 0.25
# A skeleton pair counts as two near views if its rotation and parallax (`Skeleton.size`) add up to
# less than twice this angle.
NEAR_VIEW = math.radians(15)
# A doubt about a skeleton pair matters only if it has this many photos on each side.
FEWEST_BEYOND = 3
# The most pairs in a scene that is sent whole to a worker. More would outgrow its memory.
MOST_SENT = 20_000
POSES_AT_ONCE = 16  # relative poses in one task


def judge(
    graph: ViewGraph, workers: Workers, progress: Progress = silent, folding: Array | None = None
) -> Judgement:
    """Judges each scene by itself. (pairs,) `folding` marks pairs that a model has shown wrong."""
    group = components(Edges(graph.a, graph.b), graph.photos)
    sizes, folding = np.bincount(group), np.zeros(len(graph), bool) if folding is None else folding
    scene = np.where(sizes[group] >= SCENE, group, sizes.argmax())[graph.a]
    if len(numbers := np.unique(scene)) < 2:
        return _judge_scene(graph, folding, workers, progress)
    # The largest scenes go first, so that no worker is left with a long task at the end.
    scenes = sorted((np.flatnonzero(scene == n) for n in numbers), key=len, reverse=True)
    kept = sum(len(rows) > MOST_SENT or not workers.apart for rows in scenes)
    tasks = ((graph.take(rows).detached(), folding[rows]) for rows in scenes[kept:])
    sent = workers.map(_judge_in_worker, tasks)
    here = (_judge_scene(graph.take(r), folding[r], workers, silent) for r in scenes[:kept])
    count, trees, done = len(graph), [], 0
    whole = Judgement(
        np.zeros(count, np.uint8), np.zeros(count), np.zeros(count), scene[:0], np.full(count, -1)
    )
    for rows, found in zip(scenes, chain(here, sent), strict=True):
        whole.findings[rows], whole.trust[rows], whole.missing[rows] = found[:3]
        whole.rivals[rows] = np.where(found.rivals < 0, -1, rows[found.rivals])
        trees.append(rows[found.skeleton])
        progress("Looking for look-alikes", done := done + len(rows), count)
    return whole._replace(skeleton=np.concatenate(trees))


def _judge_in_worker(task: tuple[ViewGraph, Array]) -> Judgement:
    return _judge_scene(*task, None, silent)


def _with_poses(graph: ViewGraph, rows: Array, workers: Workers) -> ViewGraph:
    """Returns the graph with poses for `rows`. The workers fit those that are not known yet."""
    lacking = [row for row in rows.tolist() if graph.pose(row) is None]
    blocks = (
        lacking[start : start + POSES_AT_ONCE] for start in range(0, len(lacking), POSES_AT_ONCE)
    )
    found = workers.map(_poses, (list(map(graph.views, block)) for block in blocks))
    poses = dict(zip(lacking, chain.from_iterable(found), strict=True))
    return replace(graph, pose=lambda row: poses.get(row) or graph.pose(row))


def _poses(pairs: list[tuple[View, View]]) -> list[RelativePose | None]:
    return [rough_pose(*views) for views in pairs]


def _judge_scene(
    graph: ViewGraph, folding: Array, workers: Workers | None, progress: Progress
) -> Judgement:
    findings = np.zeros(len(graph), np.uint8)
    if len(graph) == 0:
        return Judgement(findings, np.empty(0), np.empty(0), np.empty(0, int), np.empty(0, int))
    findings[folding] = Finding.FOLDING
    missing = missing_shares(graph)
    trust, in_order, nearby = _trust(graph, missing)
    order = np.argsort(-trust, kind="stable")
    order = order[findings[order] == Finding.SOUND]
    rows = _forest(graph, order)
    skeleton = Skeleton(_with_poses(graph, rows, workers) if workers else graph, rows)
    others = order[~np.isin(order, rows)].tolist()
    ends = list(zip(graph.a.tolist(), graph.b.tolist(), strict=True))
    near = (row for row in others if _two_apart(skeleton, *ends[row]))
    errors = step_errors(
        graph, skeleton, {row: way for row in near if (way := skeleton.way(*ends[row]))}
    )
    rivals = np.full(len(graph), -1)
    # Pairs are taken in photo order, so that the steps of one path are still cached for the next.
    for done, row in enumerate(sorted(others, key=ends.__getitem__), 1):
        if not nearby[row] and (way := skeleton.way(*ends[row])):
            findings[row] = against_way(graph, skeleton, row, way, errors, missing[row])
            if findings[row] != Finding.SOUND:
                step = min(skeleton.row[way.steps], key=lambda step: trust[step])
                if trust[row] > trust[step] - RIVAL and missing[row] < missing[step] + AGREEING:
                    rivals[row] = step
        progress("Looking for look-alikes", done, len(others))
    for vouched_for in (along_true_laps, beside_true_laps):
        true = vouched_for(graph, skeleton, findings, missing)
        findings[true], rivals[true] = Finding.SOUND, -1
    findings[among_false_laps(graph, skeleton, findings, missing)] = Finding.TURNED
    steps = np.flatnonzero(_splitting(skeleton) & ~(in_order | nearby)[skeleton.row])
    disagreeing = (missing[skeleton.row[steps]] > DISAGREEING) & (
        skeleton.size[steps] < 2 * NEAR_VIEW
    )
    findings[skeleton.row[steps][disagreeing | np.isin(skeleton.row[steps], rivals)]] = (
        Finding.UNDECIDED
    )
    return Judgement(findings, trust, missing, rows, rivals)


def _trust(graph: ViewGraph, missing: Array) -> tuple[Array, Array, Array]:
    """Returns each pair's trust, on a log scale, and two (pairs,) masks.

    The first marks consecutive shots, if the capture order is believable. The second marks the
    pairs that GPS shows to be near each other.
    """
    trust = np.log(graph.strength) - MISSING_COST * missing
    trust -= AROUND_COST * _missing_around(graph, missing, np.argsort(-trust, kind="stable"))
    best, following = _forest(graph, np.argsort(-trust, kind="stable")), graph.shots <= 1
    believable = following[best].mean() > following.mean() + FOLLOWING * (1 - following.mean())
    if believable:
        gaps = np.clip(graph.shots, 1, len(IN_ORDER) + 1).astype(int)
        trust += np.log([*IN_ORDER, 1.0])[gaps - 1]
    # GPS fixes that are stuck, or that wander further than the photos are apart, change nothing
    # here.
    nearby = np.zeros(len(graph), bool)
    if np.isfinite(graph.metres[best]).any():
        usual = np.nanmedian(graph.metres[best])
        trust -= 2 * np.log(np.fmax(graph.metres / (FAR_BY_GPS * usual + GPS_ERROR), 1))
        nearby = (graph.metres < 2 * usual) & (usual > GPS_ERROR)
    return trust, following & believable, nearby


def _missing_around(graph: ViewGraph, missing: Array, order: Array) -> Array:
    """Returns (pairs,) the missing share averaged, by strength, over each pair and its neighbours.

    A neighbour is the pair with one photo replaced by either of that photo's two best partners.
    """
    edges, shape = Edges(graph.a, graph.b), (graph.photos, graph.photos)
    best = np.concatenate(ranks(ranked := edges.take(order), graph.photos)) < 2
    ends = np.r_[ranked.a, ranked.b][best], np.r_[ranked.b, ranked.a][best]
    partners = sparse.csr_array((np.ones(best.sum()), ends), shape=shape)
    weights = graph.strength * missing, graph.strength
    tables = (partners @ adjacency(edges, own, graph.photos) for own in weights)
    sums, total = (table[graph.a, graph.b] + table[graph.b, graph.a] for table in tables)
    return (sums + weights[0]) / (total + weights[1])


def _forest(graph: ViewGraph, order: Array) -> Array:
    """Returns the rows of the maximum spanning forest of the rows `order`, which are best first."""
    weights, shape = np.arange(1.0, len(order) + 1), (graph.photos, graph.photos)
    links = sparse.csr_array((weights, (graph.a[order], graph.b[order])), shape=shape)
    return order[csgraph.minimum_spanning_tree(links).data.astype(int) - 1]


def _two_apart(skeleton: Skeleton, a: int, b: int) -> bool:
    up_a, up_b = skeleton.parent[a], skeleton.parent[b]
    siblings = up_a == up_b >= 0
    return siblings or any(up >= 0 and skeleton.parent[up] == n for up, n in ((up_a, b), (up_b, a)))


def _splitting(skeleton: Skeleton) -> Array:
    """(photos,) bool: the step to the photo has at least FEWEST_BEYOND photos on each side."""
    below, order = np.ones(len(skeleton.parent), int), np.argsort(skeleton.level).tolist()
    for photo in reversed(order):
        if skeleton.parent[photo] >= 0:
            below[skeleton.parent[photo]] += below[photo]
    whole = below.copy()
    for photo in order:
        whole[photo] = whole[skeleton.parent[photo] if skeleton.parent[photo] >= 0 else photo]
    return np.minimum(below, whole - below) >= FEWEST_BEYOND
