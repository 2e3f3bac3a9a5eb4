"""Answer the frames of a sequence together: a camera moves on smoothly through the index.

A hidden Markov model follows it. Its state is an indexed photo and a gait, or else outside the
index. So a frame's neighbours settle a tie, and carry it while it is blurred or blocked.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pairpick.core.edges import look_up
from pairpick.photos.context import Clips
from pairpick.queries.ranked import Ranked, best_first
from pairpick.ranking.queries import Searchable
from pairpick_index import Array

# For each gait, the chance of each step along the indexed photos' order: on, back, and lingering.
_ON = {-1: 0.02, 0: 0.13, 1: 0.6, 2: 0.16, 3: 0.06, 4: 0.03}
GAITS = _ON, {-step: chance for step, chance in _ON.items()}, {-1: 0.15, 0: 0.7, 1: 0.15}
NEW_GAIT = 0.05  # a frame; more follows a reversal sooner, and smooths less
BY_LINKS = 0.1  # of the steps go to any linked photo, as at a crossing or in photos of no order
JUMP = 0.003  # a frame, to any photo that it matches, or out of the index
# Against a frame's odds of being matched: that it is blocked, and that it lies outside. With more
# of the first, a longer stretch outside is taken for a blocked one.
BLOCKED, OUTSIDE, SUREST = 0.03, 0.5, 30.0
SOFTNESS = 3.0  # of score, for a factor of e; less trusts each frame's own order more
KEPT = 256  # photos, of each belief
FAINT = 1e-3  # the chance from which a photo that a frame doesn't match itself is listed


class Belief(NamedTuple):
    """Where the camera is expected, before a frame has been seen."""

    photos: Array  # sorted
    chances: Array
    outside: float


class Route:
    """How a camera may move among the photos of an index."""

    def __init__(self, within: Searchable) -> None:
        self._within, self.count = within, len(within.index.photos)

    @cached_property
    def steps(self) -> list[sparse.csr_array]:
        """For each gait, (from, to)."""
        index, photos = self._within.index, np.arange(self.count)
        clip = Clips.of(index.photos.names, False).clip
        links = self._within.places.steps[index.leaders]
        links = sparse.diags_array(BY_LINKS / links.sum(1)) @ links

        def along(step: int) -> sparse.csr_array:
            start = photos[max(0, -step) : self.count - max(0, step)][
                : max(0, self.count - abs(step))
            ]
            start = start[clip[start] == clip[start + step]]
            return sparse.csr_array((np.ones(len(start)), (start, start + step)), links.shape)

        return [
            sum(((1 - BY_LINKS) * chance * along(step) for step, chance in gait.items()), links)
            for gait in GAITS
        ]

    @cached_property
    def any_step(self) -> sparse.csr_array:
        """(from, to), nonzero where some gait leads."""
        return sum(self.steps[1:], self.steps[0])


class Follower:
    """The belief after the frames so far."""

    def __init__(self, route: Route) -> None:
        self._route, self._inside, self._outside = route, np.zeros((len(GAITS), route.count)), 0.0

    def see(self, frame: Ranked) -> Belief:
        """Returns what was expected of the frame."""
        turned = (1 - NEW_GAIT) * self._inside + NEW_GAIT * self._inside.mean(0)
        inside = np.array([own @ step for own, step in zip(turned, self._route.steps, strict=True)])
        chances = inside.sum(0)
        best = np.sort(np.argpartition(-chances, min(KEPT, len(chances)) - 1)[:KEPT])
        expected, odds = Belief(best, chances[best], self._outside), _odds(frame)
        self._inside = BLOCKED * inside
        self._inside[:, frame.photos] += (inside[:, frame.photos] + JUMP / len(GAITS)) * odds
        outside = OUTSIDE * (self._outside + JUMP)
        total = self._inside.sum() + outside
        self._inside, self._outside = self._inside / total, outside / total
        return expected


def _odds(frame: Ranked) -> Array:
    """Of each of a frame's photos. Its rivals are left to the other frames to tell apart."""
    if not len(frame.photos):
        return frame.scores
    chance = float(np.nan_to_num(frame.unrivalled.max(), nan=1))
    sure = min(SUREST, chance / max(1 - chance, 1e-6))
    return sure * np.exp((frame.scores - frame.scores[0]) / SOFTNESS)


def follow(
    frames: Sequence[Ranked], usable: Array, route: Route, past: Follower | None
) -> list[Ranked]:
    """Each frame's photos in their new order. Given a `past`, it goes on from that alone."""
    forward, backward = past or Follower(route), Follower(route)
    beliefs = [[forward.see(frame)] for frame in frames]
    for own, frame in zip(beliefs[::-1], frames[::-1], strict=True) if past is None else ():
        own.append(backward.see(frame))
    return [_weighed(frame, own, usable, route) for frame, own in zip(frames, beliefs, strict=True)]


def _weighed(frame: Ranked, beliefs: list[Belief], usable: Array, route: Route) -> Ranked:
    others = np.setdiff1d(np.concatenate([belief.photos for belief in beliefs]), frame.photos)
    photos = np.r_[frame.photos, others[usable[others]]].astype(int)
    odds = np.pad(_odds(frame), (0, added := len(photos) - len(frame.photos)))
    expected = np.array([look_up(belief.photos, belief.chances, photos) for belief in beliefs])
    # A jump lands only on a photo that the frame matches, but the next one may start from any.
    carried = np.prod(expected + JUMP, axis=0) - JUMP ** len(beliefs)
    weights = odds * np.prod(expected + JUMP, axis=0) + BLOCKED * np.maximum(carried, 0)
    weights /= weights.sum() + OUTSIDE * np.prod([belief.outside + JUMP for belief in beliefs])
    # The chance of showing one place is that of the camera being within a step of the photo.
    beside = route.any_step[photos][:, photos].toarray() > 0
    chances = np.minimum(beside @ weights, 1)
    checks, mirrored, verified = (np.pad(part, (0, added)) for part in frame[3:6])
    scores = np.log(np.maximum(weights, 1e-300))
    rows = (np.arange(len(photos)) < len(frame.photos)) | (weights >= FAINT)
    found = (
        photos,
        scores,
        chances,
        checks,
        mirrored,
        verified,
        np.pad(frame.unrivalled, (0, added)),
    )
    return best_first(Ranked(*(column[rows] for column in found)))
