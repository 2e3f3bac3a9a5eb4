"""The one way to fill a folder that users also work in.

A ledger in the folder records the files that pairpick wrote, and only those are ever replaced or
removed. New files are made aside, on a stage. A journal then names them all, so that a run killed
while it moves them in is completed by the next.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath

from pairpick.core.errors import PairpickError, warn
from pairpick.runtime.outputs import write_lines

LEDGER, JOURNAL, STAGE = ".pairpick-files.json", ".pairpick-journal.json", ".pairpick-new"
LIVE = ""  # in place of a digest, for a file that stays ours though other programs write to it


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24]


def link_or_copy(source: Path, target: Path) -> None:
    """For a file that is only ever replaced whole, and never written to in place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without links
        shutil.copyfile(source, target)


class Ledger:
    """Files go by their names below the folder, with `/`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, self._read(folder / LEDGER)
        self.is_new, self.is_unfinished = (
            not (folder / LEDGER).exists(),
            (folder / JOURNAL).exists(),
        )

    def _read(self, path: Path) -> dict[str, str | None]:
        try:
            files = dict(json.loads(path.read_bytes())["files"]) if path.exists() else {}
            if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in files):
                raise ValueError("a name outside the folder")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise PairpickError(f"{path} is damaged; choose a new folder.") from error
        return files

    def _write(self, name: str, files: dict[str, str | None]) -> None:
        write_lines(
            self.folder / name, [json.dumps({"format_version": 1, "files": files}, indent=0)]
        )

    def adopt(self, names: Iterable[str], live: bool = False) -> None:
        """Take these as ours as they are: the files of a release that kept no ledger."""
        for name in names:
            if (self.folder / name).is_file():
                self.files[name] = LIVE if live else _digest(self.folder / name)

    def has(self, name: str) -> bool:
        """Whether that file, or any in that folder, is on record."""
        return any(own == name or own.startswith(f"{name}/") for own in self.files)

    def owns(self, name: str) -> bool:
        """A file that the user has changed is theirs."""
        path = self.folder / name
        return name in self.files and path.is_file() and self.files[name] in (LIVE, _digest(path))

    def strangers(self) -> list[str]:
        """What else is at the top of the folder, but for hidden files."""
        if self.folder.is_file():
            return [self.folder.name]
        own = {name.partition("/")[0] for name in self.files}
        return sorted(path.name for path in self.folder.glob("[!.]*") if path.name not in own)

    def recover(self) -> "Ledger":
        """Complete the moves of a run that was killed."""
        if (self.folder / JOURNAL).exists():
            self._apply(self._read(self.folder / JOURNAL))
        return self

    @contextmanager
    def staging(
        self,
        replaces: Callable[[str], bool] = lambda _: True,
        live: Callable[[str], bool] = lambda _: False,
    ) -> Iterator[Path]:
        """An empty folder, whose files take their places only if the block ends well.

        Then the recorded files that it `replaces`, and that it has not written again, go.
        """
        stage, made = self.recover().folder / STAGE, not self.folder.exists()
        shutil.rmtree(stage, ignore_errors=True)
        try:
            stage.mkdir(parents=True)
            yield stage
            staged = (
                path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()
            )
            changes: dict[str, str | None] = dict.fromkeys(filter(replaces, self.files))
            changes |= {
                name: LIVE if live(name) else _digest(stage / name) for name in sorted(staged)
            }
            self._write(LEDGER, self.files)
            self._write(JOURNAL, changes)
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            if made:
                with suppress(OSError):
                    self.folder.rmdir()
            raise
        self._apply(changes)

    def _apply(self, changes: dict[str, str | None]) -> None:
        """Each step can be run again. A digest of None removes the file."""
        for name in (name for name, digest in changes.items() if digest is None):
            if self.owns(name):
                (self.folder / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):  # it has other files
                    (self.folder / parent).rmdir()
        for name, digest in changes.items():
            if digest is not None and (staged := self.folder / STAGE / name).exists():
                self._make_room(name, staged)
                shutil.move(staged, self.folder / name)
        self.files = {n: d for n, d in (self.files | changes).items() if d is not None}
        self._write(LEDGER, self.files)
        (self.folder / JOURNAL).unlink()
        shutil.rmtree(self.folder / STAGE, ignore_errors=True)

    def _make_room(self, name: str, staged: Path) -> None:
        path = self.folder / name
        for parent in PurePosixPath(name).parents[-2::-1]:
            if os.path.lexists(folder := self.folder / parent) and not folder.is_dir():
                _set_aside(folder)
            folder.mkdir(exist_ok=True)
        same = self.owns(name) or (path.is_file() and _digest(path) == _digest(staged))
        if os.path.lexists(path) and not same:
            _set_aside(path)
        path.unlink(missing_ok=True)


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.kept{n or ''}{path.suffix}") for n in count())
    path.rename(free := next(name for name in names if not os.path.lexists(name)))
    warn(f"{path} was not as pairpick wrote it, so it is kept as {free.name}.")
