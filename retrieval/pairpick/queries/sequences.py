"""Answer the frames of a sequence together: a camera moves on smoothly through the index.

A hidden Markov model tracks the camera, and reorders each frame's photos. Its state is either an
indexed photo and a *gait* (forwards, backwards or lingering), or else "outside the index". It would
find a smooth path even for frames of an unindexed place, so it raises no answer's chance. Only a
run of frames that advance, as `runs.py` finds them, does that.
"""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from pairpick.core.edges import look_up
from pairpick.photos.context import Clips
from pairpick.queries.query import Query, Ranked, best_first
from pairpick.queries.runs import NOWHERE, Support, supports
from pairpick.ranking.query_ranker import Searchable
from pairpick_index import Array

# For each gait (forwards, backwards and lingering), the probability of each step along the order of
# the indexed photos.
_ON = {-1: 0.02, 0: 0.13, 1: 0.6, 2: 0.16, 3: 0.06, 4: 0.03}
GAITS = _ON, {-step: chance for step, chance in _ON.items()}, {-1: 0.15, 0: 0.7, 1: 0.15}
# The probability, at each frame, that the gait is drawn anew. A higher one follows a reversal
# sooner, and smooths less.
NEW_GAIT = 0.05
# The share of steps that go to any linked photo, as at a crossing or among unordered photos.
BY_LINKS = 0.1
# The probability, at each frame, of a jump to any photo that the frame matches, or out of the
# index.
JUMP = 0.003
# BLOCKED and OUTSIDE are the likelihoods that a frame is occluded, and that it lies outside the
# index. They compete with its odds of matching a photo, which are capped at SUREST. With a higher
# BLOCKED, a longer stretch outside the index is taken for an occlusion.
BLOCKED, OUTSIDE, SUREST = 0.03, 0.5, 30.0
# The softmax temperature that turns scores into odds. A lower one trusts each frame's own ranking
# more.
SOFTNESS = 3.0
KEPT = 256  # how many of the likeliest photos a `Belief` holds
# A photo that the frame itself does not match is listed if it is at least this likely, relative to
# the best one.
FAINT = 1e-3
# Photos up to this many stations to either side of a run may show a frame's place as well.
BESIDE = 2
# The chance of a frame that a run skips, before the run's own evidence is added.
CARRIED = 0.3
# A frame with under FEW_FEATURES features has too few to match. A run can raise its chance to
# UNSEEN at most.
UNSEEN, FEW_FEATURES = 0.8, 64
# Without a run, a frame keeps its own order if the reordering would put first an unrelated photo
# whose chance is this much below the best. Between look-alike places, the sequence knows better.
OVERRULING = 0.3
# How many frames of a live sequence are remembered. No run gains more from earlier ones.
REMEMBERED = 32


class Belief(NamedTuple):
    """Where the camera is expected, before a frame has been seen."""

    photos: Array  # sorted
    chances: Array
    outside: float


class Route:
    """How a camera may move among the photos of an index."""

    def __init__(self, within: Searchable) -> None:
        self._within, self.count = within, len(within.index.photos)
        self.places = within.places

    @cached_property
    def stations(self) -> Array:
        """(photos,) each photo's position in the order of the index, counting distinct photos only.

        A large gap is left between two clips (folders), so that no run crosses from one to the
        next.
        """
        index = self._within.index
        clip = Clips.of(index.photos.names, False).clip.astype(np.int64)
        return (np.cumsum(index.distinct) + clip * 2 * self.count + 100 * clip)[index.leaders]

    @cached_property
    def steps(self) -> list[sparse.csr_array]:
        """For each gait, the (from, to) matrix of transition probabilities between photos."""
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


class Follower:
    """The forward pass of the hidden Markov model: its belief after the frames so far."""

    def __init__(self, route: Route) -> None:
        self._route, self._inside, self._outside = route, np.zeros((len(GAITS), route.count)), 0.0
        # The stations of the last frames' best photos.
        self.stations = deque[int](maxlen=REMEMBERED)

    def see(self, frame: Ranked) -> Belief:
        """Updates the belief with a frame, and returns the prediction from before that update."""
        turned = (1 - NEW_GAIT) * self._inside + NEW_GAIT * self._inside.mean(0)
        inside = np.array([own @ step for own, step in zip(turned, self._route.steps, strict=True)])
        chances = inside.sum(0)
        best = np.sort(np.argpartition(-chances, min(KEPT, len(chances)) - 1)[:KEPT])
        expected, odds = Belief(best, chances[best], self._outside), _odds(frame)
        self.stations.append(_station_of(frame, self._route))
        self._inside = BLOCKED * inside
        self._inside[:, frame.photos] += (inside[:, frame.photos] + JUMP / len(GAITS)) * odds
        outside = OUTSIDE * (self._outside + JUMP)
        total = self._inside.sum() + outside
        self._inside, self._outside = self._inside / total, outside / total
        return expected


def _odds(frame: Ranked) -> Array:
    """Returns the odds that the frame shows each of its photos.

    They ignore rival places, which are left to the other frames to tell apart.
    """
    if not len(frame.photos):
        return frame.scores
    chance = float(np.nan_to_num(frame.unrivalled.max(), nan=1))
    sure = min(SUREST, chance / max(1 - chance, 1e-6))
    return sure * np.exp((frame.scores - frame.scores[0]) / SOFTNESS)


def _station_of(frame: Ranked, route: Route) -> int:
    return int(route.stations[frame.photos[0]]) if frame.related[:1].any() else NOWHERE


def follow(
    queries: Sequence[Query], usable: Array, route: Route, past: Follower | None
) -> list[Ranked]:
    """Returns each frame's photos, reordered by the sequence.

    Given a `past`, it continues from that state, and uses no later frames.
    """
    frames = [query.ranked for query in queries]
    if past:
        beliefs, runs = [], []
        for frame in frames:
            beliefs.append([past.see(frame)])
            runs.append(supports(list(past.stations))[-1])
    else:
        forward, backward = Follower(route), Follower(route)
        later = [backward.see(frame) for frame in frames[::-1]][::-1]
        beliefs = [[forward.see(frame), own] for frame, own in zip(frames, later, strict=True)]
        runs = supports([_station_of(frame, route) for frame in frames])
    return [
        _with_run(query, _reordered(query.ranked, own, usable), run, route)
        for query, own, run in zip(queries, beliefs, runs, strict=True)
    ]


def _reordered(frame: Ranked, beliefs: list[Belief], usable: Array) -> Ranked:
    """Reorders a frame's photos by the predictions of the other frames.

    A photo's score falls by how much less they expect it than the likeliest photo.
    """
    if not len(frame.photos):
        return frame
    others = np.setdiff1d(np.concatenate([belief.photos for belief in beliefs]), frame.photos)
    photos, own = np.r_[frame.photos, others[usable[others]]].astype(int), len(frame.photos)
    expected = np.array([look_up(belief.photos, belief.chances, photos) for belief in beliefs])
    prior, odds = np.prod(expected + JUMP, axis=0), _odds(frame)
    # A jump lands only on a photo that the frame matches, but the next one may start from any.
    blocked = BLOCKED * (prior - JUMP ** len(beliefs)).clip(0) / max(odds[0], 1e-3)
    likeness = np.r_[
        (frame.scores - frame.scores[0]) / SOFTNESS, np.full(len(photos) - own, -np.inf)
    ]
    with np.errstate(divide="ignore"):
        weights = np.logaddexp(likeness + np.log(prior), np.log(blocked)) - np.log(prior.max())
    rows = (np.arange(len(photos)) < own) | (weights >= weights.max() + np.log(FAINT))
    padded = Ranked(*(np.pad(column, (0, len(photos) - own)) for column in frame))
    found = padded._replace(photos=photos, scores=frame.scores[0] + SOFTNESS * weights)
    return best_first(Ranked(*(column[rows] for column in found)))


def _with_run(query: Query, frame: Ranked, run: Support, route: Route) -> Ranked:
    """Adjusts a frame's chances by the evidence of its run.

    If the first photo lies on the run's path, its log odds are raised, and so are those of the
    related photos beside it. The photos of other places are lowered by the same amount. `frame`
    holds the query's photos in their new order.
    """
    if not len(frame.photos):
        return frame
    stations, features = route.stations[frame.photos], query.record.features
    on_the_way = (run.low - BESIDE <= stations) & (stations <= run.high + BESIDE)
    # A sharp frame that resembles nothing there shows some other place.
    blurred = features is None or len(features.keypoints) < FEW_FEATURES
    if run.log_odds <= 0 or not (on_the_way[0] and (frame.related[0] or blurred)):
        overruled = not frame.related[0] and frame.chances.max() > frame.chances[0] + OVERRULING
        return query.ranked if overruled else frame
    here = route.places.together(frame.photos)[0]
    change = run.log_odds * (1.0 * (here & on_the_way & frame.related) - ~(here | on_the_way))
    chances = frame.chances.copy()
    chances[0] = max(chances[0], CARRIED * run.skipped)
    chances = expit(logit(chances) + change).astype(np.float32)
    chances[0] = (
        chances[0] if frame.related[0] else min(UNSEEN, expit(logit(CARRIED) + run.log_odds))
    )
    return frame._replace(chances=chances)
