"""How the camera and the picture moved between two photos, from their matches alone."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.pairing.edges import Edges
from pairpick_index import Array

PARALLAX = 0.25  # longer sides; matches that stray further from the main motion carry nothing
FLOW_POINTS = 200  # matches kept of a pair; carrying a point takes time in step
TURN_POINTS = 100  # matches that a rotation is fitted to
FEWEST_POINTS = 8
TURN_ERROR = 0.0025  # longer sides; about a pixel of a thumbnail
FLAT_SHARE = 0.8  # of the matches fit one homography, where the scene is a plane
FOCALS = (0.5, 0.65, 0.85, 1.1, 1.4, 1.8, 2.4)  # in longer sides; a step changes a turn by a third
USUAL_FOCAL = 0.85
# On a plane, triangles close under any focal length. So errors below TELLING count as equal, and
# UNUSUAL leans towards the usual one; more would overrule a real wide or long lens.
TELLING, UNUSUAL = 0.05, 0.4
FOCAL_PAIRS, TRIANGLES = 600, 24  # more steady the guess, at a rotation a focal length each

Ends = tuple[Array, Array]  # (n, 2) each: matched points, from the middle, in longer sides


class Flow(NamedTuple):
    """A pair's matches as points of the complex plane, to carry other points across."""

    sources: Array
    targets: Array
    zoom: complex  # scale and roll
    travel: float  # how far the middle of the picture moves, and the near parts against the far

    @classmethod
    def of(cls, ends: Ends) -> "Flow":
        step = -(-len(ends[0]) // FLOW_POINTS)
        a, b = (points[::step] @ np.array([1, 1j], np.complex64) for points in ends)
        # By medians: along a row of like houses, true and false matches share epipolar lines.
        spans = [side - np.roll(side, len(side) // 2) for side in (a, b)]
        zoom = _median(spans[1] * spans[0].conj() / (np.abs(spans[0]) ** 2 + 1e-9)) or 1
        shift = _median(b - zoom * a)
        parallax = np.abs(b - zoom * a - shift)
        main = parallax <= max(PARALLAX, 2 * np.median(parallax))
        return cls(
            a[main], b[main], zoom, max(abs(shift), 2 * float(np.percentile(parallax[main], 90)))
        )

    def reverse(self) -> "Flow":
        return Flow(self.targets, self.sources, 1 / self.zoom, self.travel / abs(self.zoom))

    def carry(self, points: Array) -> tuple[Array, Array]:
        """Each point moves as its nearest match does. Also how far away that match is."""
        nearest = np.abs(points[:, None] - self.sources).argmin(1)
        offsets = points - self.sources[nearest]
        return self.targets[nearest] + self.zoom * offsets, np.abs(offsets)


def centred(points: Array, size: Array) -> Array:
    """Pixels of a picture of `size`, as `Ends` has them."""
    return (points - size / 2) / size.max()


def fit_turn(ends: Ends, focal_a: float, focal_b: float) -> Array | None:
    """(3, 3) the rotation from a pair's first camera to its second."""
    step = -(-len(ends[0]) // TURN_POINTS) or 1
    first, second = ends[0][::step].astype(float) / focal_a, ends[1][::step].astype(float) / focal_b
    if len(first) < FEWEST_POINTS:
        return None
    with suppress(cv2.error):  # it asserts on some degenerate sets
        limit = TURN_ERROR / focal_a
        warp, fits = cv2.findHomography(first, second, cv2.USAC_FAST, limit, maxIters=30)
        if warp is not None and fits.mean() >= FLAT_SHARE:
            # A plane fits two motions. In the true one, the camera faces it more squarely.
            warp *= np.sign(np.linalg.det(warp))
            _, turns, _, normals = cv2.decomposeHomographyMat(warp, np.eye(3))
            turn = turns[np.argmax([abs(normal[2, 0]) for normal in normals])]
            return turn if np.isfinite(turn).all() else None
        matrix = cv2.findEssentialMat(
            first, second, np.eye(3), cv2.USAC_ACCURATE, 0.99, limit, 100
        )[0]
        if matrix is not None:
            # One of the two is the other twisted by half a turn about the baseline.
            rays = [np.column_stack([side, np.ones(len(side))]) for side in (first, second)]
            turns = cv2.decomposeEssentialMat(matrix[:3])[:2]
            return max(turns, key=lambda turn: np.sum(rays[0] @ turn.T * rays[1]))
    return None


def guess_focal(edges: Edges, rows: Array, ends: Callable[[int], Ends]) -> float:
    """The focal length under which triangles of the pairs `rows`, best first, close best."""
    later: dict[int, dict[int, int]] = {}
    for row in rows[:FOCAL_PAIRS].tolist():
        later.setdefault(int(edges.a[row]), {})[int(edges.b[row])] = row
    triangles = [
        (first, second, partners[c])
        for partners in later.values()
        for b, first in partners.items()
        for c, second in later.get(b, {}).items()
        if c in partners
    ]
    if len(triangles) < FEWEST_POINTS:
        return USUAL_FOCAL

    def error(focal: float) -> float:
        errors = []
        for triangle in triangles[:: -(-len(triangles) // TRIANGLES)]:
            turns = [t for row in triangle if (t := fit_turn(ends(row), focal, focal)) is not None]
            whole = len(turns) == 3
            gap = angle(turns[2].T @ turns[1] @ turns[0]) if whole else math.pi
            errors.append(gap / (sum(map(tilt, turns)) + 1e-3))
        return (float(np.median(errors)) + TELLING) * (
            1 + UNUSUAL * abs(math.log(focal / USUAL_FOCAL))
        )

    return min(FOCALS, key=error)


def _median(values: Array) -> complex:
    return complex(np.median(values.real), np.median(values.imag))


def angle(turn: Array) -> float:
    return math.acos(max(-1.0, min(1.0, (np.trace(turn) - 1) / 2)))


def tilt(turn: Array) -> float:
    """How far the line of sight turns. A roll about it is measured well, so it adds no doubt."""
    return math.acos(max(-1.0, min(1.0, turn[2, 2])))
