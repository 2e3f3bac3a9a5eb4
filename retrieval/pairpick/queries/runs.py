"""Finds runs: stretches of query frames whose best photos advance together along the index.

When a sequence shows a place that is not indexed, its best photo wanders, or stays on one that
resembles it. So each step onwards is evidence that the frames are where they seem to be, even if
each match alone is weak. Staying on one photo is no evidence.

A photo's *station* is its position in the order of the index; see `sequences.Route.stations`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pairpick_index import Array

NOWHERE = -1  # the station of a frame that matches no photo better than unrelated ones do
# The evidence below is in natural logarithms of odds. STEPS says how much likelier a step of 1, 2,
# 3 or 4 photos is for a camera that moves through the indexed place than for one outside it.
STEPS = (1.6, 1.3, 0.7, 0.4)
# The evidence for each frame that stays on the same photo. A smaller penalty would join two runs
# across a long detour.
STAY = -0.25
# The evidence for each frame that a run skips because it is occluded or mismatched, and the most
# frames that may be skipped in a row.
SKIP, MOST_SKIPPED = -1.0, 2
# The evidence that some run among a few dozen frames of an unindexed place reaches by luck. It is
# subtracted from every run; with less, short runs of such frames would get answers.
LUCK = 3.0
# The most evidence that a run may add, since frames of a look-alike corridor advance too.
SUREST = 6.0


class Support(NamedTuple):
    """What the best run through a frame says of it."""

    log_odds: float = 0.0  # is added to the log odds from the frame's own evidence
    low: int = NOWHERE  # the frame lies between the stations `low` and `high`
    high: int = NOWHERE
    skipped: bool = False  # the frame's own best photo is not part of the run


def _gain(start: int, end: int, frames: int) -> float:
    """Returns the evidence for a move from station `start` to `end`, `frames` frames later."""
    step = -((start - end) // frames)  # stations a frame, rounded up
    if end < start or step > len(STEPS):
        return -np.inf
    # Skipped frames are penalised, since across them many more stations would have fitted.
    return (STEPS[step - 1] if step else STAY) + SKIP * (frames - 1)


def _earlier(stations: Array, known: Array, frame: int) -> list[int]:
    """Returns the earlier frames from which a run may step to `frame`.

    A step never skips a frame that has the same station as either of its two ends.
    """
    return [
        n
        for n in range(max(0, frame - 1 - MOST_SKIPPED), frame)
        if known[n] and not np.isin(stations[n + 1 : frame], stations[[n, frame]]).any()
    ]


def _best_runs_to(stations: Array, known: Array) -> Array:
    """Returns (frames,) the evidence of the best run of rising stations that ends at each frame."""
    best = np.zeros(len(stations))
    for frame in np.flatnonzero(known).tolist():
        for n in _earlier(stations, known, frame):
            reached = best[n] + _gain(stations[n], stations[frame], frame - n)
            best[frame] = min(max(best[frame], reached), LUCK + SUREST)
    return best


def supports(stations: Sequence[int]) -> list[Support]:
    """Returns each frame's `Support`, given the station of each frame's best photo."""
    places, found = np.array(stations, np.int64), [Support()] * len(stations)
    known = places != NOWHERE

    def offer(frame: int, evidence: float, *ends: int) -> None:
        low, high = np.sort(places[list(ends)]).tolist()
        support = Support(min(evidence - LUCK, SUREST), low, high, frame not in ends)
        found[frame] = max(found[frame], support)

    for way in (places, -places):
        before, after = _best_runs_to(way, known), _best_runs_to(-way[::-1], known[::-1])[::-1]
        for end in np.flatnonzero(known).tolist():
            for start in _earlier(way, known, end):
                gain = _gain(way[start], way[end], end - start)
                evidence, steps = before[start] + gain + after[end], way[end] > way[start]
                # A frame that only stays on a run's first or last photo may be outside the index.
                if steps or (before[start] > 0 and after[end] > 0):
                    offer(start, evidence, start, start)
                    offer(end, evidence, end, end)
                    for skipped in range(start + 1, end):
                        offer(skipped, evidence, start, end)
    return found
