"""The one table of what is known about pairs of photos."""

import numpy as np
from scipy import sparse

from pairpick.core.edges import (
    Edges,
    adjacency,
    best_per_photo,
    decode,
    encode,
    look_up,
    upper_entries,
)
from pairpick.core.records import CONFIDENT, EVIDENCE, UNCHECKED, Nominator
from pairpick_index import Array

PATH_PARTNERS = 12  # Shared partners are counted among this many of each photo's best.
_UNKNOWN = np.array((0, 0, UNCHECKED, UNCHECKED, np.nan, np.nan, np.nan), EVIDENCE)
_BY_CONTEXT = Nominator.GPS | Nominator.TIME | Nominator.ORDER


class Evidence:
    """`rows` has a row of EVIDENCE for each pair that was nominated, sorted by code."""

    def __init__(self, count: int, rows: Array | None = None, queries: int = 0) -> None:
        # `count` includes the queries, which are the last `queries` photo numbers.
        self.count, self.queries = count, queries
        self.rows = np.empty(0, EVIDENCE) if rows is None else rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> Array:
        return self.rows[column]

    @property
    def edges(self) -> Edges:
        return decode(self["code"])

    @property
    def confident(self) -> Edges:
        return decode(self["code"][self["check"] >= CONFIDENT])

    @property
    def near_in_context(self) -> Array:
        """(pairs,) bool: the two photos are neighbours in place, time or order."""
        return self["nominators"] & _BY_CONTEXT > 0

    def take(self, rows: Array) -> "Evidence":
        return Evidence(self.count, self.rows[rows], self.queries)

    def note(self, codes: Array, nominators: Array | int = 0, **columns: Array) -> None:
        """Add distinct pairs, or add to what is known of them."""
        if len(new := np.sort(codes[~np.isin(codes, self["code"], assume_unique=True)])):
            rows = np.full(len(new), _UNKNOWN)
            rows["code"] = new
            self.rows = np.insert(self.rows, np.searchsorted(self["code"], new), rows)
        places = np.searchsorted(self["code"], codes)
        self["nominators"][places] |= np.asarray(nominators, np.uint8)
        for column, values in columns.items():
            self[column][places] = values

    def lacks(self, column: str, codes: Array) -> Array:
        """For each pair in `codes`, whether its `column` has yet to be measured."""
        values = look_up(self["code"], self[column], codes, _UNKNOWN[column].item())
        return np.isnan(values) | (values == UNCHECKED)

    def best_of_photo(self, values: Array) -> Array:
        """For each pair, returns the highest of `values` among all the pairs of its query.

        Without queries, it takes that maximum for each of the two photos, and returns the lower.
        """
        (a, b), best = self.edges, np.full(self.count, -np.inf)
        np.fmax.at(best, np.r_[a, b], np.tile(values, 2))
        return best[b] if self.queries else np.minimum(best[a], best[b])

    def links(self, quota: Array | None = None) -> sparse.csr_array:
        """(photos, photos) weights from 0 to 1 for each photo's best confident pairs."""
        sure = self.take(self["check"] >= CONFIDENT)
        quota = np.full(self.count, PATH_PARTNERS) if quota is None else quota
        edges = best_per_photo(sure.edges, sure["check"], quota)
        checks = look_up(sure["code"], sure["check"], encode(*edges))
        return adjacency(edges, checks / (checks + 2 * CONFIDENT), self.count)

    def paths(self) -> tuple[Array, Array]:
        """Sorted codes of the pairs that share confident partners, and about how many."""
        links = self.links()
        # A hub that thousands of photos like best would give millions of paths.
        ordinary = sparse.diags_array(np.diff(links.indptr) <= 10 * PATH_PARTNERS, dtype="f4")
        return upper_entries(links @ ordinary @ links)

    def degrees(self, edges: Edges) -> Array:
        """(photos,) how many of those pairs each one is in."""
        return np.bincount(np.concatenate(edges), minlength=self.count)
