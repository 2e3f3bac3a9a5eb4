"""The pair check: how many of two thumbnails' matches agree on the geometry.

A match implies a similarity transform through its two keypoints' sizes and angles. Two matches
agree when each one's transform predicts where the other lies. That needs no RANSAC, and
tolerates perspective, since near matches agree even where far ones don't.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pairpick.comparison.bank import UNIT, Bank, SlotsInFile, WithQueries, mirror_images
from pairpick.core.edges import Edges
from pairpick.core.options import ACCELERATORS
from pairpick.core.records import CONFIDENT
from pairpick.core.results import Progress
from pairpick.geometry.matching import Nearest, nearest
from pairpick.runtime.helper import torch_helper
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick_index import Array, in_batches

MATCHES = 64  # Only this many of a pair's matches are compared: the most distinctive ones.
# The error allowed in a prediction, as a share of the distance between the two matches.
TOLERANCE = 0.25
# Two matches that are closer than this, in thumbnail pixels, don't support each other, since SIFT
# often finds one keypoint twice.
MIN_DISTANCE = 4.0
DISTINCTIVE = 0.8  # Lowe's ratio
# The matches kept of each confident pair, to fit its relative pose to. They are held in memory.
KEPT_MATCHES = 48
LOCAL_PAIRS, REMOTE_PAIRS, GPU_PAIRS = 96, 512, 4096  # pairs in one task, by the kind of worker
# Pairs in one batch. A CPU batch fits a core's cache, and a GPU batch takes 1 GB.
CPU_BATCH, GPU_BATCH = 16, 1024


class Checked(NamedTuple):
    checks: Array  # (pairs,) float32
    # For the confident pairs alone, (confident, KEPT_MATCHES, 4) float16: x and y of the agreeing
    # matches, in thumbnail pixels of the first photo and then of the second; padded with NaN.
    matches: Array

    @classmethod
    def join(cls, parts: Iterable["Checked"]) -> "Checked":
        nothing = cls(np.empty(0, np.float32), np.empty((0, KEPT_MATCHES, 4), np.float16))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Matches(NamedTuple):
    a: Any  # (pairs, matches, 4) keypoints
    b: Any
    weights: Any  # (pairs, matches): 1 for a distinctive match, 0 for padding
    surplus: Array  # (pairs,) a factor that makes up for distinctive matches left out; at least 1


def nearest_features(slots: Array, a: Array, b: Array) -> Nearest:
    shape = len(a), slots["descriptors"].shape[1]
    found = Nearest(*(np.zeros(shape, kind) for kind in (np.intp, np.float32, np.float32, bool)))
    counts, descriptors = slots["count"], slots["descriptors"]
    # Pairs are matched one at a time, so that the similarities stay in the core's cache.
    for row, pair in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
        left, right = (descriptors[None, n, : counts[n]].astype(np.float32) for n in pair)
        if min(left.shape[1], right.shape[1]) >= 2:
            for column, values in zip(found, nearest(left, right), strict=True):
                column[row, : left.shape[1]] = values[0]
    return found


def _nearest_in_torch(slots: Array, a: Array, b: Array, device: str) -> Nearest:
    """Does the work of `nearest_features` in one torch batch, on padded features."""
    import torch

    descriptors = torch.tensor(np.ascontiguousarray(slots["descriptors"]), device=device)
    counts = torch.tensor(np.ascontiguousarray(slots["count"]), device=device)[:, None]
    present = (torch.arange(descriptors.shape[1], device=device) < counts) & (counts >= 2)
    i, j = (torch.tensor(side, device=device).long() for side in (a, b))
    # Two extra dimensions, one for each photo, give any padding a very low dot product, so that it
    # matches nothing.
    far = (~present)[..., None] * -(2.0**20)
    first = torch.cat([descriptors[i].float(), torch.ones_like(far[i]), far[i]], 2)
    second = torch.cat([descriptors[j].float(), far[j], torch.ones_like(far[j])], 2)
    found = nearest(first, second, torch, first.shape[1])
    found = found._replace(mutual=found.mutual & present[i] & present[j, :1])
    return Nearest(*(part.cpu().numpy() for part in found))


def best_matches(slots: Array, a: Array, b: Array, nearest: Nearest, most: int) -> Matches:
    # For unit vectors, squared distance is proportional to 1 - dot; the margin covers rounding.
    full = np.float32(1.01 * UNIT**2)
    ratio = np.sqrt(np.maximum(full - nearest.best, 0) / np.maximum(full - nearest.second, 1))
    ratio[~nearest.mutual] = 2
    kept = np.argsort(ratio, axis=1, kind="stable")[:, :most]
    keypoints = slots["keypoints"]
    return Matches(
        keypoints[a[:, None], kept],
        keypoints[b[:, None], np.take_along_axis(nearest.partner, kept, 1)],
        np.clip((1.02 - np.take_along_axis(ratio, kept, 1)) * 4, 0, 1),
        np.maximum((ratio < DISTINCTIVE).sum(1) / most, 1),
    )


def agreement(a: Any, b: Any, arrays: Any = np, tolerance: float = TOLERANCE) -> Any:
    """Returns (pairs, matches, matches) bool: whether each two matches predict each other.

    `a` and `b` are the matched keypoints, and `arrays` is their module: numpy or torch.
    """
    scale, turn = b[..., 2] / (a[..., 2] + 1e-9), b[..., 3] - a[..., 3]
    cos, sin = (scale * arrays.cos(turn))[..., None], (scale * arrays.sin(turn))[..., None]
    ax, ay, bx, by = (
        values[..., :, None] - values[..., None, :]
        for values in (a[..., 0] * 1, a[..., 1] * 1, b[..., 0] * 1, b[..., 1] * 1)
    )
    error = (cos * ax - sin * ay - bx) ** 2 + (sin * ax + cos * ay - by) ** 2
    span = bx**2 + by**2
    predicts = (error < tolerance**2 * span) & (span > MIN_DISTANCE**2)
    return predicts & predicts.mT & (ax**2 + ay**2 > MIN_DISTANCE**2)


def sum_up(matches: Matches, agreeing: Array, keeping: float = CONFIDENT) -> Checked:
    """Computes the checks, and keeps the matches of the pairs whose check reaches `keeping`.

    A check is the square root of the weighted number of agreements. n inliers make about n²
    agreements, so it is about the number of inliers.
    """
    support = np.einsum("pij,pj->pi", agreeing, matches.weights)
    checks = (np.sqrt((support * matches.weights).sum(1)) * matches.surplus).astype(np.float32)
    sure = checks >= keeping
    support = np.where(matches.weights > 0, support, 0)[sure]
    points = np.concatenate([matches.a[sure, :, :2], matches.b[sure, :, :2]], axis=2)
    points[support < 0.3 * support.max(1, keepdims=True)] = np.nan
    best = np.argsort(np.isnan(points[..., :1]), axis=1, kind="stable")[:, :KEPT_MATCHES]
    return Checked(checks, np.take_along_axis(points, best, 1).astype(np.float16))


def check_pairs(
    slots: Array, a: Array, b: Array, keeping: float = CONFIDENT, device: str = ""
) -> Checked:
    """Checks the pairs (slots[a], slots[b]), and keeps the matches of those that reach `keeping`.

    With a `device`, torch does the work.
    """

    def check(rows: slice) -> Checked:
        if not device:
            found = nearest_features(slots, a[rows], b[rows])
            matches = best_matches(slots, a[rows], b[rows], found, MATCHES)
            return sum_up(matches, agreement(matches.a, matches.b), keeping)
        found = _nearest_in_torch(slots, a[rows], b[rows], device)
        matches = best_matches(slots, a[rows], b[rows], found, MATCHES)
        first, second = (torch.tensor(side, device=device) for side in matches[:2])
        return sum_up(matches, agreement(first, second, torch).cpu().numpy(), keeping)

    if device:
        import torch
    return Checked.join(in_batches(check, len(a), GPU_BATCH if device else CPU_BATCH))


class Task(NamedTuple):
    """Some pairs, with just the features that they need."""

    slots: Array | SlotsInFile
    ends: Array  # (2, pairs) rows of the slots
    projection: Array | None  # given if each second photo is to be mirrored

    def load(self) -> tuple[Array, Array, Array]:
        """The slots, and each pair's two rows in them."""
        slots = self.slots.read() if isinstance(self.slots, SlotsInFile) else self.slots
        a, b = self.ends
        if self.projection is None:
            return slots, a, b
        seconds, b = np.unique(b, return_inverse=True)
        return np.r_[slots, mirror_images(slots[seconds], self.projection)], a, b + len(slots)


def tasks(
    bank: Bank | WithQueries, edges: Edges, size: int, mirrored: bool = False, remote: bool = False
) -> Iterator[Task]:
    """Yields tasks of `size` pairs. A `remote` worker can't read the bank, so gets the features."""
    bank.fill(np.concatenate(edges))
    for start in range(0, len(edges.a), size):
        ends = np.stack([edges.a[start : start + size], edges.b[start : start + size]])
        members, rows = np.unique(ends, return_inverse=True)
        slots = bank.read(members) if remote else bank.for_worker(members)
        yield Task(slots, rows.reshape(ends.shape), bank.projection if mirrored else None)


def _run(task: Task, keeping: float, device: str = "") -> Checked:
    return check_pairs(*task.load(), keeping, device)


@dataclass(frozen=True)
class Checker:
    """Hands pair checks to the workers or the GPU."""

    bank: Bank | WithQueries
    workers: Workers
    device: str
    progress: Progress
    keeping: float = CONFIDENT  # as in `check_pairs`

    def check(self, edges: Edges, stage: str = "Checking pairs", mirrored: bool = False) -> Checked:
        """Checks the pairs. If `mirrored`, each second photo is mirrored first."""
        results: Iterator[Checked]
        if self.device in ACCELERATORS:
            results = map(self._run_on_gpu, tasks(self.bank, edges, GPU_PAIRS, mirrored))
        else:
            results = self._run_on_workers(edges, mirrored)
        parts, done = [], 0
        for part in results:
            parts.append(part)
            self.progress(stage, done := done + len(part.checks), len(edges.a))
        return Checked.join(parts)

    def _run_on_workers(self, edges: Edges, mirrored: bool) -> Iterator[Checked]:
        # Even the few pairs of a single query are shared among the workers.
        share = max(CPU_BATCH // 2, -(-len(edges.a) // self.workers.count()))
        size = REMOTE_PAIRS if self.workers.remote else min(LOCAL_PAIRS, share)
        with one_thread_each():
            yield from self.workers.map(
                partial(_run, keeping=self.keeping),
                tasks(self.bank, edges, size, mirrored, self.workers.remote),
            )

    def _run_on_gpu(self, task: Task) -> Checked:
        return torch_helper().call(_run, task, self.keeping, self.device)
