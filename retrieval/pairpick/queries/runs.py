"""Runs of frames whose best photos advance together along the index.

A stranger's best photo wanders, or stays on one that resembles it. So each step onwards is evidence
that the frames are where they seem, even if each alone is weak. Staying is none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pairpick_index import Array

NOWHERE = -1  # the station of a frame that matches no photo better than unrelated ones do
# The rest are natural logarithms of odds. A camera in the index takes a step of 1, 2, 3 or 4 photos
# so many times as often as a stranger's best photo does.
STEPS = (1.6, 1.3, 0.7, 0.4)
STAY = -0.25  # for each frame on the same photo; less would join two runs across a long detour
SKIP, MOST_SKIPPED = -1.0, 2  # for each frame that is blocked or misled, and so many in a row
LUCK = 3.0  # so much, some run of a few dozen strangers reaches; less answers short runs of them
SUREST = 6.0  # no run adds more, since a like corridor advances too


class Support(NamedTuple):
    """What the best run through a frame says of it."""

    log_odds: float = 0.0  # to add to those of its own evidence
    low: int = NOWHERE  # the stations between which it lies
    high: int = NOWHERE
    skipped: bool = False  # its own best photo is no part of the run


def _gain(start: int, end: int, frames: int) -> float:
    """Of going from one station to another, so many frames later."""
    step = -((start - end) // frames)  # for each frame, rounded up
    if end < start or step > len(STEPS):
        return -np.inf
    # Over skipped frames, many more stations would have fitted.
    return (STEPS[step - 1] if step else STAY) + SKIP * (frames - 1)


def _earlier(stations: Array, known: Array, frame: int) -> list[int]:
    """The frames from which a run may come to this one. It skips none that lies at either end."""
    return [
        n
        for n in range(max(0, frame - 1 - MOST_SKIPPED), frame)
        if known[n] and not np.isin(stations[n + 1 : frame], stations[[n, frame]]).any()
    ]


def _best_runs_to(stations: Array, known: Array) -> Array:
    """(frames,) the evidence of the best rising run that ends at each one."""
    best = np.zeros(len(stations))
    for frame in np.flatnonzero(known).tolist():
        for n in _earlier(stations, known, frame):
            reached = best[n] + _gain(stations[n], stations[frame], frame - n)
            best[frame] = min(max(best[frame], reached), LUCK + SUREST)
    return best


def supports(stations: Sequence[int]) -> list[Support]:
    """For each frame, given where along the index each one's own best photo lies."""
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
