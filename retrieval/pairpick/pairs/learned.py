"""Rescores the candidates for a learned matcher, which can match overlaps that SIFT can't."""

from dataclasses import replace

import numpy as np

from pairpick.comparison.chances import CHANCE_WORTH
from pairpick.core.edges import Edges, components, decode, encode, ranks, varied
from pairpick.core.records import CONFIDENT, LIKELY, SAME_PLACE, Candidates
from pairpick_index import Array

# Two groups are one place if the overlap chances of the pairs between them sum to this. A single
# pair may be a look-alike.
WITNESSES = 2.0
# How many partners are reserved for a photo in other visits: in all, and in any one visit. Without
# this, the photo's own visit would supply all its partners.
OTHER_VISITS, IN_EACH = 8, 2
# The overlap chance from which a pair is reserved, even if its groups may be different places.
FAINT = 0.25
# Pairs reserved for a photo with no likely partner. Each likely partner takes one away.
GUESSES = 4
# The lowest score that a reserved pair is given. A higher one lets such pairs take more of a small
# budget.
RESERVED_SCORE = 4.0
# Two visits run alongside if this share of their overlapping pairs is above suspicion. Between two
# places that only look alike, hardly any pair is.
ALONGSIDE = 0.5


def places_of(pairs: Candidates, group: Array) -> Array:
    """Returns (photos,) each photo's place. Groups that overlap each other are one place."""
    pairs = pairs.take((pairs.overlap >= SAME_PLACE) & (group[pairs.a] != group[pairs.b]))
    codes, rows = np.unique(encode(group[pairs.a], group[pairs.b]), return_inverse=True)
    sizes, edges, witnesses = np.bincount(group), decode(codes), np.bincount(rows, pairs.overlap)
    needed = np.minimum(WITNESSES, SAME_PLACE * np.minimum(sizes[edges.a], sizes[edges.b]))
    return components(edges.take(witnesses >= needed), len(sizes))[group]


def pardoned(pairs: Candidates, doubted: Array, visits: Array) -> Array:
    """Marks the pairs that are listed although they are `doubted` as look-alikes.

    These are each photo's best in another visit that runs alongside its own. Between two visits the
    judge has only a few weak pairs to go by, and errs along a bare corridor or a row of pillars.
    """
    rows = np.flatnonzero(~np.isnan(pairs.overlap) & (visits[pairs.a] != visits[pairs.b]))
    rows = rows[np.argsort(-pairs.overlap[rows], kind="stable")]
    ends = np.column_stack([pairs.a, pairs.b])[rows]
    link = np.unique(encode(*visits[ends.T]), return_inverse=True)[1]
    # The likely overlaps tell whether two visits run alongside. If they do, a photo's best partner
    # there is worth a match however low its own chance, as in `by_overlap`.
    likely = pairs.overlap[rows] >= SAME_PLACE
    clear = np.bincount(link, likely & ~doubted[rows])
    alongside = (clear > 0) & (clear >= ALONGSIDE * np.bincount(link, likely))
    best = varied(ends.ravel(), visits[ends[:, ::-1]].ravel(), IN_EACH, OTHER_VISITS)
    spared = rows[best.reshape(-1, 2).any(1) & alongside[link]]
    return doubted & np.isin(np.arange(len(pairs)), spared)


def by_overlap(pairs: Candidates, visits: Array) -> tuple[Candidates, Array]:
    """Returns the pairs rescored by their chance of overlapping, and a mask of the reserved ones.

    That chance stands in for the chance that SIFT verifies a pair. A likely overlap within one
    place counts as confident, so that it holds groups together.
    """
    count, edges = len(visits), Edges(pairs.a, pairs.b)
    sure = (pairs.check >= CONFIDENT) & ~(pairs.chance < LIKELY)
    place = places_of(pairs, components(edges.take(sure), count))
    within = place[pairs.a] == place[pairs.b]
    sure |= (tying := within & (pairs.overlap >= LIKELY))
    score = np.fmax(pairs.score, CHANCE_WORTH * pairs.overlap)
    # Where the network's patches were compared, they also order the unsure pairs, about which SIFT
    # has nothing to say.
    order = np.argsort(
        -np.where(sure, 1 + score, np.fmax(pairs.overlap, score / 1e4)), kind="stable"
    )
    held, reserved = np.bincount(np.concatenate(edges.take(sure)), minlength=count), sure & False
    rank_a, rank_b = ranks(edges.take(order), count)
    quota = GUESSES - held
    reserved[order] = (rank_a < quota[pairs.a[order]]) | (rank_b < quota[pairs.b[order]])
    across = (pairs.overlap >= FAINT * ~within) & (visits[pairs.a] != visits[pairs.b])
    ends = np.column_stack(edges.take(order := order[across[order]]))
    wanted = varied(ends.ravel(), visits[ends[:, ::-1]].ravel(), IN_EACH, OTHER_VISITS)
    reserved[order] |= wanted.reshape(-1, 2).any(1)
    return replace(
        pairs,
        score=np.where(reserved, np.maximum(score, RESERVED_SCORE), score).astype(np.float32),
        check=np.where(tying, np.maximum(pairs.check, CONFIDENT), pairs.check),
        chance=np.fmax(pairs.chance, pairs.overlap),
    ), reserved
