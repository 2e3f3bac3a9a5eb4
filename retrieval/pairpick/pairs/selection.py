"""Spend a budget of pairs on an index's candidates, within the user's rules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pairpick.core.edges import (
    Edges,
    components,
    decode,
    encode,
    look_up,
    members_of,
    number_by_size,
    ranks,
)
from pairpick.core.errors import PairpickError
from pairpick.core.options import LEARNED, SIFT, PairOptions
from pairpick.core.records import CONFIDENT, LIKELY, UNCHECKED, Candidates, Nominator
from pairpick.core.results import Pair, Verdict
from pairpick.pairs.budget import Role, holding_together, nearest_first
from pairpick.pairs.learned import by_overlap, places_of
from pairpick.pairs.rules import Doubts, Rules
from pairpick.photos.context import Clips
from pairpick.store.catalog import Index
from pairpick_index import Array

ALL_PAIRS_PHOTOS = 20  # up to here all pairs match in seconds, so choosing gains nothing
DEFAULT_PER_PHOTO = 15  # enough for the models of exhaustive matching; matching time grows in step
DEFAULT_SHARE = 0.58  # of all pairs, for collections so small that 15 a photo would be most
BY_BURST_FRAME = 2  # pairs to other bursts for a frame that is no leader; they add little depth
# By matcher, a chance. A higher limit saves failed matches, and loses the odd pair that joins.
HOPELESS = {SIFT: 0.02, LEARNED: 0.25}
FEW_FRAMES, EARLY_PER_PHOTO = 0.15, 4  # a share of the photos; pairs for each leader
MAX_EXHAUSTIVE = 20_000_000  # pairs; more would not fit in memory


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
    look_alikes: Candidates  # those set aside, best score first
    denied: Array  # codes of the pairs that --deny left out

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Pair]:
        names, pairs = self.index.photos.names, self.pairs
        columns = pairs.a, pairs.b, pairs.score, self.roles, pairs.nominators, pairs.chance
        for a, b, score, role, by, chance in zip(*(c.tolist() for c in columns), strict=True):
            known = None if math.isnan(chance) else round(chance, 3)
            yield Pair(names[a], names[b], round(score, 4), reason(role, by), known)


@cache
def reason(role: int, nominators: int) -> str:
    """Such as "tree: votes+gps": the pair's role, and the signals that put it forward."""
    signals = "+".join(str(signal.name) for signal in Nominator(nominators))
    return f"{Role(role).name}: {signals}".lower().replace("_", "-").removesuffix(": ")


def select_pairs(
    index: Index,
    options: PairOptions,
    present: Array | None = None,
    written: list[str] | None = None,
    show_look_alikes: bool = False,
) -> Selection:
    """`present` limits the photos. `written` are their names in the output, if those differ.

    `show_look_alikes` lets them end the list, where a budget that was asked for has room.
    """
    count = len(index.photos)
    present = np.ones(count, bool) if present is None else present
    rules = Rules(index, options, present, written or index.photos.names)
    photos = int(present.sum())
    budget = options.max_pairs or (options.k or 0) * photos or _unasked_budget(index, present)
    if len(rules.allowed) > budget:
        raise PairpickError(
            f"--allow lists {len(rules.allowed)} pairs, over the budget of {budget}; "
            "raise --max-pairs."
        )
    known, leaders, suspect = with_stand_ins(index, present)
    clips = Clips.of(index.photos.names, index.manifest.rig).take(leaders)
    aside = suspect & (not options.keep_look_alikes)
    doubts = Doubts(known, aside, clips)
    matcher, reserved = options.matcher or SIFT, np.zeros(len(known), bool)
    usable = rules.permit(known.a, known.b) & doubts.spare(known.a, known.b)
    if matcher == LEARNED and index.manifest.rerank:
        seen, reserved[usable] = by_overlap(known.take(usable), index.visits)
        known = known.take(np.arange(len(known)))
        known.score[usable], known.check[usable] = seen.score, seen.check
        known.chance[usable] = seen.chance
    usable &= ~(known.chance < (options.min_chance or 0))
    if options.min_chance:
        index.require_chances()
    candidates, reserved = known.take(usable), reserved[usable]
    hope = np.where(reserved, 1, candidates.chance)
    if index.manifest.rerank:
        ranking = holding_together(candidates, clips, reserved)
    else:
        ranking = nearest_first(candidates, count)

    def ranked(start: int, stop: int, least: float = 0) -> tuple[Array, Array]:
        places = start + np.flatnonzero(~(hope[ranking.rows[start:stop]] < least))
        rows = ranking.rows[places[:budget]]
        return encode(candidates.a[rows], candidates.b[rows]), ranking.roles[places[:budget]]

    def permitted(a: Array, b: Array, role: Role) -> tuple[Array, Array]:
        codes = encode(a, b)[rules.permit(a, b)]
        return codes, np.full(len(codes), role, np.uint8)

    copies = np.flatnonzero(leaders != np.arange(count))
    repeated = index.originals[copies] != copies
    frames = copies[~repeated & present[copies]]
    # The other frames of the bursts get their turn once the leaders have a full share.
    turn = min(ranking.worthwhile, DEFAULT_PER_PHOTO * (count - len(copies)))
    # Where they are few, they cost little, and get the best of those pairs sooner.
    few = frames[: len(frames) * (len(frames) < FEW_FRAMES * photos)]
    early = max(ranking.essential, min(turn, EARLY_PER_PHOTO * (count - len(copies))))
    # Unasked, the budget is not spent between scenes that seem unrelated, nor on hopeless pairs.
    asked = options.k or options.max_pairs
    least = 0 if asked or options.min_chance is not None else HOPELESS[matcher]
    parts = [
        (rules.allowed, np.full(len(rules.allowed), Role.ALLOWED, np.uint8)),
        ranked(0, ranking.essential),
        permitted(leaders[copies[repeated]], copies[repeated], Role.DUPLICATE),
        permitted(leaders[frames], frames, Role.SPOT),
        ranked(ranking.essential, early, least),
        permitted(
            *_between_frames(candidates.take(ranking.rows[:early]), leaders, few), Role.PARTNER
        ),
        ranked(early, turn, least),
        permitted(
            *_between_frames(candidates.take(ranking.rows[:turn]), leaders, frames), Role.PARTNER
        ),
        ranked(turn, len(candidates) if asked else ranking.worthwhile, least),
    ]
    if matcher == LEARNED and not options.min_chance and photos > 1:
        everyone = np.flatnonzero(present)  # even a blank frame gets its next photo
        left = ~np.isin(everyone, decode(np.concatenate([part[0] for part in parts])))
        following = np.r_[everyone[1:], everyone[-2]]
        parts.insert(4, permitted(everyone[left], following[left], Role.VISIT))
    if budget >= all_pairs(photos) and not options.min_chance:
        members = np.flatnonzero(
            present if photos <= ALL_PAIRS_PHOTOS else present & index.distinct
        )
        if all_pairs(len(members)) <= MAX_EXHAUSTIVE:
            a, b = np.triu_indices(len(members), 1)
            rest = Edges(members[a], members[b])
            parts.append(
                permitted(*rest.take(doubts.spare(*leaders[np.array(rest)])), Role.EXHAUSTIVE)
            )
    look_alikes = known.take(aside & rules.permit(known.a, known.b))
    look_alikes = look_alikes.take(~np.isin(encode(look_alikes.a, look_alikes.b), rules.allowed))
    look_alikes = look_alikes.take(np.argsort(-look_alikes.score, kind="stable"))
    if asked and show_look_alikes:
        parts.append(permitted(look_alikes.a, look_alikes.b, Role.LOOK_ALIKE))
    codes, roles = map(np.concatenate, zip(*parts, strict=True))
    suspected = np.isin(codes, encode(known.a, known.b)[suspect]) & (roles != Role.ALLOWED)
    roles[suspected] = Role.LOOK_ALIKE
    rows = np.sort(np.unique(codes, return_index=True)[1])[:budget]
    old = np.isin(codes[rows], rules.old)
    pairs = _with_scores(codes[rows[~old]], known)
    tied = np.isin(roles[rows[~old]], (Role.DUPLICATE, Role.SPOT))
    pairs.score[tied] = candidates.score.max(initial=1)
    if not np.isnan(known.chance).any() and index.manifest.rerank:
        # A burst's other frames do as its leader does, and a pair that nothing nominated fails.
        leading = encode(leaders[pairs.a], leaders[pairs.b])
        pairs.chance[:] = look_up(encode(known.a, known.b), known.chance, leading)
        pairs.chance[leaders[pairs.a] == leaders[pairs.b]] = 1
    return Selection(index, present, pairs, roles[rows[~old]], rules.old, look_alikes, rules.denied)


def _unasked_budget(index: Index, present: Array) -> int:
    itself = np.arange(len(present))
    frames = int((present & (index.leaders != itself) & (index.originals == itself)).sum())
    photos = int(present.sum())
    by_bursts = default_budget(photos - frames) + (1 + BY_BURST_FRAME) * frames
    return by_bursts if photos > ALL_PAIRS_PHOTOS else default_budget(photos)


def _between_frames(best: Candidates, leaders: Array, frames: Array) -> Edges:
    """Confident pairs of leaders over again: between their bursts' first other frames, their
    second ones, and so on. Each frame's best pair comes before any frame's second.
    """
    frames = frames[np.argsort(leaders[frames], kind="stable")]
    layer = np.arange(len(frames)) - np.searchsorted(leaders[frames], leaders[frames])
    sure, parts = best.take(best.check >= CONFIDENT), [Edges(frames[:0], frames[:0])]
    for number in range(layer.max(initial=-1) + 1):
        stand_in = np.arange(len(leaders))
        stand_in[leaders[frames[layer == number]]] = frames[layer == number]
        a, b = stand_in[sure.a], stand_in[sure.b]
        parts.append(Edges(a, b).take((a != sure.a) | (b != sure.b)))
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    return edges.take(np.argsort(np.minimum(*ranks(edges, len(leaders))), kind="stable"))


def with_stand_ins(index: Index, present: Array) -> tuple[Candidates, Array, Array]:
    """Candidates and leaders, with another frame in the place of each leader that is absent; and
    which of the candidates are suspected look-alikes.
    """
    candidates, leaders = index.candidates, index.leaders
    suspect = np.isin(encode(candidates.a, candidates.b), index.look_alikes)
    orphans = np.flatnonzero(present & ~present[leaders])
    if len(orphans) == 0:
        return candidates, leaders, suspect
    stand_in = np.arange(len(leaders), dtype=np.int32)
    absent, first = np.unique(leaders[orphans], return_index=True)
    stand_in[absent] = orphans[first]
    order = np.argsort(codes := encode(stand_in[candidates.a], stand_in[candidates.b]))
    a, b = decode(codes)
    return replace(candidates, a=a, b=b).take(order), stand_in[leaders], suspect[order]


def _with_scores(codes: Array, candidates: Candidates) -> Candidates:
    """Candidates are sorted by code. A pair that is not among them scores 0."""
    known = encode(candidates.a, candidates.b)
    edges: Edges = decode(codes)
    return Candidates(
        *edges,
        look_up(known, candidates.score, codes),
        look_up(known, candidates.check, codes, UNCHECKED),
        look_up(known, candidates.nominators, codes),
        look_up(known, candidates.chance, codes, np.nan),
        look_up(known, candidates.overlap, codes, np.nan),
    )


def _likely(pairs: Candidates) -> Array:
    return (pairs.check >= CONFIDENT) & ~(pairs.chance < LIKELY)


def trusted(selection: Selection) -> Array:
    """(pairs,) bool: the pairs expected to verify. Without the check, that is all of them."""
    if not selection.index.manifest.rerank:
        return np.ones(len(selection), bool)
    vouched = np.isin(selection.roles, (Role.DUPLICATE, Role.SPOT, Role.ALLOWED))
    return vouched | _likely(selection.pairs)


def photo_groups(selection: Selection) -> Array:
    """(n,) each photo's group under the trusted pairs, those already listed among them."""
    pairs = selection.pairs
    index, (a, b) = selection.index, decode(selection.old)
    known = _with_scores(encode(index.leaders[a], index.leaders[b]), index.candidates)
    holding = _likely(known) | (known.a == known.b) | (not index.manifest.rerank)
    codes = np.r_[encode(pairs.a, pairs.b)[trusted(selection)], selection.old[holding]]
    return number_by_size(components(decode(codes), len(selection.present)), index.originals)


def same_places(index: Index, groups: Array, denied: Array) -> list[list[int]]:
    """Of `groups`, those that show one place, and yet are not joined.

    Where one of the codes `denied` lies between two groups, it is the user who has parted them.
    """
    alone = groups.max(initial=0) + 1 + np.arange(len(groups))
    group = np.unique(np.where(groups < 0, alone, groups), return_inverse=True)[1]
    pairs, (a, b) = index.candidates, decode(denied)
    pairs = pairs.take(~np.isin(encode(group[pairs.a], group[pairs.b]), encode(group[a], group[b])))
    place = places_of(pairs.take(np.minimum(groups[pairs.a], groups[pairs.b]) >= 0), group)
    found: dict[int, list[int]] = {}
    for number, at in np.unique(np.column_stack([groups, place])[groups >= 0], axis=0).tolist():
        found.setdefault(at, []).append(number)
    return [numbers for numbers in found.values() if numbers[1:]]


def verdict_on(selection: Selection, command: str = "") -> Verdict:
    names, groups = selection.index.photos.names, photo_groups(selection)
    aside, listed = selection.look_alikes, ~selection.present
    listed[np.r_[selection.pairs.a, selection.pairs.b, *decode(selection.old)]] = True
    return Verdict(
        images=int(selection.present.sum()),
        pairs=len(selection),
        groups=np.bincount(groups[groups >= 0]).tolist(),
        without_partner=[names[n] for n in np.flatnonzero(selection.present & (groups < 0))],
        not_in_project=[names[n] for n in np.flatnonzero(~selection.present)],
        members=members_of(groups, names),
        next_command=command,
        look_alikes=[(names[a], names[b]) for a, b in zip(aside.a, aside.b, strict=True)],
        index=str(selection.index.photos.folder),
        unlisted=[names[n] for n in np.flatnonzero(~listed)],
        same_place=same_places(selection.index, groups, selection.denied),
    )
