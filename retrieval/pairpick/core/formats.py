"""The pair-list formats: how each is written, which names it can hold, and who reads it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any, NamedTuple

from pairpick.core.errors import PairpickError, listing, warn
from pairpick.core.names import JPEG_SUFFIXES, SUFFIXES, suffix_of

DESCRIPTORS = "hloc-descriptors"
_CONTROL = r"\x00-\x1f"
_NOT_UTF8 = r"\udc80-\udcff"


class Entry(NamedTuple):
    """A pair as the tool that reads the list knows it: by names, or by its project's ids."""

    a: Any
    b: Any
    score: float
    reason: str
    chance: float | None = None
    extra: dict[str, Any] | None = None  # further fields, for JSON


def name_pairs(entries: Iterable[Entry]) -> Iterator[str]:
    return (f"{entry.a} {entry.b}" for entry in entries)


def id_lists(entries: Iterable[Entry]) -> Iterator[str]:
    """Yields one line for each lower id, followed by all its partners.

    Meshroom reads only as many lines as there are views, so one line for each pair would not do.
    """
    partners: dict[int, list[int]] = {}
    for entry in entries:
        partners.setdefault(min(entry.a, entry.b), []).append(max(entry.a, entry.b))
    return (" ".join(map(str, [first, *sorted(partners[first])])) for first in sorted(partners))


def kapture(entries: Iterable[Entry]) -> Iterator[str]:
    yield "# query_image, map_image, score"
    yield from (f"{entry.a}, {entry.b}, {entry.score}" for entry in entries)


def micmac(entries: Iterable[Entry]) -> Iterator[str]:
    """Yields each pair in both directions, as MicMac writes them.

    Names need no XML escaping, since the format's `forbidden` pattern refuses markup characters.
    """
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
    yield "image_a,image_b,score,reason,chance"
    yield from (csv_line(entry[:5]) for entry in entries)


def json_list(entries: Iterable[Entry]) -> Iterator[str]:
    held = "["
    for number, (a, b, score, reason, chance, extra) in enumerate(entries):
        yield held + ("," if number else "")
        fields = {"image_a": a, "image_b": b, "score": score, "reason": reason, "chance": chance}
        held = json.dumps(fields | (extra or {}))
    yield held
    yield "]"


@dataclass(frozen=True)
class Format:
    # A template for the command that reads the file. `next_command` in `pairs/pair_list.py` fills
    # it in.
    command: str
    lines: Callable[[Iterable[Entry]], Iterator[str]] = name_pairs
    forbidden: str = "(?!)"  # a regular expression for what a name can't have
    rule: str = ""  # the rule for names in words, for error messages
    # Two names clash if this function gives the same result for both.
    identity: Callable[[str], str] = str
    id_file: str = ""  # the project file, if the format lists ids from it rather than names
    flat: bool = False  # the consumer wants all photos in one folder
    reads: frozenset[str] = SUFFIXES  # the suffixes that the consumer is sure to decode
    # Whether the format states a reason for each pair. Only then can it list look-alike pairs.
    with_reasons: bool = False


_HLOC_NAMES: dict[str, Any] = {
    "forbidden": rf"^#|[\s{_CONTROL}{_NOT_UTF8}]",
    "rule": "white space, a leading #, or the same name once / is read as -",
    "identity": lambda name: name.replace("/", "-"),
    "reads": frozenset({".jpg", ".jpeg", ".png"}),
}
FORMATS = {
    "colmap": Format(
        "colmap matches_importer --database_path {project} --match_list_path {pairs} "
        "--match_type pairs",
        forbidden=rf"^#|[ \\{_CONTROL}]",
        rule="a space, a backslash or a leading #",
        reads=JPEG_SUFFIXES | {".png", ".tif", ".tiff", ".bmp", ".ppm", ".pgm"},
    ),
    "hloc": Format(
        # When --export_dir is given, hloc takes --features as a bare name and not as a path. The
        # name below is that of hloc's default features.
        "python -m hloc.extract_features --image_dir {images} --export_dir outputs && "
        "python -m hloc.match_features --pairs {pairs} --export_dir outputs "
        "--features feats-superpoint-n4096-r1024",
        **_HLOC_NAMES,
    ),
    "openmvg": Format(
        "openMVG_main_ComputeMatches -i {project} -p {pairs} -o {beside} -f 1",
        id_lists,
        id_file="sfm_data.json",
        flat=True,
    ),
    "meshroom": Format(
        "{make} features matches && "
        "aliceVision_featureExtraction -i {project} -d dspsift -o features && "
        "aliceVision_featureMatching -i {project} -f features -d dspsift -l {pairs} -o matches",
        id_lists,
        id_file="cameraInit.sfm",
    ),
    "kapture": Format(
        "kapture_export_colmap -i {dataset} -db ./colmap.db --pairsfile-path {pairs}",
        kapture,
        forbidden=rf"^[#\s]|[,{_CONTROL}{_NOT_UTF8}]",
        rule="a comma, a leading # or a leading space",
    ),
    "micmac": Format(
        "cd {folder} && mm3d Tapioca File {absolute} 1500",
        micmac,
        forbidden=rf"[\s&<>{_CONTROL}{_NOT_UTF8}][^/]*$",
        rule="white space, & < >, or the same base name twice",
        identity=basename,
        flat=True,
    ),
    "csv": Format("column -s, -t {pairs}", table, with_reasons=True),
    "json": Format("python -m json.tool {pairs}", json_list, with_reasons=True),
    DESCRIPTORS: Format(
        "python -m hloc.pairs_from_retrieval --descriptors {pairs} --output pairs.txt "
        "--num_matched {partners}",
        **_HLOC_NAMES,
    ),
}


def require_holdable(format: str, names: Iterable[str], remedy: str) -> None:
    rules, names = FORMATS[format], list(names)
    if format == "micmac" and len(folders := {dirname(name) for name in names}) > 1:
        raise PairpickError(
            f"MicMac reads one folder, but the photos are in {listing(sorted(folders), 3)}. "
            + remedy
        )
    uses = Counter(map(rules.identity, names))
    bad = [n for n in names if re.search(rules.forbidden, n) or uses[rules.identity(n)] > 1]
    if bad:
        raise PairpickError(
            f"The {format} format can't hold names with {rules.rule}: {listing(bad, 20)}. {remedy}"
        )


def warn_of_unreadable(format: str, names: Iterable[str], remedy: str) -> None:
    if odd := [name for name in names if suffix_of(name) not in FORMATS[format].reads]:
        warn(f"The reader of the {format} format may not decode {listing(odd, 3)}. {remedy}")
