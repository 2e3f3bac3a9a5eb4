"""Spend a budget of pairs on an index's candidates, within the user's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.lists import read_pairs
from pairpick.core.options import PairOptions, PathName
from pairpick.core.records import CONFIDENT, UNCHECKED, Candidates, Nominator
from pairpick.core.results import Pair, Verdict
from pairpick.pairing.context import Clips, metres_apart
from pairpick.pairing.edges import Edges, components, decode, encode, look_up, number_by_size
from pairpick.pairing.ranking import Role, holding_together, nearest_first
from pairpick.store.catalog import Index
from pairpick_index import Array

ALL_PAIRS_PHOTOS = 20  # up to here all pairs match in seconds, so choosing gains nothing
DEFAULT_PER_PHOTO = 15  # enough for the models of exhaustive matching; matching time grows in step
DEFAULT_SHARE = 0.58  # of all pairs, for collections so small that 15 a photo would be most
MAX_EXHAUSTIVE = 20_000_000  # pairs; more would not fit in memory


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


def all_pairs(photos: int) -> int:
    return photos * (photos - 1) // 2


def default_budget(photos: int) -> int:
    share = min(DEFAULT_PER_PHOTO * photos, int(DEFAULT_SHARE * all_pairs(photos)))
    return max(share, all_pairs(min(photos, ALL_PAIRS_PHOTOS)))


@dataclass(frozen=True)
class Selection:
    index: Index
    present: Array  # (n,) bool: the photos that could be used
    pairs: Candidates  # most valuable first
    roles: Array  # (pairs,) Role values
    old: Array  # codes of the pairs that --only-new left out

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Pair]:
        names, pairs = self.index.photos.names, self.pairs
        columns = pairs.a, pairs.b, pairs.score, self.roles, pairs.nominators
        for a, b, score, role, nominators in zip(*(c.tolist() for c in columns), strict=True):
            yield Pair(names[a], names[b], round(score, 4), reason(role, nominators))


@cache
def reason(role: int, nominators: int) -> str:
    """Such as "tree: votes+gps": the pair's role, and the signals that put it forward."""
    signals = "+".join(str(signal.name) for signal in Nominator(nominators))
    return f"{Role(role).name}: {signals}".lower().removesuffix(": ")


def select_pairs(
    index: Index,
    options: PairOptions,
    present: Array | None = None,
    written: list[str] | None = None,
) -> Selection:
    """`present` limits the photos. `written` are their names in the output, if those differ."""
    count = len(index.photos)
    present = np.ones(count, bool) if present is None else present
    rules = Rules(index, options, present, written or index.photos.names)
    photos = int(present.sum())
    budget = options.max_pairs or (options.k or 0) * photos or default_budget(photos)
    if len(rules.allowed) > budget:
        raise PairpickError(
            f"--allow lists {len(rules.allowed)} pairs, over the budget of {budget}; "
            "raise --max-pairs."
        )
    candidates, originals = with_stand_ins(index, present)
    candidates = candidates.take(rules.permit(candidates.a, candidates.b))
    if index.manifest.rerank:
        ranking = holding_together(candidates, Clips.of(index.photos.names, index.manifest.rig))
    else:
        ranking = nearest_first(candidates, count)

    def ranked(start: int, stop: int) -> tuple[Array, Array]:
        rows = ranking.rows[start : min(stop, budget)]
        return encode(candidates.a[rows], candidates.b[rows]), ranking.roles[start:][: len(rows)]

    def permitted(a: Array, b: Array, role: Role) -> tuple[Array, Array]:
        codes = encode(a, b)[rules.permit(a, b)]
        return codes, np.full(len(codes), role, np.uint8)

    copies = np.flatnonzero(originals != np.arange(count))
    # Unasked, the budget is not spent on pairs between scenes that seem unrelated.
    asked = options.k or options.max_pairs
    parts = [
        (rules.allowed, np.full(len(rules.allowed), Role.ALLOWED, np.uint8)),
        ranked(0, ranking.essential),
        permitted(originals[copies], copies, Role.DUPLICATE),
        ranked(ranking.essential, len(candidates) if asked else ranking.worthwhile),
    ]
    if budget >= all_pairs(photos):
        members = np.flatnonzero(
            present if photos <= ALL_PAIRS_PHOTOS else present & index.distinct
        )
        if all_pairs(len(members)) <= MAX_EXHAUSTIVE:
            a, b = np.triu_indices(len(members), 1)
            parts.append(permitted(members[a], members[b], Role.EXHAUSTIVE))
    codes, roles = map(np.concatenate, zip(*parts, strict=True))
    rows = np.sort(np.unique(codes, return_index=True)[1])[:budget]
    old = np.isin(codes[rows], rules.old)
    pairs = _with_scores(codes[rows[~old]], candidates)
    pairs.score[roles[rows[~old]] == Role.DUPLICATE] = candidates.score.max(initial=1)
    return Selection(index, present, pairs, roles[rows[~old]], rules.old)


def with_stand_ins(index: Index, present: Array) -> tuple[Candidates, Array]:
    """Candidates and originals, with a duplicate in the place of each original that is absent."""
    candidates, originals = index.candidates, index.originals
    orphans = np.flatnonzero(present & ~present[originals])
    if len(orphans) == 0:
        return candidates, originals
    stand_in = np.arange(len(originals), dtype=np.int32)
    absent, first = np.unique(originals[orphans], return_index=True)
    stand_in[absent] = orphans[first]
    codes = encode(stand_in[candidates.a], stand_in[candidates.b])
    a, b = decode(codes)
    return replace(candidates, a=a, b=b).take(np.argsort(codes)), stand_in[originals]


def _with_scores(codes: Array, candidates: Candidates) -> Candidates:
    """Candidates are sorted by code. A pair that is not among them scores 0."""
    known = encode(candidates.a, candidates.b)
    edges: Edges = decode(codes)
    return Candidates(
        *edges,
        look_up(known, candidates.score, codes),
        look_up(known, candidates.check, codes, UNCHECKED),
        look_up(known, candidates.nominators, codes),
    )


def trusted(selection: Selection) -> Array:
    """(pairs,) bool: the pairs expected to verify. Without the check, that is all of them."""
    if not selection.index.manifest.rerank:
        return np.ones(len(selection), bool)
    vouched = np.isin(selection.roles, (Role.DUPLICATE, Role.ALLOWED))
    return vouched | (selection.pairs.check >= CONFIDENT)


def photo_groups(selection: Selection) -> Array:
    """(n,) each photo's group under the trusted pairs, and any left out only as already listed."""
    pairs = selection.pairs
    codes = np.r_[encode(pairs.a, pairs.b)[trusted(selection)], selection.old]
    edges: Edges = decode(codes)
    return number_by_size(components(edges, len(selection.present)))


def verdict_on(selection: Selection, command: str = "") -> Verdict:
    names, groups = selection.index.photos.names, photo_groups(selection)
    return Verdict(
        images=int(selection.present.sum()),
        pairs=len(selection),
        groups=np.bincount(groups[groups >= 0]).tolist(),
        without_partner=[names[n] for n in np.flatnonzero(selection.present & (groups < 0))],
        not_in_project=[names[n] for n in np.flatnonzero(~selection.present)],
        next_command=command,
        index=str(selection.index.photos.folder),
    )
