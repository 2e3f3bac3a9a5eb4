"""Finding photos in an index, and where two photos overlap."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError, warn
from pairpick.core.options import PathName, QueryOptions, as_paths, optional_path
from pairpick.core.records import Record
from pairpick.core.results import Answers, Match, Overlap, Progress, silent
from pairpick.querying.partners import best_partners
from pairpick.runtime.overwriting import PICTURE, require_output
from pairpick.store.catalog import read_index

if TYPE_CHECKING:
    from pairpick.querying.localise import Localiser


@public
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


@public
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
    if not paths and photos != ():
        warn("`photos` is empty, so these are the index's own matches; `open_index` gives none.")
    opened = read_index(Path(index))
    if output:
        require_output(output, inputs=paths)
    if sheet:
        require_output(sheet, PICTURE, paths, [Path(opened.manifest.images), *paths])
    records: dict[str, Record] = {}
    if paths:
        from pairpick.querying.localise import open_localiser

        for path in paths:  # before the network loads
            if not path.exists():
                raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
        with open_localiser(opened, options) as localiser:
            answers, records = localiser.answer(paths, options.k, progress)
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


class OpenIndex:
    """An index that is ready to answer, from `open_index`. Several threads may share it."""

    def __init__(self, localiser: "Localiser", resources: ExitStack, k: int) -> None:
        self._localiser: Localiser | None = localiser
        self._resources, self._k = resources, k

    def query(self, photos: Any, *, k: int | None = None) -> list[Match]:
        """The best matches of one photo or of several, photo by photo.

        A photo is a path, a file's bytes, an open file, a PIL image or an RGB array. One that is
        no path is named for its place among those given: `#0`, `#1` and so on.
        """
        if self._localiser is None:
            raise PairpickError("The index has been closed; open it again with `open_index`.")
        most = self._k if k is None else QueryOptions(k=k).k
        answers = self._localiser.answer(photos, most, silent)[0]
        for entry in answers.skipped:
            warn(f"{entry.name} is skipped: {entry.reason}.")
        return answers.matches

    def close(self) -> None:
        self._localiser = None
        self._resources.close()

    def __enter__(self) -> "OpenIndex":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@public
def open_index(path: PathName, options: QueryOptions | None = None) -> OpenIndex:
    """Load an index and its network once, for many queries. Use it in `with`, or `close` it."""
    from pairpick.querying.localise import open_localiser

    options = options or QueryOptions()
    if options.output or options.sheet:
        raise PairpickError("An open index writes no files; use `localise` for -o and --sheet.")
    with ExitStack() as resources:
        localiser = resources.enter_context(open_localiser(read_index(Path(path)), options))
        return OpenIndex(localiser, resources.pop_all(), options.k)


@public
def find_overlap(
    a: PathName, b: PathName, *, head: PathName | None = None, draw: PathName | None = None
) -> Overlap:
    """Where two photos overlap. `head` is a checkpoint from `train_overlap`; `draw` is a PNG."""
    from pairpick.overlap.two_photos import overlap_of

    return overlap_of(Path(a), Path(b), optional_path(head), optional_path(draw))
