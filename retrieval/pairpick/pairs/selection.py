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
from pairpick.pairs.learned import by_overlap, pardoned, places_of
from pairpick.pairs.rules import Doubts, Rules
from pairpick.photos.context import Clips
from pairpick.store.catalog import Index
from pairpick_index import Array

# Up to this many photos, all pairs are matched in seconds, so choosing gains nothing.
ALL_PAIRS_PHOTOS = 20
# The default budget, in pairs a photo. It is enough to give the models that exhaustive matching
# does. Matching time grows in proportion.
DEFAULT_PER_PHOTO = 15
# The default budget's cap, as a share of all pairs. It is for collections so small that 15 pairs a
# photo would be most of them.
DEFAULT_SHARE = 0.58
# Pairs to other bursts, for each frame of a burst but its leader. They add little baseline.
BY_BURST_FRAME = 2
# For each matcher, the chance below which a default budget skips a pair. A higher limit saves
# failed matches, and loses the odd pair that joins two groups.
HOPELESS = {SIFT: 0.02, LEARNED: 0.25}
# If the bursts' other frames are under FEW_FRAMES of the photos, they get their pairs early: once
# there are EARLY_PER_PHOTO pairs for each leader.
FEW_FRAMES, EARLY_PER_PHOTO = 0.15, 4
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
    look_alikes: Candidates  # the suspected pairs that were set aside, best score first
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
    """Returns the pair's role and the signals that nominated it, as in "tree: embedding+gps"."""
    signals = "+".join(str(signal.name) for signal in Nominator(nominators))
    return f"{Role(role).name}: {signals}".lower().replace("_", "-").removesuffix(": ")


def select_pairs(
    index: Index,
    options: PairOptions,
    present: Array | None = None,
    written: list[str] | None = None,
    show_look_alikes: bool = False,
) -> Selection:
    """Chooses an index's pairs, within the budget and the rules in `options`.

    `present` is a (photos,) mask of those that may be used. `written` are their names in the
    output, if those differ. With `show_look_alikes`, suspected look-alikes end the list, if the
    user has set a budget and it has room.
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
    permitted_now, spared = rules.permit(known.a, known.b), doubts.spare(known.a, known.b)
    usable = permitted_now & spared
    if matcher == LEARNED and index.manifest.rerank:
        cleared = pardoned(known, ~spared, index.visits)
        usable |= cleared & permitted_now
        suspect, aside = suspect & ~cleared, aside & ~cleared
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
    # If those frames are few, they cost little, so they get their best pairs sooner.
    few = frames[: len(frames) * (len(frames) < FEW_FRAMES * photos)]
    early = max(ranking.essential, min(turn, EARLY_PER_PHOTO * (count - len(copies))))
    # A default budget is not spent between scenes that seem unrelated, nor on hopeless pairs.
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
        # Every photo that has no pair yet, even a blank frame, is paired with the next one.
        everyone = np.flatnonzero(present)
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
        # A burst's other frames get their leader's chance. A pair that was never nominated gets 0.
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
    """Repeats the confident pairs of bursts' leaders among the bursts' other frames.

    Two bursts' first other frames are paired, then their second ones, and so on. Each frame's best
    pair comes before any frame's second.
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
    """Replaces each absent leader of a burst with another frame of that burst.

    Returns the candidates and the leaders after that, and a mask of the candidates that are
    suspected look-alikes.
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
    """Looks up `codes` in `candidates`, which are sorted by code. A missing pair scores 0."""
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
    """Returns a (pairs,) mask of the pairs expected to verify. Without reranking, that is all."""
    if not selection.index.manifest.rerank:
        return np.ones(len(selection), bool)
    vouched = np.isin(selection.roles, (Role.DUPLICATE, Role.SPOT, Role.ALLOWED))
    return vouched | _likely(selection.pairs)


def photo_groups(selection: Selection) -> Array:
    """Returns (n,) each photo's group under the trusted pairs, with those that --only-new omits."""
    pairs = selection.pairs
    index, (a, b) = selection.index, decode(selection.old)
    known = _with_scores(encode(index.leaders[a], index.leaders[b]), index.candidates)
    holding = _likely(known) | (known.a == known.b) | (not index.manifest.rerank)
    codes = np.r_[encode(pairs.a, pairs.b)[trusted(selection)], selection.old[holding]]
    return number_by_size(components(decode(codes), len(selection.present)), index.originals)


def same_places(index: Index, groups: Array, denied: Array) -> list[list[int]]:
    """Returns the sets of groups that show one place, although no pair joins them.

    Two groups with one of the `denied` pair codes between them were parted by the user, and so do
    not count.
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
