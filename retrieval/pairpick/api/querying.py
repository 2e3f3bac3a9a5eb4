"""Finding photos in an index, and where two photos overlap."""

import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError, require_choice, warn
from pairpick.core.names import ABSENT, MANIFEST, ids_by_name
from pairpick.core.options import PathName, QueryOptions, as_paths, optional_path
from pairpick.core.records import SAME_PLACE, Record
from pairpick.core.results import Answers, Match, Overlap, Progress, silent
from pairpick.queries.partners import best_partners
from pairpick.runtime.helper import Helper
from pairpick.runtime.overwriting import PICTURE, require_output
from pairpick.store.catalog import Index, read_index
from pairpick.store.hdf5 import RebuiltIndex
from pairpick_index import Array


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
    """As `query`, but it can also write a pair list or a sheet, and says what is unmatched."""
    options, paths = options or QueryOptions(), as_paths(photos)
    output, sheet = optional_path(options.output), optional_path(options.sheet)
    if not paths and (output or options.only_registered):
        raise PairpickError("Give the photos to localise; `export` writes the index's own pairs.")
    if not paths and (options.box or options.descriptors or options.root):
        raise PairpickError("--box, --descriptors and --root are for query photos; give some.")
    if not paths and (options.near or options.include or options.exclude or options.sequence):
        raise PairpickError(
            "--near, --include, --exclude and --sequence need query photos; give some."
        )
    if not paths and photos != ():
        warn("`photos` is empty, so these are the index's own matches; `open_index` gives none.")
    opened = read_index(Path(index))
    if options.min_chance and not paths:
        opened.require_chances()
    if output:
        require_output(output)
    if sheet:
        require_output(sheet, PICTURE, [Path(opened.manifest.images), *filter(Path.is_dir, paths)])
    records: dict[str, Record] = {}
    if paths:
        from pairpick.queries.answering import open_answerer

        for path in paths:  # before the network loads
            if not path.exists():
                raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
        with open_answerer(opened, options, _registered(opened, options)) as answerer:
            answers, records = answerer.answer(paths, options, progress)
        if not options.status:
            _require_readable(answers)
    else:
        least = SAME_PLACE if options.min_chance is None else options.min_chance
        matches = best_partners(opened, options.k, least)
        answers = Answers(matches, opened.photos.names, [], "cpu")
    if output or sheet:
        from pairpick.queries.writing import draw_matches, write_matches

        if output:
            write_matches(
                answers.matches, records, opened.photos, options.format or "colmap", output
            )
        if sheet:
            previews = {name: record.preview for name, record in records.items()}
            draw_matches(answers.matches, previews, opened.photos, sheet)
    return answers


def _registered(index: Index, options: QueryOptions) -> Array | None:
    if (sparse := optional_path(options.only_registered)) is None:
        return None
    from pairpick.colmap.model import registered_names

    with Helper("COLMAP") as colmap:
        registered = dict.fromkeys(colmap.call(registered_names, sparse), 0)
    return ids_by_name(registered, index.photos.names, sparse) != ABSENT


def _require_readable(answers: Answers) -> None:
    if answers.skipped and not answers.asked:
        first = answers.skipped[0]
        remedy = (
            "give a box inside it" if "--box" in first.reason else "give a readable photo or video"
        )
        raise PairpickError(f"{first.name}: {first.reason}; {remedy}.")


class _Loaded:
    """One build of an index. It is closed when the last query lets go of it."""

    def __init__(self, folder: Path, options: QueryOptions) -> None:
        from pairpick.queries.answering import open_answerer

        self.stamp, opened = _stamp(folder), read_index(folder)
        with ExitStack() as resources:
            usable = _registered(opened, options)
            self.answerer = resources.enter_context(open_answerer(opened, options, usable))
            weakref.finalize(self, resources.pop_all().close)


def _stamp(folder: Path) -> object:
    with suppress(OSError):
        found = (folder / MANIFEST).stat()
        return found.st_ino, found.st_mtime_ns
    return None


class Asking(TypedDict, total=False):
    """The fields of `QueryOptions` that an open index takes with each call."""

    k: int | None
    min_chance: float | None
    near: Sequence[float] | None
    include: Sequence[str] | None
    exclude: Sequence[str] | None


class OpenIndex:
    """An index that is ready to answer, from `open_index`. Several threads may share it.

    It follows its folder: after a rebuild, the next query is answered from the new photos.
    """

    def __init__(self, folder: Path, options: QueryOptions) -> None:
        self._folder, self._options, self._lock = folder.absolute(), options, threading.Lock()
        self._loaded: _Loaded | None = _Loaded(self._folder, options)

    def _current(self) -> _Loaded:
        with self._lock:
            if self._loaded is None:
                raise PairpickError("The index has been closed; open it again with `open_index`.")
            if _stamp(self._folder) != self._loaded.stamp:
                self._loaded = _Loaded(self._folder, self._options)
            return self._loaded

    def answer(self, photos: Any, **changes: Unpack[Asking]) -> Answers:
        """As `query`, but also says which photos are `unmatched`, or `skipped` as unreadable."""
        from pairpick.photos.query_inputs import listed

        for name in changes:
            require_choice("argument", name, Asking.__annotations__)
        stated: dict[str, Any] = {name: own for name, own in changes.items() if own is not None}
        options, given = replace(self._options, **stated), listed(photos)
        while True:
            with suppress(RebuiltIndex):  # if the index is rebuilt in mid-query, ask again
                answerer = (loaded := self._current()).answerer
                if options.min_chance and not answerer.index.manifest.rerank:
                    answerer.index.require_chances()
                return loaded.answerer.answer(given, options, silent, live=True)[0]

    def query(self, photos: Any, **changes: Unpack[Asking]) -> list[Match]:
        """The best matches of one photo or of several, photo by photo.

        A photo is a path, a file's bytes, an open file, a PIL image or an RGB array. One that is
        no path is named for its place among those given: `#0`, `#1` and so on.
        """
        _require_readable(answers := self.answer(photos, **changes))
        for entry in answers.skipped:
            warn(f"{entry.name} is skipped: {entry.reason}.")
        return answers.matches

    def close(self) -> None:
        self._loaded = None

    def __enter__(self) -> "OpenIndex":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@public
def open_index(path: PathName, options: QueryOptions | None = None) -> OpenIndex:
    """Load an index and its network once, for many queries. Use it in `with`, or `close` it."""
    options = options or QueryOptions()
    if options.output or options.sheet:
        raise PairpickError("An open index writes no files; use `localise` for -o and --sheet.")
    return OpenIndex(Path(path), options)


@public
def find_overlap(
    a: PathName, b: PathName, *, head: PathName | None = None, draw: PathName | None = None
) -> Overlap:
    """Where two photos overlap. `head` is a checkpoint from `train_overlap`; `draw` is a PNG."""
    from pairpick.comparison.two_photos import overlap_of

    learned = None
    if head is not None:
        from pairpick.training.heads.head import load_head

        learned = load_head(Path(head)).estimate
    return overlap_of(Path(a), Path(b), learned, optional_path(draw))
