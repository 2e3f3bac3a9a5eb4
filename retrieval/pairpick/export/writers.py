"""The lines of each pair-list format."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """A pair as the consumer knows it: by names, or by its project's ids."""

    a: Any
    b: Any
    score: float
    reason: str
    extra: dict[str, Any] | None = None  # further fields, for JSON


def name_pairs(entries: Iterable[Entry]) -> Iterator[str]:
    return (f"{entry.a} {entry.b}" for entry in entries)


def id_lists(entries: Iterable[Entry]) -> Iterator[str]:
    """One line for each first id: Meshroom reads only as many lines as there are views."""
    partners: dict[int, list[int]] = {}
    for entry in entries:
        partners.setdefault(min(entry.a, entry.b), []).append(max(entry.a, entry.b))
    return (" ".join(map(str, [first, *sorted(partners[first])])) for first in sorted(partners))


def kapture(entries: Iterable[Entry]) -> Iterator[str]:
    yield "# query_image, map_image, score"
    yield from (f"{entry.a}, {entry.b}, {entry.score}" for entry in entries)


def micmac(entries: Iterable[Entry]) -> Iterator[str]:
    """Both directions, as MicMac writes them. The format's name rule keeps markup out."""
    yield '<?xml version="1.0" ?>'
    yield "<SauvegardeNamedRel>"
    for a, b in ((basename(entry.a), basename(entry.b)) for entry in entries):
        yield f"  <Cple>{a} {b}</Cple>"
        yield f"  <Cple>{b} {a}</Cple>"
    yield "</SauvegardeNamedRel>"


def csv_line(cells: Sequence[object]) -> str:
    """A text cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = [f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in cells]
    line = io.StringIO()
    csv.writer(line).writerow(safe)
    return line.getvalue().removesuffix("\r\n")


def table(entries: Iterable[Entry]) -> Iterator[str]:
    yield "image_a,image_b,score,reason"
    yield from (csv_line(entry[:4]) for entry in entries)


def json_list(entries: Iterable[Entry]) -> Iterator[str]:
    held = "["
    for number, (a, b, score, reason, extra) in enumerate(entries):
        yield held + ("," if number else "")
        fields = {"image_a": a, "image_b": b, "score": score, "reason": reason}
        held = json.dumps(fields | (extra or {}))
    yield held
    yield "]"
