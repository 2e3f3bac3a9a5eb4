"""The candidates as a learned matcher sees them: it copes with what SIFT can't, if they overlap."""

from dataclasses import replace

import numpy as np

from pairpick.comparison.chances import CHANCE_WORTH
from pairpick.core.edges import Edges, components, decode, encode, ranks, varied
from pairpick.core.records import CONFIDENT, LIKELY, SAME_PLACE, Candidates
from pairpick_index import Array

WITNESSES = 2.0  # the overlaps' chances that make two groups one place; one may be a look-alike
# Partners reserved for a photo in other visits, and in each; its own would take them all.
OTHER_VISITS, IN_EACH = 8, 2
FAINT = 0.25  # the chance from which a pair is reserved, though its groups may be different places
GUESSES = 4  # for a photo with no likely partner; one fewer for each that it has
RESERVED_SCORE = 4.0  # the least of such a pair; higher lets them take more of a small budget


def places_of(pairs: Candidates, group: Array) -> Array:
    """(photos,) each one's place: its group, and the groups that overlap that."""
    pairs = pairs.take((pairs.overlap >= SAME_PLACE) & (group[pairs.a] != group[pairs.b]))
    codes, rows = np.unique(encode(group[pairs.a], group[pairs.b]), return_inverse=True)
    sizes, edges, witnesses = np.bincount(group), decode(codes), np.bincount(rows, pairs.overlap)
    needed = np.minimum(WITNESSES, SAME_PLACE * np.minimum(sizes[edges.a], sizes[edges.b]))
    return components(edges.take(witnesses >= needed), len(sizes))[group]


def by_overlap(pairs: Candidates, visits: Array) -> tuple[Candidates, Array]:
    """With the chance of overlapping for that of verifying; and which pairs are reserved.

    A likely overlap within a place counts as confident, so that it holds groups together.
    """
    count, edges = len(visits), Edges(pairs.a, pairs.b)
    sure = (pairs.check >= CONFIDENT) & ~(pairs.chance < LIKELY)
    place = places_of(pairs, components(edges.take(sure), count))
    within = place[pairs.a] == place[pairs.b]
    sure |= (tying := within & (pairs.overlap >= LIKELY))
    score = np.fmax(pairs.score, CHANCE_WORTH * pairs.overlap)
    # Where patches were compared they order the guesses too, since SIFT has nothing to say.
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
