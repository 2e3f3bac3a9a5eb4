"""Finding photos in an index, and where two photos overlap."""

from collections.abc import Sequence
from pathlib import Path

from pairpick.core.errors import PairpickError
from pairpick.core.options import PathName, QueryOptions, as_paths, optional_path
from pairpick.core.records import Record
from pairpick.core.results import Answers, Match, Overlap, Progress, silent
from pairpick.querying.partners import best_partners
from pairpick.runtime.outputs import require_spare_path
from pairpick.store.catalog import read_index


def query(
    index: PathName,
    photos: PathName | Sequence[PathName] = (),
    *,
    k: int = 10,
    device: str = "auto",
    progress: Progress = silent,
) -> list[Match]:
    """The k best matches of each photo or folder given; without any, of each indexed photo."""
    return localise(index, photos, QueryOptions(k=k, device=device), progress=progress).matches


def localise(
    index: PathName,
    photos: PathName | Sequence[PathName] = (),
    options: QueryOptions | None = None,
    *,
    progress: Progress = silent,
) -> Answers:
    """As `query`, with all that the command does: a pair list, a sheet, and what is unmatched."""
    options, paths = options or QueryOptions(), as_paths(photos)
    output, sheet = optional_path(options.output), optional_path(options.sheet)
    if not paths and (output or options.only_registered):
        raise PairpickError("Give the photos to localise; `export` writes the index's own pairs.")
    opened = read_index(Path(index))
    if output:
        require_spare_path(output, Path(index))
    if sheet:
        from pairpick.photos.sheets import require_picture_path

        require_picture_path(sheet, [Path(opened.manifest.images), *paths])
    records: dict[str, Record] = {}
    if paths:
        from pairpick.querying.answering import answer

        answers, records = answer(opened, paths, options, progress)
    else:
        answers = Answers(best_partners(opened, options.k), [], [], "cpu")
    if output or sheet:
        from pairpick.querying.handing_on import draw_matches, write_matches

        if output:
            write_matches(
                answers.matches, records, opened.photos, options.format or "colmap", output
            )
        if sheet:
            previews = {name: record.preview for name, record in records.items()}
            draw_matches(answers.matches, previews, opened.photos, sheet)
    return answers


def find_overlap(
    a: PathName, b: PathName, *, head: PathName | None = None, draw: PathName | None = None
) -> Overlap:
    """Where two photos overlap. `head` is a checkpoint from `train_overlap`; `draw` is a PNG."""
    from pairpick.overlap.two_photos import overlap_of

    return overlap_of(Path(a), Path(b), optional_path(head), optional_path(draw))
