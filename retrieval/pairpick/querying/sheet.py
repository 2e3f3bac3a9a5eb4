"""Each query beside its matches, as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pairpick.report.sheet import Cell, draw_sheet
from pairpick.results import Match
from pairpick.store.catalog import Photos


def draw_matches(
    matches: Sequence[Match], queries: Mapping[str, bytes], photos: Photos, path: Path
) -> None:
    """`queries` holds the previews of the queries that are not from the index."""
    wanted = {name for match in matches for name in match[:2]}
    numbers = [number for number, name in enumerate(photos.names) if name in wanted]
    names = [photos.names[number] for number in numbers]
    previews = dict(zip(names, photos.previews(np.array(numbers, int)), strict=True))
    asked = queries or {match.query: previews[match.query] for match in matches}
    rows = {name: [Cell(preview, name, "query")] for name, preview in asked.items()}
    for match in matches:
        rows[match.query].append(Cell(previews[match.image], match.image, f"{match.score:.2f}"))
    draw_sheet([row if row[1:] else [*row, Cell(None, "no match")] for row in rows.values()], path)
