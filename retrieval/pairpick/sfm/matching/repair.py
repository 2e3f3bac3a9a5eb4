"""Choose the untried pairs that are most likely to mend or strengthen a model."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pairpick.core.edges import Edges, components, decode, encode, ranks, two_steps
from pairpick.pairs.rules import Rules
from pairpick.pairs.selection import with_stand_ins
from pairpick.sfm.colmap.outcomes import Outcomes
from pairpick.sfm.matching.chances import chances
from pairpick.store.catalog import Index
from pairpick_index import Array

PROMISING = 0.18  # the least chance for which a pair is tried on its own merit
FEW_VERIFIED = 3  # a photo with fewer verified partners is weakly held
WEAK_FAILURES = 6  # tries that fail before such a photo is given up
ALONE_FAILURES = 15  # the same for a photo with no verified partner
CUT_FAILURES = 50  # the same for a group, times the root of its size
REASONS = ("across cuts", "around weakly held photos", "between neighbours of neighbours")


@dataclass(frozen=True)
class Proposal:
    edges: Edges  # most valuable first
    reasons: Array  # places in REASONS

    def by_reason(self) -> dict[str, int]:
        return dict(Counter(REASONS[reason] for reason in np.sort(self.reasons)))


def propose(
    index: Index,
    outcomes: Outcomes,
    rules: Rules,
    most: int,
    least_chance: float = PROMISING,
    enough: float = np.inf,
) -> Proposal:
    """Two photos with `enough` partners each, and one in common, gain nothing by a pair."""
    count = len(outcomes.present)
    candidates, leaders, _ = with_stand_ins(index, outcomes.present)
    codes, chance = chances(outcomes, candidates)
    # A duplicate adds no viewpoint, so it is only paired with its leader. A burst's other frames
    # get just enough other leaders to register, in case they do have a baseline.
    copy = leaders != np.arange(count)
    partners = np.bincount(np.concatenate(outcomes.verified), minlength=count)
    wanting = copy & (index.originals == np.arange(count)) & (partners < FEW_VERIFIED)
    a, b = decode(codes)
    kept = (~copy[a] | wanting[a]) & (~copy[b] | wanting[b]) & ~(copy[a] & copy[b])
    kept &= leaders[a] != leaders[b]
    twins = np.setdiff1d(encode(leaders[copy], np.flatnonzero(copy)), outcomes.codes)
    codes, chance = np.r_[twins, codes[kept]], np.r_[np.ones(len(twins)), chance[kept]]
    order = np.argsort(-chance, kind="stable")
    order = order[rules.permit(*decode(codes[order]))]
    edges, chance = decode(codes[order]), chance[order]

    failed = decode(outcomes.codes[outcomes.inliers == 0])
    tries = WEAK_FAILURES - np.bincount(np.concatenate(failed), minlength=count)
    tries = np.where(copy, np.minimum(tries, FEW_VERIFIED - partners), tries)
    tries *= partners < FEW_VERIFIED
    tying, leading = leaders[edges.a] == leaders[edges.b], ~copy[edges.a] & ~copy[edges.b]
    promising = (chance >= least_chance) & (tying | leading)
    common = two_steps(outcomes.verified, np.ones(len(outcomes.verified.a)), count)[0]
    sated = np.minimum(partners[edges.a], partners[edges.b]) >= enough
    promising &= ~(sated & np.isin(encode(*edges), common))
    cut = _across_cuts(edges, failed, components(outcomes.verified, count))
    # Each reason is a queue, and the queues take turns, so that a small budget serves them all.
    queues = cut, _within(edges, tries), np.flatnonzero(promising)
    turns = np.argsort(np.concatenate([np.arange(len(q)) for q in queues]), kind="stable")
    rows = np.concatenate(queues)[turns]
    rows = rows[np.sort(np.unique(rows, return_index=True)[1])][:most]
    reasons = np.select([np.isin(rows, queue) for queue in queues[:2]], [0, 1], 2)
    return Proposal(edges.take(rows), reasons)


def _within(edges: Edges, quota: Array) -> Array:
    """Rows of edges in order of merit that are within either end's quota; each end's best first."""
    rank_a, rank_b = ranks(edges, len(quota))
    rank = np.minimum(
        np.where(rank_a < quota[edges.a], rank_a, np.inf),
        np.where(rank_b < quota[edges.b], rank_b, np.inf),
    )
    return np.argsort(rank, kind="stable")[: np.isfinite(rank).sum()]


def _across_cuts(edges: Edges, failed: Edges, group: Array) -> Array:
    """Every group but the largest gets tries at the others, until too many have failed."""
    sizes = np.bincount(group)
    lost = failed.take(group[failed.a] != group[failed.b])
    spent = np.bincount(group[np.concatenate(lost)], minlength=len(sizes))
    quota = np.where(sizes > 1, CUT_FAILURES * np.sqrt(sizes), ALONE_FAILURES) - spent
    quota[sizes.argmax()] = 0
    rows = np.flatnonzero(group[edges.a] != group[edges.b])
    return rows[_within(Edges(group[edges.a[rows]], group[edges.b[rows]]), quota)]
