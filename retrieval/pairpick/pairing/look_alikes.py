"""Find the pairs that show two places which only look alike, and so would fold a model.

Pairs are taken best evidence first, where capture order and GPS add to a pair's strength. A pair
that closes a loop among those already kept must agree with the way round that loop: in how far
the camera has turned, and in how far the picture has shifted. Drift leaves a true loop wrong by
a small part of its length. A look-alike is wrong by all of it, so the test needs no exact poses.
"""

import heapq
import math
from collections.abc import Callable
from functools import lru_cache
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from pairpick.core.results import Progress, silent
from pairpick.pairing.context import Clips, metres_apart
from pairpick.pairing.edges import Edges, adjacency, best_per_photo
from pairpick.pairing.motion import Ends, Flow, angle, fit_turn, guess_focal, tilt
from pairpick_index import Array

# What being 1, 2 or 3 shots apart multiplies a pair's strength by. More lets order outvote a
# stronger look-alike; too much lets a jump in the order pass for a step.
IN_ORDER = (4.0, 2.0, 1.4)
FAR_BY_GPS = 3.0  # times a photo's usual distance from its partners; beyond, strength falls off
GPS_ERROR = 10.0  # metres
# A loop may be wrong by a floor, plus a share of its length. Lower catches more look-alikes, and
# sets more true pairs aside. The share also covers a focal length that is guessed.
TURN_FLOOR, TURN_SHARE = math.radians(40), 0.35
SHIFT_FLOOR, SHIFT_SHARE = 0.1, 0.4  # the floor in longer sides of the photo
FLAT_TURN = math.radians(75)  # past this much turning, shifts in the picture no longer add up
SHORT_LOOP = 2  # pairs; a way round this short whose shifts agree can't hide a half turn
PARTNERS = 6  # kept a photo to judge others by; weaker ones have less sure rotations
# In each vote, the partners that are beside a photo. A wide one reaches a look-alike's fringe,
# but in a small scene it takes in the true pairs too.
VOTES = (2, 6, 6, 6)
OUTVOTED = 0.5  # of the pairs beside it must be suspects
MOST_VISITS = 5000  # photos searched for a way round; a longer loop says nothing anyway
NEARBY = 0.1  # longer sides; a match further from a point says little about its depth
PROBES = 15  # matches carried round a loop; enough for a steady median
# With this share of the pairs suspected, the scene has like parts, and not only some poor pairs.
LIKE_PARTS = 0.03
BACKED = 0.5  # of the photos, beyond chance, have the next among their best, where order tells

Step = tuple[int, bool]  # a pair's row, and whether it is walked from its first photo


def evidence(edges: Edges, strength: Array, clips: Clips, positions: Array) -> Array:
    """How far to trust each pair: its strength, weighed by capture order and by GPS."""
    gaps = np.clip(clips.gaps(edges), 1, len(IN_ORDER) + 1).astype(int)
    # Past what one step usually gives, more matches mean richer texture rather than a surer pair.
    step = np.median(strength[gaps == 1]) if (gaps == 1).any() else np.inf
    strength = np.minimum(strength, np.sqrt(strength * step))
    weighed = strength * np.array([*IN_ORDER, 1.0])[gaps - 1]
    metres = metres_apart(positions, *edges)
    known = np.isfinite(metres)
    if known.any():
        usual = FAR_BY_GPS * np.median(metres[known & (weighed >= np.median(weighed[known]))])
        weighed[known] /= np.maximum(1, metres[known] / (usual + GPS_ERROR)) ** 2
    return weighed


def find_suspects(
    edges: Edges,
    trust: Array,
    ends: Callable[[int], Ends],
    focals: Array,
    progress: Progress = silent,
    known: tuple[Array, Array] | None = None,
) -> Array:
    """(pairs,) bool. `ends` gives a row's matches; `focals` are in longer sides, or NaN.

    `known` says which pairs were judged before, and which of those are suspects.
    """
    settled, suspect = np.zeros((2, len(trust)), bool) if known is None else np.array(known)
    order, focals = np.argsort(-trust, kind="stable"), focals.copy()
    if np.isnan(focals).any():
        unknown = np.isnan(focals[edges.a[order]]) & np.isnan(focals[edges.b[order]])
        focals[np.isnan(focals)] = guess_focal(edges, order[unknown], ends)
    graph = _Kept(edges, ends, focals)
    joined = DisjointSet(range(len(focals)))
    closing, kept = np.zeros((2, len(trust)), bool)
    for row in order[(settled & ~suspect)[order]].tolist():
        if (
            joined.merge(*graph.photos[row])
            or min(map(graph.partners, graph.photos[row])) < PARTNERS
        ):
            graph.keep(row, trust[row])
    order = order[~settled[order]]
    for done, row in enumerate(order.tolist(), 1):
        progress("Looking for look-alikes", done, len(order))
        way = [] if joined.merge(*graph.photos[row]) else graph.way(row)
        suspect[row], closing[row] = graph.contradicts(row, way), len(way) > SHORT_LOOP
        needed = min(map(graph.partners, graph.photos[row])) < PARTNERS
        if not way or (needed and not (suspect[row] or closing[row]) and graph.agrees(row, way)):
            graph.keep(row, trust[row])
            kept[row] = True
    # One look-alike let in would vouch for all the others. So a pair that closes a long loop is
    # kept only now, and only if the pairs that run beside it were mostly found sound.
    for beside in VOTES:
        suspect |= (_suspect_beside(edges, suspect, graph, beside) > OUTVOTED) & ~kept & ~settled
    for row in order[(closing & ~suspect)[order]].tolist():
        way = graph.way(row)
        suspect[row] = graph.contradicts(row, way)
        if len(way) > SHORT_LOOP and not suspect[row] and graph.agrees(row, way):
            graph.keep(row, trust[row])
    return suspect


def is_unsure(
    edges: Edges, strength: Array, suspect: Array, clips: Clips, positions: Array
) -> bool:
    """Whether there are like parts, with only the pairs' strength to say which pairs are true."""
    if suspect.mean() < LIKE_PARTS:
        return False
    count = len(positions)
    # Among the suspects too, since the order itself has helped to say which those are.
    best = best_per_photo(edges, strength, np.full(count, min(PARTNERS, 1 + count // 8)))
    backed = np.isfinite(positions[:, 0])
    backed[best.a[clips.gaps(best) == 1]] = True
    by_chance = len(best.a) / (count * (count - 1) / 2)  # which among few photos is large
    share = backed[np.unique(np.concatenate(edges.take(suspect)))].mean()
    return bool(share < by_chance + BACKED * (1 - by_chance))


def _suspect_beside(edges: Edges, suspect: Array, graph: "_Kept", beside: int) -> Array:
    """For each pair, the share suspected of the pairs between its photos' closest partners."""
    if len(suspect) == 0:
        return np.empty(0)
    near = graph.closest(beside)
    suspected, all_ = (
        (near @ adjacency(edges, weights, near.shape[0]) @ near.T)[edges.a, edges.b]
        for weights in (suspect, np.ones(len(suspect)))
    )
    return suspected / np.maximum(all_ - 1, 1)  # a pair has no vote on itself


class _Kept:
    """The pairs kept so far, as a graph in which to find the surest way between two photos."""

    def __init__(self, edges: Edges, ends: Callable[[int], Ends], focals: Array) -> None:
        self.photos = list(zip(edges.a.tolist(), edges.b.tolist(), strict=True))
        self._ends, self._focals = (ends := lru_cache(256)(ends)), focals
        self._links: list[dict[int, tuple[float, Step]]] = [{} for _ in focals]
        self._flow = lru_cache(1 << 16)(lambda row: Flow.of(ends(row)))
        self._turn = lru_cache(1 << 16)(
            lambda row: fit_turn(ends(row), *focals[list(self.photos[row])])
        )

    def keep(self, row: int, trust: float) -> None:
        (a, b), cost = self.photos[row], 1 / math.sqrt(trust)  # a pose's error goes about so
        self._links[a][b], self._links[b][a] = (cost, (row, True)), (cost, (row, False))

    def closest(self, count: int) -> sparse.csr_array:
        """(photos, photos): 1 for each photo itself, and for its `count` most trusted partners."""
        ends = [(n, m) for n, links in enumerate(self._links) for m in [n, *islice(links, count)]]
        return sparse.csr_array((np.ones(len(ends)), tuple(np.transpose(ends))))

    def partners(self, photo: int) -> int:
        return len(self._links[photo])

    def contradicts(self, row: int, way: list[Step]) -> bool:
        if not way or len(self._ends(row)[0]) == 0 or (turned := self._turns_along(way)) is None:
            return False
        total, turning, furthest = turned
        if furthest < FLAT_TURN:
            miss, travel = self._shift_error(row, way)
            return miss > SHIFT_FLOOR + SHIFT_SHARE * travel
        own = self._turn(row)
        return own is not None and angle(own.T @ total) > TURN_FLOOR + TURN_SHARE * turning

    def agrees(self, row: int, way: list[Step]) -> bool:
        """Stricter than not contradicting: sure enough to judge other pairs by."""
        turned, own = self._turns_along(way), self._turn(row)
        if turned is None or own is None:
            return False
        return angle(own.T @ turned[0]) < (TURN_FLOOR + TURN_SHARE * turned[1]) / 2

    def _turns_along(self, way: list[Step]) -> tuple[Array, float, float] | None:
        """The rotation from end to end, the turns of the line of sight summed, and its furthest."""
        total, turning, furthest = np.eye(3), 0.0, 0.0
        for step, forward in way:
            if (turn := self._turn(step)) is None:
                return None
            total, turning = (turn if forward else turn.T) @ total, turning + tilt(turn)
            furthest = max(furthest, tilt(total))
        return total, turning, furthest

    def way(self, row: int) -> list[Step]:
        """Dijkstra's search, which mostly ends at once, at a partner that both photos have."""
        (start, goal), links = self.photos[row], self._links
        if shared := links[start].keys() & links[goal].keys():
            middle = min(sorted(shared), key=lambda m: links[start][m][0] + links[m][goal][0])
            return [links[start][middle][1], links[middle][goal][1]]
        waiting, came_from = [(0.0, start, start)], dict[int, int]()
        while waiting and goal not in came_from and len(came_from) < MOST_VISITS:
            cost, photo, previous = heapq.heappop(waiting)
            if photo not in came_from:
                came_from[photo] = previous
                for other, (further, _) in links[photo].items():
                    if other not in came_from:
                        heapq.heappush(waiting, (cost + further, other, photo))
        way = []
        while goal in came_from and goal != start:
            way.append(links[came_from[goal]][goal][1])
            goal = came_from[goal]
        return way[::-1]

    def _shift_error(self, row: int, way: list[Step]) -> tuple[float, float]:
        """How far the way round puts a pair's matches from where they are, and how far they
        travelled on guesses: a point that every step has matched is carried exactly.
        """
        ends, size = self._ends(row), 1.0
        places, targets = (side[:: -(-len(side) // PROBES)] @ np.array([1, 1j]) for side in ends)
        travel = np.zeros(len(places))
        for step, forward in way:
            flow = self._flow(step) if forward else self._flow(step).reverse()
            places, reach = flow.carry(places)
            travel = travel * abs(flow.zoom) + flow.travel * np.minimum(1, reach / NEARBY)
            size *= abs(flow.zoom)
        miss, scale = np.abs(places - targets), max(1, size)
        middle = np.argsort(miss - SHIFT_SHARE * travel)[len(miss) // 2]
        return miss[middle] / scale, travel[middle] / scale
