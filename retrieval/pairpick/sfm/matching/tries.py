"""Match a few sure pairs, then repair in rounds until nothing promising is left to try."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pairpick.core.edges import Edges, encode
from pairpick.core.options import PairOptions
from pairpick.core.results import Round
from pairpick.pairs.rules import Rules
from pairpick.pairs.selection import ALL_PAIRS_PHOTOS, select_pairs
from pairpick.sfm.colmap.outcomes import Outcomes
from pairpick.sfm.matching.repair import PROMISING, propose
from pairpick.store.catalog import Index
from pairpick_index import Array

FIRST_PER_PHOTO = 3  # sure pairs, enough to hold a scene together and to learn from
ROUND_PER_PHOTO = 2  # small rounds, so that each learns from the last
MOST_TRIES_PER_PHOTO = 50  # bounds the work where every photo sees every other
PAYING = 0.05  # of a round's pairs must verify, unless it joins groups


def budget_of(choice: PairOptions, outcomes: Outcomes) -> int:
    return choice.max_pairs or (choice.k or MOST_TRIES_PER_PHOTO) * int(outcomes.present.sum())


def run_rounds(
    index: Index,
    outcomes: Outcomes,
    choice: PairOptions,
    match: Callable[[Edges, Outcomes], Outcomes],
    asking: Array | None = None,
    enough: float = np.inf,
) -> tuple[Outcomes, list[Round]]:
    """`match` tries pairs, and adds them to the outcomes. The budget counts earlier tries.

    Given (photos,) `asking`, every pair has one of those photos. `enough` is as for `propose`.
    """
    photos = int(outcomes.present.sum())
    budget = budget_of(choice, outcomes)
    rules = Rules(index, choice, outcomes.present, index.photos.names)
    rules.asking = asking
    per_photo = FIRST_PER_PHOTO if photos > ALL_PAIRS_PHOTOS else photos
    # With the thumbnails' suspects, since the judge of the verified pairs must hear both sides.
    most = min(budget, per_photo * photos + len(rules.allowed))
    first = replace(choice, k=None, max_pairs=most, keep_look_alikes=True)
    chosen = select_pairs(index, first, outcomes.present).pairs
    edges = Edges(chosen.a, chosen.b).take(~np.isin(encode(chosen.a, chosen.b), outcomes.codes))
    edges = edges if asking is None else edges.take(asking[edges.a] | asking[edges.b])
    paying, rounds = True, []
    while (left := budget - len(outcomes.codes)) > 0:
        if len(edges.a) == 0:
            # Once rounds stop paying, only the cuts and weakly held photos use up their tries.
            most = min(left, ROUND_PER_PHOTO * photos)
            edges = propose(
                index, outcomes, rules, most, PROMISING if paying else np.inf, enough
            ).edges
        if len(edges.a) == 0:
            break
        before, outcomes = outcomes, match(edges.take(np.arange(min(left, len(edges.a)))), outcomes)
        tried = len(outcomes.codes) - len(before.codes)
        if tried == 0:  # COLMAP passes over these pairs, and would again
            break
        gained = len(outcomes.verified.a) - len(before.verified.a)
        rounds.append(Round(tried, gained))
        paying = gained >= PAYING * tried or _joined(before) != _joined(outcomes)
        edges = edges.take(np.arange(0))
    return outcomes, rounds


def _joined(outcomes: Outcomes) -> int:
    """Photos in groups, less the groups: it rises with every join."""
    groups = outcomes.groups()
    return int((groups >= 0).sum() - groups.max() - 1)
