"""Each photo's frame number: of the numbers in its file's name, the one that varies."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick_index import Array


class _Series(NamedTuple):
    """Photos whose names differ only in their numbers."""

    words: tuple[str, ...]  # the text around the numbers
    rows: list[int]  # the photos' indices among all the names
    numbers: Array  # (photos, numbers in a name)

    def varying(self) -> set[int]:
        return set(np.flatnonzero(np.ptp(self.numbers, axis=0)).tolist())


def frame_numbers(queries: Sequence[str], photos: Sequence[str]) -> tuple[Array, Array]:
    """Returns the frame numbers of the queries and of the indexed photos, or NaN for none."""
    # Each side is read apart, since a camera's or a day's number may differ between the two.
    found = _series(queries, 0) + _series(photos, len(queries))
    names = [*queries, *photos]
    frames = np.full(len(names), np.nan)
    for series in found:
        if len(columns := _counting(series, found)) != 1:
            raise _unclear(names[series.rows[0]])
        frames[series.rows] = series.numbers[:, columns.pop()]
    own, theirs = np.split(frames, [len(queries)])
    numbered = np.flatnonzero(~np.isnan(theirs))
    if len(numbered) > 1 and not np.ptp(theirs[numbered]):
        raise _unclear(photos[numbered[0]])
    return own, theirs


def _series(names: Sequence[str], first: int) -> list[_Series]:
    groups: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for row, name in enumerate(names, first):
        if len(parts := re.split(r"(\d+)", PurePosixPath(name).stem)) > 1:
            groups[tuple(parts[::2])][row] = parts[1::2]
    return [
        _Series(words, list(group), np.array(list(group.values()), float))
        for words, group in groups.items()
    ]


def _counting(series: _Series, among: list[_Series]) -> set[int]:
    """Returns which of the numbers in a series' names may be the frame number.

    If none of them varies, as in a series of one name, other series decide.
    """
    if len(series.words) == 2:
        return {0}
    same = {n for other in among if other.words == series.words for n in other.varying()}
    return same or {
        n for other in among if len(other.words) == len(series.words) for n in other.varying()
    }


def _unclear(name: str) -> PairpickError:
    return PairpickError(
        f"--within can't tell which number counts the frames in names like {name!r}, since just "
        "one must vary from photo to photo; give --truth."
    )
