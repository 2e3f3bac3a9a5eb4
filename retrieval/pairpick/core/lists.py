"""Read the text files in which users name photos: pair lists, label files and image lists."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, splitext

from pairpick.core.errors import PairpickError, listing, warn
from pairpick.core.names import NOT_RENAMED, QUOTES, SUFFIXES, Renamings, Spellings, is_photo_name

_WORD = re.compile(r""""([^"]*)"|['`‘“„]([^'`’“”]*)['`’“”](?!\S)|(\S+)""")  # noqa: RUF001
_BETWEEN = ("↔", "<->", "-", "|")  # what people put between two names
_OWN_HEADER = "image_a,image_b"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the number and the trimmed text of each line that holds more than separators."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise PairpickError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        wide = json.detect_encoding(data).upper()
        found = "Windows-1252 or another old encoding, or no text" if "8" in wide else wide
        raise PairpickError(
            f"{path} is not UTF-8 text but {found}; give a list of photo names, and save it as "
            "UTF-8."
        )
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip(',;" \t\xa0\x1a\ufeff'):
            # Files joined by `cat` keep their byte order marks, so any line may have one.
            yield number, line.replace("\ufeff", "").strip()


@dataclass(frozen=True)
class Row:
    line: int
    photos: list[int]  # positions in the names that the file was read against
    rest: list[str]  # the cells after the names; an empty one keeps its place
    numbered: int | None  # a number before the names, such as pandas' index


def _splits(line: str, width: int) -> Iterator[list[str]]:
    """The ways to read a line as cells, of which the first `width` should be names."""
    ways = [
        [cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))]
        for mark in "\t;,↔"
        if mark in line
    ]
    ways.append([a or b or bare for a, b, bare in _WORD.findall(line)])
    if width == 1:
        ways = [[line], [line.partition(" #")[0].strip()], *ways]
    for cells in ways:
        filled = [n for n, cell in enumerate(cells) if cell and cell not in _BETWEEN]
        for start in (0, 1):  # 1 passes over a row number, as pandas writes it
            if len(names := filled[start : start + width]) and (
                not start or cells[filled[0]].isdigit()
            ):
                yield [cells[n] for n in names] + cells[names[-1] + 1 : filled[-1] + 1]


def _could_be_data(line: str, stems: set[str]) -> bool:
    words = [word.strip(QUOTES + "()[]:") for word in re.split(r"[\s,;↔]+", line) if word]
    # A line that starts with "0" and "1" is taken for pandas' default header.
    numbered = words[:2] != ["0", "1"] and all(word.isdigit() for word in words[:2])
    named = all(word.casefold() in stems for word in words[:2])
    suffixes = {suffix.lower() for suffix in re.findall(r"(?<=\S)\.[^\W_]+", line)}
    return numbered or named or bool(suffixes & SUFFIXES)


def read_rows(
    path: Path,
    names: Sequence[str],
    width: int,
    lenient: bool = False,
    root: Path | None = None,
    renamings: Renamings = NOT_RENAMED,
) -> list[Row]:
    """Reads rows that start with `width` photo names, and may have further cells.

    Cells are separated by spaces, tabs, commas or semicolons. A line that can't be data, such as a
    header, is skipped with a warning. If `lenient`, so is a line with an unknown name.
    """
    spellings = Spellings(names, root, renamings)
    stems = {splitext(part)[0].casefold() for name in names for part in (name, basename(name))}
    rows: list[Row] = []
    unknown: dict[str, int] = {}
    passed: dict[int, str] = {}
    example = " ".join([names[0], names[-1]][:width])

    def known(cells: list[str]) -> list[int]:
        return [found for cell in cells[:width] if (found := spellings.find(cell)) is not None]

    def photo_count(cells: list[str]) -> int:
        return sum(is_photo_name(cell.strip(QUOTES)) for cell in cells[:width])

    for number, line in read_lines(path):
        try:
            cells = max(
                _splits(line, width), key=lambda c: (len(known(c)), photo_count(c)), default=[]
            )
        except csv.Error as error:
            raise PairpickError(f"{path}, line {number}: {error}. Give a list of names.") from error
        if len(found := known(cells)) == width:
            before = re.match(r"\W*(\d+)\W", line.partition(cells[0])[0])
            rows.append(Row(number, found, cells[width:], int(before[1]) if before else None))
        elif line.startswith(("#", _OWN_HEADER)):
            continue
        elif photo_count(cells) == width:
            unknown |= {cell: number for cell in cells[:width] if spellings.find(cell) is None}
        elif _could_be_data(line, stems):
            what = "two photo names" if width == 2 else "a photo's name"
            raise PairpickError(
                f"{path}, line {number}: {line[:80]!r} does not start with {what}; write it like "
                f"{example!r}, and quote a name that has spaces."
            )
        else:
            passed[number] = line[:40]
    if unknown and not (lenient and rows):
        raise PairpickError(
            f"{path}, from line {min(unknown.values())}, has unknown names: {listing(unknown, 3)}. "
            f"Names are relative to the photo folder, like {names[0]!r}."
        )
    if len(passed) > 1 and not rows:
        raise PairpickError(f"{path} has no line of photo names; write them like {example!r}.")
    if unknown:
        warn(f"{path} names photos that the index lacks: {listing(unknown, 3)}.")
    if passed:
        warn(f"{path}, from line {min(passed)}: passed over {listing(passed.values(), 3)}.")
    return rows


def read_pairs(
    path: Path, names: Sequence[str], lenient: bool = False, renamings: Renamings = NOT_RENAMED
) -> list[Row]:
    rows = read_rows(path, names, 2, lenient, renamings=renamings)
    for row in rows:
        if row.rest and is_photo_name(row.rest[0].strip(QUOTES)):
            raise PairpickError(f"{path}, line {row.line}, has three names; write one pair a line.")
    return rows


def read_image_list(
    path: Path, names: Sequence[str], root: Path, renamings: Renamings = NOT_RENAMED
) -> list[int]:
    """Returns the sorted positions in `names` of the photos that the file lists.

    A second column is refused, since it might say that the photo is to be dropped.
    """
    rows = read_rows(path, names, 1, root=root, renamings=renamings)
    for row in rows:
        if row.rest and not row.rest[0].startswith("#"):
            raise PairpickError(
                f"{path}, line {row.line}, has {' '.join(row.rest)[:40]!r} after the name; "
                "list only the photos to take, one name a line."
            )
    if not rows:
        raise PairpickError(f"{path} names no photo; give one name a line, like {names[0]!r}.")
    return sorted({row.photos[0] for row in rows})
