"""The table of export formats: how each is written, which names it can hold, who reads it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from posixpath import basename

from pairpick.errors import PairpickError, listing
from pairpick.export import projects, writers

DESCRIPTORS = "hloc-descriptors"
_CONTROL = r"\x00-\x1f"
_NOT_UTF8 = r"\udc80-\udcff"


@dataclass(frozen=True)
class Format:
    command: str  # what reads the file; {pairs} and {project} are filled in
    lines: Callable[[Iterable[writers.Entry]], Iterator[str]] = writers.name_pairs
    forbidden: str = "(?!)"  # a regular expression for what a name can't have
    rule: str = ""  # the same in words
    identity: Callable[[str], str] = str  # two names with one identity clash
    locate: projects.Locator = projects.colmap_ids
    id_file: str = ""  # the project file, if the format lists ids from it rather than names
    flat: bool = False  # the consumer wants all photos in one folder


FORMATS = {
    "colmap": Format(
        "colmap matches_importer --database_path {project} --match_list_path {pairs} "
        "--match_type pairs",
        forbidden=rf"^#|[ \\{_CONTROL}]",
        rule="a space, a backslash or a leading #",
    ),
    "hloc": Format(
        "python -m hloc.match_features --pairs {pairs} --features FEATURES --export_dir outputs",
        forbidden=rf"^#|[\s{_CONTROL}{_NOT_UTF8}]",
        rule="white space, a leading #, or the same name once / is read as -",
        identity=lambda name: name.replace("/", "-"),
    ),
    "openmvg": Format(
        "openMVG_main_ComputeMatches -i {project} -p {pairs} -o matches.putative.bin -f 1",
        writers.id_lists,
        locate=projects.openmvg_ids,
        id_file="sfm_data.json",
        flat=True,
    ),
    "meshroom": Format(
        "aliceVision_featureMatching -i {project} -f FEATURES -l {pairs} -o matches",
        writers.id_lists,
        locate=projects.meshroom_ids,
        id_file="cameraInit.sfm",
    ),
    "kapture": Format(
        "kapture_export_colmap.py -i KAPTURE -db colmap.db --pairsfile-path {pairs}",
        writers.kapture,
        forbidden=rf"^[#\s]|[,{_CONTROL}{_NOT_UTF8}]",
        rule="a comma, a leading # or a leading space",
    ),
    "micmac": Format(
        "mm3d Tapioca File {pairs} 1500",
        writers.micmac,
        forbidden=rf"[\s&<>{_CONTROL}{_NOT_UTF8}][^/]*$",
        rule="white space, & < >, or the same base name twice",
        identity=basename,
        flat=True,
    ),
    "csv": Format("column -s, -t {pairs}", writers.table),
    "json": Format("python -m json.tool {pairs}", writers.json_list),
    DESCRIPTORS: Format(
        "python -m hloc.pairs_from_retrieval --descriptors {pairs} --output pairs.txt "
        "--num_matched 20",
        forbidden=f"[{_NOT_UTF8}]",
        rule="bytes that are not UTF-8",
    ),
}


def require_holdable(format: str, names: Iterable[str], remedy: str) -> None:
    rules, names = FORMATS[format], list(names)
    uses = Counter(map(rules.identity, names))
    bad = [n for n in names if re.search(rules.forbidden, n) or uses[rules.identity(n)] > 1]
    if bad:
        raise PairpickError(
            f"The {format} format can't hold names with {rules.rule}: {listing(bad, 20)}. {remedy}"
        )
