"""What has become of an index's photos since its last build: moved, renamed, or gone."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, dirname

from pairpick.core.errors import PairpickError, count
from pairpick.core.names import Renamings, former_names, renamings_of, shared_ending, starts_of
from pairpick.core.remembering import Flags
from pairpick.core.results import Changes
from pairpick.photos.finding import Found, is_selected, mask_of
from pairpick.runtime.commands import quoted
from pairpick.store.catalog import Photos
from pairpick.store.manifest import Manifest

# How many files are hashed to find moved photos. More take longer, and seldom find others.
SAMPLED_FILES = 100


@dataclass(frozen=True)
class Lineage:
    """How the photos found now relate to those of the last build."""

    old: Manifest
    before: Photos | None  # None if the catalog is damaged or missing
    found: Found
    moves: dict[str, str]  # maps the start of a name in the last build to what replaces it

    @classmethod
    def trace(cls, old: Manifest, before: Photos | None, found: Found) -> "Lineage":
        """Finds the moves by comparing paths, and looks for missing photos by their contents."""
        lineage = cls(old, before, found, dict(_moves_by_path(Path(old.images), found)))
        # With no catalog to go by, a folder that is gone has most likely moved.
        if before is None and not os.path.exists(old.images):
            lineage.moves[""] = ""
        for now, former in list(lineage._found_by_contents()):
            ending = shared_ending(now, former)
            lineage.moves[former.removesuffix(ending)] = now.removesuffix(ending)
        return lineage

    def present_name(self, former: str) -> str | None:
        """Returns the present name of a last build's photo, or None if no input would hold it."""
        for start in reversed(list(starts_of(former))):
            if start in self.moves:
                return self.moves[start] + former[len(start) :]
        return None

    @property
    def is_related(self) -> bool:
        """Whether any photo of the last build is among the present ones."""
        former = self.before.names if self.before else ()
        return not set(self.found.names).isdisjoint(map(self.present_name, former))

    def _found_by_contents(self) -> Iterator[tuple[str, str]]:
        """Yields the present and the former name of one photo from each folder that has moved."""
        names, former = set(self.found.names), self.before.names if self.before else []
        expected = set(map(self.present_name, former))
        lost = {n: name for n, name in enumerate(former) if self.present_name(name) not in names}
        if not (self.before and lost):
            return
        from pairpick.photos.decoding import Unreadable, read_file
        from pairpick.photos.reading import key_of

        name_of = {self.before.facts["key"][n].item(): name for n, name in lost.items()}
        namesakes = {basename(name): name for name in lost.values()}
        strangers = [name for name in self.found.names if name not in expected]
        likeliest = [name for name in strangers if basename(name) in namesakes]
        settled: set[str] = set()
        for name in (*_spread(likeliest), *_spread(strangers * (len(lost) == len(former)))):
            if dirname(name) not in settled:
                with suppress(OSError, Unreadable):
                    data = read_file(self.found.root / name)
                    mask = self._former_mask(namesakes.get(basename(name), name))
                    for key in {key_of(data), key_of(data, mask)} & name_of.keys():
                        settled.add(dirname(name))
                        yield name, name_of[key]

    def _former_mask(self, former: str) -> bytes:
        if masks := self.old.flags.get("masks"):
            folder, root = Path(self.followed(masks)), Path(self.old.images)
            if path := mask_of(folder, root, former, self.old.renamings):
                return path.read_bytes()
        return b""

    def followed(self, path: str) -> str:
        """Returns the present path of masks or a list that moved along with the photos."""
        if os.path.exists(path) or not Path(path).is_relative_to(self.old.images):
            return path
        below = Path(path).relative_to(self.old.images).as_posix()
        return str(self.found.root / (self.present_name(below) or below))

    def flags_followed(self, flags: Flags) -> Flags:
        return {n: self.followed(v) if isinstance(v, str) else v for n, v in flags.items()}

    def renamings(self, after: Photos | None = None) -> Renamings:
        """Returns the former names of the photos found, or of the indexed photos `after`."""
        former = self.before.names if self.before else [f"{start}*" for start in self.moves]
        now = {name: self.present_name(name) for name in former}
        if after and self.before:
            present, known = set(after.names), {*now.values()}
            keys = zip(after.facts["key"].tolist(), after.names, strict=True)
            new = {key: name for key, name in keys if name not in known}
            for name, key in zip(former, self.before.facts["key"].tolist(), strict=True):
                now[name] = now[name] if now[name] in present else new.get(key)
        return renamings_of(
            (present_name, old)
            for name, present_name in now.items()
            if present_name is not None
            for old in (name, *former_names(name, self.old.renamings))
        )

    def require_related(self, named: Path) -> None:
        """Refuses to replace the indexed photos with unrelated ones.

        `named` is the index or the project, as the user calls it.
        """
        if self.before and not self.is_related:
            held = f"{named} holds {count(len(self.before), 'photo')} of {self.old.images}"
            if not self.found.names:
                raise PairpickError(
                    f"{held}, and there are none in {self.found.root} now; put them back, or empty "
                    "the index with `build-index --overwrite`."
                )
            raise PairpickError(
                f"{held}, and would drop them for others of {self.found.root}; choose another "
                "path, or pass --overwrite."
            )

    def require_none_vanished(
        self, after: Photos, unread: Sequence[str], exclude: Sequence[str]
    ) -> None:
        """Refuse if all of a folder's photos are gone, as on a disk that is not mounted.

        The user may have left them out, by a flag or by not naming their folder as an input.
        """
        if not (self.before and self.is_related):
            return
        keys, on_disk = set(after.facts["key"].tolist()), set(self.found.names) - set(unread)
        held = {folder for name in after.names for folder in _folders(name)}
        lost, renamings = Counter[str](), self.renamings()
        for former, key in zip(self.before.names, self.before.facts["key"].tolist(), strict=True):
            if (name := self.present_name(former)) and name.startswith(tuple(self.found.folders)):
                if key in keys or name in on_disk or is_selected(name, exclude, renamings):
                    held.update(_folders(name))
                lost.update(_folders(name))
        for folder in sorted(lost.keys() - held):
            raise PairpickError(
                f"{folder} had {count(lost[folder], 'indexed photo')}, and has none now. Nothing "
                f"was changed; put them back, or pass --exclude {quoted(folder[:-1])} to drop them."
            )


def _folders(name: str) -> list[str]:
    return list(starts_of(name))[1:-1]


def _spread(names: list[str]) -> list[str]:
    return names[:: 1 + len(names) // SAMPLED_FILES]


def _moves_by_path(old_root: Path, found: Found) -> Iterator[tuple[str, str]]:
    """Yields the old and new starts of names, where one photo root contains the other.

    An input may be a link to the old root, as in a project.
    """

    def start(path: Path) -> str:
        return "".join(f"{part}/" for part in path.parts)

    for folder in ("", *found.folders):
        for place in {found.root / folder, (found.root / folder).resolve()}:
            if old_root.is_relative_to(place):
                yield "", folder + start(old_root.relative_to(place))
            elif place.is_relative_to(old_root):
                yield start(place.relative_to(old_root)), folder


def changes_between(before: Photos | None, after: Photos) -> Changes:
    if before is None:
        return Changes()
    old, new = (dict(zip(p.names, p.facts["key"].tolist(), strict=True)) for p in (before, after))
    left = Counter(key for name, key in old.items() if name not in new)
    came = Counter(key for name, key in new.items() if name not in old)
    return Changes(
        added=(came - left).total(),
        changed=sum(old.get(name, key) != key for name, key in new.items()),
        renamed=(came & left).total(),
        dropped=(left - came).total(),
    )
