"""Decides which pairs may be chosen, by the user's options and by suspected look-alikes."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pairpick.core.edges import Edges, components, decode, encode
from pairpick.core.errors import PairpickWarning
from pairpick.core.lists import read_lines, read_pairs
from pairpick.core.names import NOT_RENAMED, Renamings
from pairpick.core.options import PairOptions, PathName
from pairpick.core.records import CONFIDENT, Candidates
from pairpick.photos.context import Clips, metres_apart
from pairpick.store.catalog import Index
from pairpick_index import Array

# A photo has a *double*, a look-alike elsewhere, if at least DOUBLE_PAIRS of its confident pairs
# are suspected, and at least DOUBLE_SHARE of them. Lower values keep more unchecked look-alikes off
# the list, and more weak true pairs too.
DOUBLE_PAIRS, DOUBLE_SHARE = 2, 0.15
NEXT_SHOTS = 2


def listed_codes(
    files: Sequence[PathName],
    names: Sequence[str],
    renamings: Renamings = NOT_RENAMED,
    lenient: bool = False,
) -> Array:
    """Reads pair lists, and returns their distinct pairs as sorted `core.edges.encode` codes."""
    rows = [row for file in files for row in read_pairs(Path(file), names, lenient, renamings)]
    a, b = np.array([row.photos for row in rows], int).reshape(-1, 2).T
    return np.unique(encode(a, b)[a != b])


def vet_lists(
    options: PairOptions, _root: Path, names: Sequence[str], renamings: Renamings
) -> None:
    """Refuse a faulty list before any work. Its warnings come when it is used."""
    with warnings.catch_warnings(action="ignore", category=PairpickWarning):
        listed_codes([*options.deny, *options.allow], names, renamings)
    for file in options.only_new:  # its names may be spelled for the output
        list(read_lines(Path(file)))


class Rules:
    def __init__(
        self, index: Index, options: PairOptions, present: Array, written: Sequence[str]
    ) -> None:
        """`present` marks the photos that may be used; `written` are their names in the output."""
        names, renamings = index.photos.names, index.manifest.renamings
        self._present, self._limit = present, options.max_gps_distance
        # If set, this is a (photos,) mask, and every pair must include a marked photo.
        self.asking: Array | None = None
        self.keep_look_alikes = options.keep_look_alikes
        self._positions = index.photos.facts["position"]
        self.denied = listed_codes(options.deny, names, renamings)
        self._shots = Clips.of(names, rig=True).shot if options.skip_same_shot else None
        # Photos may have been deleted since an earlier list was written.
        self.old = listed_codes(options.only_new, written, lenient=True)
        allowed = np.setdiff1d(listed_codes(options.allow, names, renamings), self.denied)
        a, b = decode(allowed)
        self.allowed = allowed[present[a] & present[b]]

    def named(self, names: Sequence[str]) -> tuple[list[tuple[str, str]], ...]:
        """Returns the denied pairs and the allowed pairs, by their photos' names."""
        lists = map(decode, (self.denied, self.allowed))
        return tuple([(names[a], names[b]) for a, b in zip(*edges, strict=True)] for edges in lists)

    def permit(self, a: Array, b: Array) -> Array:
        permitted = self._present[a] & self._present[b]
        if self.asking is not None:
            permitted &= self.asking[a] | self.asking[b]
        if len(self.denied):
            permitted &= ~np.isin(encode(a, b), self.denied)
        if self._shots is not None:
            permitted &= self._shots[a] != self._shots[b]
        if self._limit is not None:  # an unknown distance is not too far
            permitted &= ~(metres_apart(self._positions, a, b) > self._limit)
        return permitted


class Doubts:
    """Keeps out the suspected look-alikes, and the pairs around them that were too weak to judge.

    Matched at full resolution, those weak pairs would verify too, and fold the model just the same.
    """

    def __init__(self, candidates: Candidates, suspect: Array, clips: Clips) -> None:
        edges, count = Edges(candidates.a, candidates.b), len(clips.shot)
        confident = candidates.check >= CONFIDENT
        self._suspects, self._clips = encode(*edges)[suspect], clips
        self._sound = encode(*edges)[confident & ~suspect]
        suspected, judged = (
            np.bincount(np.concatenate(edges.take(rows)), minlength=count)
            for rows in (suspect, confident)
        )
        doubled = suspected >= np.maximum(DOUBLE_PAIRS, DOUBLE_SHARE * judged)
        # A photo whose partners mostly have doubles has one too, even if its own pair checks were
        # too weak to show it.
        a, b = edges.take(confident & ~suspect)
        around = np.bincount(np.r_[a, b], 2.0 * doubled[np.r_[b, a]] - 1, count)
        self._doubled = doubled | (around > 0)
        self._group = components(edges.take(confident), count) if suspect.any() else None

    def spare(self, a: Array, b: Array) -> Array:
        """Returns a (pairs,) mask of the pairs that may stay.

        A weak pair that may join two groups always stays.
        """
        if self._group is None:
            return np.ones(len(a), bool)
        codes = encode(a, b)
        risky = (self._doubled[a] | self._doubled[b]) & (self._group[a] == self._group[b])
        risky &= (self._clips.gaps(Edges(a, b)) > NEXT_SHOTS) & ~np.isin(codes, self._sound)
        return ~risky & ~np.isin(codes, self._suspects)
