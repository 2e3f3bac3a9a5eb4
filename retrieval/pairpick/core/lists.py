"""Read the text files in which users name photos: pair lists, label files and image lists."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pairpick.core.errors import PairpickError, listing
from pairpick.core.names import Spellings, is_photo_name

_WORD = re.compile(r'"([^"]*)"|(\S+)')


def read_lines(path: Path, remedy: str = "give a list of photo names") -> Iterator[tuple[int, str]]:
    """Each line that holds more than separators, trimmed, with its number."""
    not_text = f"{path} is not UTF-8 text; {remedy}, and save it as UTF-8."
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PairpickError(not_text) from error
    except OSError as error:
        raise PairpickError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if "\0" in text:
        raise PairpickError(not_text)
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip(',;" \t\xa0\x1a'):
            yield number, line.strip()


@dataclass(frozen=True)
class Row:
    line: int
    a: int  # positions in the names that the file was read against
    b: int
    rest: list[str]


def _splits(line: str) -> Iterator[list[str]]:
    """The fields of a line under each separator that it holds."""
    for separator in "\t;,":
        if separator in line:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield [field.strip() for field in fields if field.strip()]
    yield [quoted or bare for quoted, bare in _WORD.findall(line)]


def _photo_count(fields: list[str]) -> int:
    return sum(is_photo_name(field) for field in fields[:2])


def read_pairs(path: Path, names: Sequence[str], ignore_unknown: bool = False) -> list[Row]:
    """Rows of two names and any further columns, apart by spaces, tabs, commas or semicolons.

    Comments, and titles or a header above the first pair, are passed over.
    """
    spellings = Spellings(names)
    rows: list[Row] = []
    unknown: dict[str, int] = {}
    headers = 0

    def known(fields: list[str]) -> list[int]:
        return [found for field in fields[:2] if (found := spellings.find(field)) is not None]

    for number, line in read_lines(path):
        try:
            fields = max(_splits(line), key=lambda f: (len(known(f)), _photo_count(f)))
        except csv.Error as error:
            raise PairpickError(f"{path}, line {number}: {error}. Give a pair list.") from error
        if len(found := known(fields)) == 2:
            rows.append(Row(number, found[0], found[1], fields[2:]))
        elif line.startswith("#"):
            continue
        elif _photo_count(fields) == 2:
            unknown |= {f: number for f in fields[:2] if spellings.find(f) is None}
        elif rows or unknown or any(map(is_photo_name, re.split(r'[\s,;"]+', line))):
            raise PairpickError(
                f"{path}, line {number}: {line[:80]!r} does not start with two photo names; "
                "write `name name`, and quote a name that has spaces."
            )
        else:
            headers += 1
    if unknown and not (ignore_unknown and rows):
        raise PairpickError(
            f"{path}, from line {min(unknown.values())}, has unknown names: {listing(unknown, 3)}. "
            f"Names are relative to the photo folder, like {names[0]!r}."
        )
    if headers > 1 and not rows:
        raise PairpickError(
            f"{path} has no line with two photo names; write them like {names[0]!r}."
        )
    return rows
