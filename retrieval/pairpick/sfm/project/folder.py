"""Locks a project's folder for one run, and publishes that run's results.

A run works on a copy of the database and the index, which outlasts a kill so that the next run
resumes. Nothing that the user sees changes until `Folder.publishing` ends.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pairpick.colmap.database import origins_in
from pairpick.core.errors import PairpickError
from pairpick.core.names import MANIFEST
from pairpick.runtime.ledger import Ledger, link_or_copy
from pairpick.runtime.outputs import sole_writer, write_lines
from pairpick.sfm.backend.writing import copy_database
from pairpick.sfm.project import version_1
from pairpick.sfm.project.layout import (
    DATABASE,
    FRAME,
    GEOJSON,
    INDEX,
    PLY,
    PREVIOUS,
    REPORT,
    SPARSE,
    SPLAT,
    model_files,
)
from pairpick.sfm.project.record import RECORD, ProjectRecord, is_record, read_record, write_record
from pairpick.store.manifest import LOCK, read_manifest

WORK, _LOCK, _COPIED = ".pairpick-work", ".pairpick-lock", "copied"
_LOGS = f"{DATABASE}-wal", f"{DATABASE}-shm"  # SQLite would replay them into a new database


def open_ledger(folder: Path) -> Ledger:
    """Opens the project's ledger of written files, and rebuilds it if there is none.

    A project of version 1 has none, and nor has a copy that was made without hidden files.
    """
    ledger = Ledger(folder, "reconstruct")
    if not ledger.is_new:
        return ledger
    if is_record(folder / RECORD):
        models = *model_files(folder, SPARSE), *model_files(folder, PREVIOUS)
        ledger.adopt([RECORD, REPORT, f"{SPARSE}/{FRAME}", f"{PREVIOUS}/{FRAME}", *models])
    elif (folder / version_1.MARKER).exists():
        ledger.adopt(version_1.own_files(folder))
    if ledger.files:
        database = [DATABASE] if origins_in(folder / DATABASE) else []
        ledger.adopt([*database, *_index_files(folder)], live=True)
    return ledger


def find_record(folder: Path, ledger: Ledger) -> ProjectRecord | None:
    if ledger.has(RECORD) and (folder / RECORD).exists():
        return read_record(folder)
    return version_1.recover_record(folder) if ledger.has(version_1.MARKER) else None


def require_room(folder: Path, with_inputs: bool) -> None:
    """Refuse a folder in which another program keeps a model."""
    if folder.exists() and not folder.is_dir():
        raise PairpickError(f"{folder} is a file; give a folder to write to.")
    ledger = open_ledger(folder)
    if not (with_inputs or ledger.files or ledger.is_unfinished or (folder / WORK).exists()):
        raise PairpickError(
            f"There is nothing to reconstruct: {folder} is no project; give photo folders or "
            "videos."
        )
    if ledger.is_unfinished or ledger.has(SPARSE):
        return
    names = DATABASE, SPARSE, INDEX, RECORD, SPLAT, REPORT, PLY, GEOJSON
    for name in (name for name in names if (folder / name).exists() and not ledger.has(name)):
        raise PairpickError(
            f"{folder / name} is not from `reconstruct`, and would be replaced; choose a new "
            "folder. `pairpick map` maps a database of your own."
        )


def _index_files(folder: Path) -> list[str]:
    with suppress(PairpickError):
        return [f"{INDEX}/{n}" for n in (*read_manifest(folder / INDEX).files, MANIFEST, LOCK)]
    return []


@dataclass
class Folder:
    path: Path
    ledger: Ledger
    record: ProjectRecord | None  # of what is published
    pending: ProjectRecord | None  # of a run that was killed or interrupted

    @property
    def work(self) -> Path:
        return self.path / WORK

    @property
    def has_model(self) -> bool:
        return self.ledger.has(SPARSE) and (self.path / SPARSE / "0" / "images.bin").exists()

    def begin(self, record: ProjectRecord, afresh: bool) -> None:
        """Copy the database and the index, unless a run that was killed has done so."""
        source, copied = self.path / DATABASE, self.work / _COPIED
        if source.exists() and not origins_in(source):  # the user has put their own in its place
            self.ledger.files.pop(DATABASE, None)
        stamp = f"{source.stat().st_mtime_ns if source.exists() else 0}\n"
        same = self.pending and (self.pending.inputs, self.pending.settings) == (
            record.inputs,
            record.settings,
        )
        usable = copied.exists() and copied.read_text() == stamp and (same or self._copy_is_whole())
        if afresh or not usable:
            self.discard()
            self.work.mkdir()
            if not afresh and self.ledger.has(DATABASE) and source.exists():
                copy_database(source, self.work / DATABASE)
            # Even a fresh start needs the index, for the names that --exclude knew its photos by.
            for name in _index_files(self.path):
                if not name.endswith(LOCK):
                    link_or_copy(self.path / name, self.work / name)
            write_lines(copied, [stamp.strip()])
        write_record(record, self.work)

    def _copy_is_whole(self) -> bool:
        """Whether the working database still has all the features of the published one.

        A run on fewer or other photos drops features that the model depends on.
        """
        published, copied = (origins_in(folder / DATABASE) for folder in (self.path, self.work))
        return published.items() <= copied.items()

    def discard(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    @contextmanager
    def publishing(self, keeps: Callable[[str], bool]) -> Iterator[Path]:
        """Yields a staging folder, whose files replace the project's when the block ends.

        An earlier file stays if `keeps` is true of its name.
        """

        def live(name: str) -> bool:
            return name in (DATABASE, RECORD) or name.startswith(f"{INDEX}/")

        with self.ledger.staging(lambda name: not keeps(name), live) as stage:
            yield stage
            logs = _LOGS if self.ledger.has(DATABASE) else ()
            self.ledger.adopt([*logs, *_index_files(self.path)], live=True)
            for name in (DATABASE, *_index_files(self.work)):
                if (self.work / name).exists():
                    link_or_copy(self.work / name, stage / name)
            # From here on, the copy is the user's database too, and must not be resumed from.
            (self.work / _COPIED).unlink()
        self.discard()

    def stage_previous(self, stage: Path) -> None:
        for name in self.ledger.files:
            if name.startswith(f"{SPARSE}/") and (self.path / name).is_file():
                link_or_copy(self.path / name, stage / PREVIOUS / name.partition("/")[2])


@contextmanager
def claim_folder(path: Path, overwrite: bool) -> Iterator[Folder]:
    """Locks the folder for one run.

    A run that fails leaves its features and matches for the next, but not its settings.
    """
    path.mkdir(parents=True, exist_ok=True)
    with sole_writer(path / _LOCK, f"reconstructing into {path}"):
        ledger, record, pending = open_ledger(path).recover(), None, None
        with suppress(PairpickError) if overwrite else nullcontext():
            record = find_record(path, ledger)
            pending = read_record(path / WORK) if (path / WORK / RECORD).exists() else None
        folder = Folder(path, ledger, record, pending)
        try:
            yield folder
        except PairpickError:
            (folder.work / RECORD).unlink(missing_ok=True)
            raise
