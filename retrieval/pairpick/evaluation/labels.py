"""Reads, writes and samples label files: `name name strength`, and maybe two overlap boxes."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges, decode, encode
from pairpick.core.errors import PairpickError, count, warn
from pairpick.core.lists import Row, read_pairs
from pairpick.photos.boxes import box_upright
from pairpick.runtime.outputs import write_lines
from pairpick_index import Array

Label = tuple[str, str, Sequence[float]]  # two names; the strength, then any boxes
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")  # a comma that may mark thousands, or decimals
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # a spreadsheet's #N/A or #REF! is not a comment


@dataclass(frozen=True)
class Labels:
    """The matching pairs. Every other pair, listed with strength 0 or not at all, is a negative."""

    codes: Array  # sorted pair codes; see `core.edges.encode`
    boxes: Array  # (pairs, 2, 4) x0, y0, x1, y1 as stored, the lower-numbered photo's first; or NaN


def write_labels(path: Path, labels: Iterable[Label]) -> None:
    def line(a: str, b: str, numbers: Sequence[float]) -> str:
        names = [f'"{n.replace(chr(34), 2 * chr(34))}"' if '"' in n else n for n in (a, b)]
        separator = "\t" if re.search(r'[\s"]', a + b) else " "
        return separator.join([*names, *(f"{round(number, 4):.10g}" for number in numbers)])

    write_lines(path, (line(*label) for label in labels))


def read_labels(path: Path, names: Sequence[str]) -> Labels:
    strongest: dict[int, list[float]] = {}
    rows = read_pairs(path, names)
    for above, row in pairwise(row for row in rows if row.numbered is not None and not row.rest):
        if row.numbered != (above.numbered or 0) + 1:
            raise PairpickError(
                f"{path}, line {row.line}: the {row.numbered} before the names may be a strength; "
                "put strengths after the names, or take the column out."
            )
    for row in rows:
        strength, *box = _numbers(row, path)
        a, b = row.photos
        code = int(encode(np.array(a), np.array(b)))
        if a != b and strength > strongest.get(code, [0])[0]:
            strongest[code] = [strength, *(box if a < b else box[4:] + box[:4])]
    if not strongest:
        raise PairpickError(
            f"{path} has no matching pair, so its labels are of one class only; list some pairs "
            "with a strength above 0."
        )
    if 2 * len(strongest) == len(names) * (len(names) - 1):
        raise PairpickError(
            f"{path} lists every pair as matching, so its labels are of one class only; "
            "add photos that don't overlap."
        )
    codes = sorted(strongest)
    table = np.array([strongest[code] for code in codes])
    return Labels(np.array(codes, np.int64), table[:, 1:].reshape(-1, 2, 4))


def read_query_labels(path: Path, queries: Sequence[str], photos: Sequence[str]) -> Edges:
    """Reads `query photo` lines. Returns each matching pair's indices in `queries` and `photos`."""
    names = list(dict.fromkeys([*queries, *photos]))
    query_of, photo_of = ({name: n for n, name in enumerate(side)} for side in (queries, photos))
    pairs, one_sided = set(), list[int]()
    for row in read_pairs(path, names):
        query, photo = (names[number] for number in row.photos)
        if not (query in query_of and photo in photo_of):
            query, photo = photo, query
        if not (query in query_of and photo in photo_of):
            one_sided.append(row.line)
        elif _numbers(row, path)[0] > 0:
            pairs.add((query_of[query], photo_of[photo]))
    if not pairs:
        raise PairpickError(f"{path} pairs no query with an indexed photo; write `query photo`.")
    if one_sided:
        warn(
            f"{path}, from line {one_sided[0]}: passed over {count(len(one_sided), 'line')} with "
            "two queries or two indexed photos; write `query photo`."
        )
    return Edges(*np.array(sorted(pairs)).T)


def _numbers(row: Row, path: Path) -> list[float]:
    """The strength and eight box coordinates, with defaults for those left out."""
    cells = row.rest[: 9 if len(row.rest) >= 9 and not _COMMENT.match(row.rest[1]) else 1]
    for cell in filter(_THOUSANDS.fullmatch, cells):
        raise PairpickError(
            f"{path}, line {row.line}: {cell!r} could be {cell.replace(',', '')} or "
            f"{cell.replace(',', '.')}; write one of those."
        )
    defaults = [1.0, *[math.nan] * 8]
    try:
        numbers = [
            float(cell.replace(",", ".")) if cell else default
            for cell, default in zip(cells, defaults, strict=False)
            if not _COMMENT.match(cell)
        ]
        if numbers and not numbers[0] >= 0:
            raise ValueError
    except ValueError as error:
        raise PairpickError(
            f"{path}, line {row.line}: {' '.join(cells)!r} is not a strength; write a number, "
            "0 for a pair that doesn't match, or nothing."
        ) from error
    return numbers + defaults[len(numbers) :]


def boxed_pairs(labels: Labels, facts: Array) -> tuple[Array, Array]:
    """(pairs, 2) photos, and (pairs, 2, 4) boxes in shares of the upright photos.

    `facts` has each photo's FACTS, or None for one that can't be read.
    """
    pairs, boxes = [], []
    for *pair, stored in zip(*decode(labels.codes), labels.boxes, strict=True):
        if np.isfinite(stored).all() and all(facts[photo] is not None for photo in pair):
            pairs.append(pair)
            boxes.append(list(map(box_upright, stored, facts[pair])))
    return np.array(pairs, int).reshape(-1, 2), np.array(boxes, float).reshape(-1, 2, 4)


class Sample(NamedTuple):
    a: Array
    b: Array
    labels: Array  # 1 for a matching pair, 0 for another


def sample_negatives(
    positives: Array, photos: int, count: int, random: np.random.Generator
) -> Array:
    """Draws the codes of `count` negative pairs, by their index in the triangle of all pairs."""
    starts = np.arange(photos) * np.arange(-1, photos - 1) // 2  # place of (0, b)
    a, b = decode(positives)
    taken = np.sort(starts[b] + a)
    drawn = random.choice(photos * (photos - 1) // 2 - len(taken), count, replace=False)
    places = drawn + np.searchsorted(taken - np.arange(len(taken)), drawn, side="right")
    second = np.searchsorted(starts, places, side="right") - 1
    return encode(places - starts[second], second)


def sample_pairs(
    positives: Array,
    photos: int,
    ratio: float,
    random: np.random.Generator,
    most: int | None = None,
) -> Sample:
    """`ratio` negatives for each positive. Where negatives run short, positives are left out."""
    spare = photos * (photos - 1) // 2 - len(positives)
    count = min(len(positives), max(int(spare / ratio), min(spare, 1)), most or len(positives))
    chosen = np.sort(random.choice(positives, count, replace=False))
    negatives = sample_negatives(positives, photos, min(spare, round(ratio * count)), random)
    labels = np.repeat([1, 0], [len(chosen), len(negatives)])
    return Sample(*decode(np.r_[chosen, np.sort(negatives)]), labels)
