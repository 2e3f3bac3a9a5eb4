"""Write matches as a pair list for localisation: the query first."""

from pathlib import Path

from pairpick.atomic import write_lines
from pairpick.errors import PairpickError, listing
from pairpick.export.formats import require_holdable
from pairpick.querying.answering import Answers
from pairpick.store.catalog import Photos


def write_matches(answers: Answers, photos: Photos, format: str, path: Path) -> None:
    matches, asked = answers.matches, {r.facts["key"].item() for r in answers.records.values()}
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
