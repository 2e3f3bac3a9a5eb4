"""Writes files safely into a folder that users, and other commands, also work in.

Each command has a ledger in the folder, which records the files that it wrote. Only those are ever
replaced or removed. New files are first written to a staging folder. A journal then names them all,
so that if a run is killed while it moves them in, the next run completes the moves.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath

from pairpick.core.errors import PairpickError, warn
from pairpick.runtime.inputs import require_unread
from pairpick.runtime.outputs import write_lines
from pairpick.runtime.overwriting import require_apart

# This stands in for the digest of a file that stays ours even if other programs write to it.
LIVE = ""
# The names of a project's ledger, journal and staging folder. Folders from older releases use these
# names for every command, so _TELLTALES tells from the recorded files which command wrote them.
_PLAIN = ".pairpick-files.json", ".pairpick-journal.json", ".pairpick-new"
_TELLTALES = {
    "project.json": "reconstruct",
    "metrics.json": "evaluate",
    "unplaced.txt": "groups",
    "verified.txt": "demo",
    "0/images.bin": "map",
    ".pairpick-frames": "frames",
    ".pairpick-source": "links",
}


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24]


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-links or copies a file. It must only ever be replaced whole, never written in place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without links
        shutil.copyfile(source, target)


def _read(path: Path) -> dict[str, str | None]:
    try:
        files = dict(json.loads(path.read_bytes())["files"]) if path.exists() else {}
        if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in files):
            raise ValueError("a name outside the folder")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise PairpickError(f"{path} is damaged; choose a new folder.") from error
    return files


def _own_names(folder: Path, command: str) -> tuple[str, ...]:
    own = tuple(f".pairpick-{command}{end}" for end in (".json", "-journal.json", "-new"))
    if (folder / own[0]).exists():
        return own
    names = _read(folder / _PLAIN[0]) | _read(folder / _PLAIN[1])
    masks = names and all(name.endswith((".png", ".pairpick-masks")) for name in names)
    writers = (writer for name, writer in _TELLTALES.items() if name in names)
    return _PLAIN if next(writers, "masks" if masks else "reconstruct") == command else own


class Ledger:
    """The files that one command has written in `folder`, with their digests.

    Names are relative to the folder, with `/`. No file may be written inside `photo_folders`.
    """

    def __init__(self, folder: Path, command: str, photo_folders: Sequence[Path] = ()) -> None:
        self.folder, self._photo_folders = folder, photo_folders
        self.path, self._journal, self._stage = (folder / n for n in _own_names(folder, command))
        self.files = _read(self.path)
        self.is_new, self.is_unfinished = not self.path.exists(), self._journal.exists()

    @staticmethod
    def _write(path: Path, files: dict[str, str | None]) -> None:
        write_lines(path, [json.dumps({"format_version": 1, "files": files}, indent=0)])

    def adopt(self, names: Iterable[str], live: bool = False) -> None:
        """Records these files as ours, with their present contents."""
        for name in names:
            if (self.folder / name).is_file():
                self.files[name] = LIVE if live else _digest(self.folder / name)

    def has(self, name: str) -> bool:
        """Whether the ledger records the file `name`, or any file in the folder `name`."""
        return any(own == name or own.startswith(f"{name}/") for own in self.files)

    def owns(self, name: str) -> bool:
        """Whether the file is recorded and unchanged. One that the user has changed is theirs."""
        path = self.folder / name
        return name in self.files and path.is_file() and self.files[name] in (LIVE, _digest(path))

    def strangers(self) -> list[str]:
        """Lists the unrecorded entries at the top of the folder, except hidden ones."""
        if self.folder.is_file():
            return [self.folder.name]
        own = {name.partition("/")[0] for name in self.files}
        return sorted(path.name for path in self.folder.glob("[!.]*") if path.name not in own)

    def recover(self) -> "Ledger":
        """Complete the moves of a run that was killed."""
        if self._journal.exists():
            self._apply(_read(self._journal))
        return self

    @contextmanager
    def staging(
        self,
        replaces: Callable[[str], bool] = lambda _: True,
        live: Callable[[str], bool] = lambda _: False,
    ) -> Iterator[Path]:
        """Yields an empty staging folder, whose files are moved in only if the block succeeds.

        Recorded files for which `replaces` is true, and that were not written again, are then
        removed. Files for which `live` is true are recorded as LIVE.
        """
        stage, made = self._stage, not self.recover().folder.exists()
        shutil.rmtree(stage, ignore_errors=True)
        try:
            stage.mkdir(parents=True)
            yield stage
            staged = (p.relative_to(stage).as_posix() for p in stage.rglob("*") if p.is_file())
            changes: dict[str, str | None] = dict.fromkeys(filter(replaces, self.files))
            changes |= {n: LIVE if live(n) else _digest(stage / n) for n in sorted(staged)}
            require_apart({(self.folder / name).parent for name in changes}, self._photo_folders)
            require_unread((self.folder / name for name in changes), self.folder)
            self._write(self.path, self.files)
            self._write(self._journal, changes)
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            if made:
                with suppress(OSError):
                    self.folder.rmdir()
            raise
        self._apply(changes)

    def _apply(self, changes: dict[str, str | None]) -> None:
        """Carries out a journal; it is safe to run again. A digest of None removes the file."""
        for name in (name for name, digest in changes.items() if digest is None):
            if self.owns(name):
                (self.folder / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):  # it has other files
                    (self.folder / parent).rmdir()
        for name, digest in changes.items():
            if digest is not None and (staged := self._stage / name).exists():
                self._make_room(name, staged)
                shutil.move(staged, self.folder / name)
        self.files = {n: d for n, d in (self.files | changes).items() if d is not None}
        self._write(self.path, self.files)
        self._journal.unlink()
        shutil.rmtree(self._stage, ignore_errors=True)

    def _make_room(self, name: str, staged: Path) -> None:
        path = self.folder / name
        for parent in PurePosixPath(name).parents[-2::-1]:
            if os.path.lexists(folder := self.folder / parent) and not folder.is_dir():
                set_aside(folder)
            folder.mkdir(exist_ok=True)
        same = self.owns(name) or (path.is_file() and _digest(path) == _digest(staged))
        if os.path.lexists(path) and not same:
            set_aside(path)
        path.unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.kept{n or ''}{path.suffix}") for n in count())
    path.rename(free := next(name for name in names if not os.path.lexists(name)))
    warn(f"{path} was not as pairpick wrote it, so it is kept as {free.name}.")
