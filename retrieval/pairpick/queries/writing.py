"""Hand a query's matches on: as a pair list for localisation, or as a contact sheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError, listing
from pairpick.core.formats import require_holdable
from pairpick.core.records import Record
from pairpick.core.results import Match
from pairpick.photos.sheets import Cell, draw_sheet
from pairpick.runtime.outputs import write_lines
from pairpick.store.catalog import Photos


def write_matches(
    matches: Sequence[Match], records: Mapping[str, Record], photos: Photos, format: str, path: Path
) -> None:
    asked = {record.facts["key"].item() for record in records.values()}
    keys = zip(photos.names, photos.facts["key"].tolist(), strict=True)
    others = [name for name, key in keys if key not in asked]
    queries = dict.fromkeys(match.query for match in matches)
    if clashes := [name for name in others if name in queries]:
        raise PairpickError(
            f"The index has other photos named {listing(clashes, 3)}, and a pair list can't tell "
            "them from the queries; pass --root with a folder above the queries."
        )
    names = queries | dict.fromkeys(match.image for match in matches)
    require_holdable(format, names, "Rename the files.")
    write_lines(path, (f"{match.query} {match.image}" for match in matches))


def draw_matches(
    matches: Sequence[Match], queries: Mapping[str, bytes], photos: Photos, path: Path
) -> None:
    """Draws a contact sheet. `queries` has the previews of the queries that are not indexed."""
    wanted = {name for match in matches for name in match[:2]}
    numbers = [number for number, name in enumerate(photos.names) if name in wanted]
    names = [photos.names[number] for number in numbers]
    previews = dict(zip(names, photos.previews(np.array(numbers, int)), strict=True))
    asked = queries or {match.query: previews[match.query] for match in matches}
    rows = {name: [Cell(preview, name, "query")] for name, preview in asked.items()}
    for match in matches:
        rows[match.query].append(Cell(previews[match.image], match.image, _note(match)))
    draw_sheet([row if row[1:] else [*row, Cell(None, "no match")] for row in rows.values()], path)


def _note(match: Match) -> str:
    if match.chance is None:
        return f"score {match.score:.2f}"
    return f"{match.chance:.0%}" + (
        ", mirrored" if match.mirrored else ", verified" * match.verified
    )
