"""The user's say in which pairs may be chosen."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pairpick.indexing.options import PathName
from pairpick.pair_lists import read_pairs
from pairpick.pairing.edges import decode, encode
from pairpick.pairing.options import PairOptions
from pairpick.pairing.positions import metres_apart
from pairpick.pairing.sequences import Clips
from pairpick.store.catalog import Index
from pairpick_index import Array


def listed_codes(files: Sequence[PathName], names: Sequence[str], lenient: bool = False) -> Array:
    """The distinct pairs in pair lists, as sorted codes."""
    rows = [row for file in files for row in read_pairs(Path(file), names, lenient)]
    a, b = np.array([(row.a, row.b) for row in rows if row.a != row.b], int).reshape(-1, 2).T
    return np.unique(encode(a, b))


class Rules:
    def __init__(
        self, index: Index, options: PairOptions, present: Array, written: Sequence[str]
    ) -> None:
        """`present` marks the photos that may be used; `written` are their names in the output."""
        names = index.photos.names
        self._present, self._limit = present, options.max_gps_distance
        self._positions = index.photos.facts["position"]
        self._denied = listed_codes(options.deny, names)
        self._shots = Clips.of(names, rig=True).shot if options.skip_same_shot else None
        # Photos may have been deleted since an earlier list was written.
        self.old = listed_codes(options.only_new, written, lenient=True)
        allowed = np.setdiff1d(listed_codes(options.allow, names), self._denied)
        a, b = decode(allowed)
        self.allowed = allowed[present[a] & present[b]]

    def permit(self, a: Array, b: Array) -> Array:
        permitted = self._present[a] & self._present[b]
        if len(self._denied):
            permitted &= ~np.isin(encode(a, b), self._denied)
        if self._shots is not None:
            permitted &= self._shots[a] != self._shots[b]
        if self._limit is not None:  # an unknown distance is not too far
            permitted &= ~(metres_apart(self._positions, a, b) > self._limit)
        return permitted
