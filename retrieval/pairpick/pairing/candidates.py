"""From an index's photos to its scored candidates: nominate, check, look further, score."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pairpick.core.options import BuildOptions
from pairpick.core.records import CONFIDENT, UNCHECKED, Candidates, Nominator
from pairpick.core.results import Progress
from pairpick.pairing import nominate
from pairpick.pairing.bank import collection_projection, open_bank
from pairpick.pairing.check import Checker
from pairpick.pairing.context import Clips
from pairpick.pairing.duplicates import find_originals
from pairpick.pairing.edges import (
    Edges,
    best_per_photo,
    decode,
    encode,
    from_lists,
    look_up,
    two_steps,
)
from pairpick.pairing.nominate import VOTE_LIMIT, count_votes, nearest, similarity
from pairpick.runtime.workers import Workers
from pairpick.store.catalog import Photos
from pairpick_index import Array, Neighbours
from pairpick_index.search import Search

SHORTLIST = 50  # neighbours kept a photo; those left unchecked serve large budgets and repair
BY_NEIGHBOURS = 4  # partners of partners checked a photo, in the second round
WEAK_PARTNERS = 4  # a photo with fewer confident partners gets a longer look
LONGER_LOOK = 12  # further checks for such a photo; most of them fail, so only the needy get them
PATH_PARTNERS = 12  # a photo's best partners, through which paths are counted

Scored = tuple[Array, Array]  # sorted pair codes, and a value for each
NO_PAIRS: Scored = np.empty(0, np.int64), np.empty(0, np.float32)


@dataclass(frozen=True)
class Found:
    originals: Array
    projection: Array
    candidates: Candidates
    search: dict[str, Any]  # for `info`


def find_candidates(
    photos: Photos, options: BuildOptions, device: str, workers: Workers, progress: Progress
) -> Found:
    progress("Searching", 0, 1)
    originals, members, embeddings, search = _distinct_photos(photos, options, device)
    report = {"search": search.kind, "search_device": search.device, "search_recall": search.recall}
    # From here on photos are numbered by their place in `members`.
    neighbours = search.neighbours.without_self()
    shortlist = _as_pairs(neighbours) if len(members) else NO_PAIRS
    projection = collection_projection(photos, members) if options.rerank else np.empty(0)
    if options.rerank and len(members) > 1:
        clips = Clips.of([photos.names[member] for member in members], options.rig)
        with open_bank(len(members), str(photos.folder)) as bank:
            bank.fill(photos.features(members), projection)
            gpu, voting = options.device != "cpu", len(members) <= VOTE_LIMIT
            votes = count_votes(bank, gpu) if voting else NO_PAIRS
            by_embedding = nominate.BY_EMBEDDING if voting else nominate.BY_EMBEDDING_ALONE
            nominations = [
                (Nominator.EMBEDDING, from_lists(neighbours.ids[:, :by_embedding])),
                nominate.by_far_embeddings(embeddings, clips, gpu),
                nominate.by_votes(*votes, np.full(len(members), nominate.BY_VOTES)),
                nominate.by_far_votes(*votes, clips),
                *nominate.by_context(photos.facts[members], clips),
            ]
            progress("Searching", 1, 1)
            checker = Checker(bank, workers, device, progress)
            found = check_and_score(nominations, shortlist, votes, checker)
    else:
        progress("Searching", 1, 1)
        codes, score = shortlist
        unchecked = np.full(len(codes), UNCHECKED, np.float32)
        found = Candidates(*decode(codes), score, unchecked, np.ones(len(codes), np.uint8))
    a, b = members[found.a].astype(np.int32), members[found.b].astype(np.int32)
    return Found(
        originals, projection, Candidates(a, b, found.score, found.check, found.nominators), report
    )


def _distinct_photos(
    photos: Photos, options: BuildOptions, device: str
) -> tuple[Array, Array, Array, Search]:
    """Each photo's original; those neither blank nor duplicates; their embeddings and search."""
    embeddings, sketches = photos.column("embeddings"), photos.column("sketches")
    originals = members = np.arange(len(photos), dtype=np.int32)
    # Twice, since many copies are each other's nearest neighbours and hide their original.
    for passes_left in (2, 1, 0):
        found = nearest(
            embeddings, embeddings, SHORTLIST + 1, options.search, options.device, device
        )
        if not passes_left:
            break
        facts, leaders = photos.facts[members], np.arange(len(photos), dtype=np.int32)
        suspects = found.neighbours.without_self().ids
        leaders[members] = members[find_originals(facts, sketches[members], suspects)]
        originals, kept = leaders[originals], (leaders[members] == members) & ~facts["blank"]
        if kept.all() or not kept.any():
            return originals, members[kept], embeddings, found
        members, embeddings = members[kept], embeddings[kept]
    return originals, members, embeddings, found


def _as_pairs(neighbours: Neighbours) -> Scored:
    codes, first = np.unique(encode(*from_lists(neighbours.ids)), return_index=True)
    return codes, similarity(neighbours.distances[neighbours.ids >= 0][first])


def check_and_score(
    nominations: list[nominate.Nomination],
    shortlist: Scored,
    votes: Scored,
    checker: Checker,
    look_further: bool = True,
) -> Candidates:
    """The steps that building an index and answering a query share."""
    count = checker.bank.count
    checked = nominate.merge(nominations)[0]
    checks = checker.check(decode(checked))
    further = _look_further(checked, checks, shortlist, votes, count) if look_further else []
    if further:
        more = nominate.merge(further)[0]
        more_checks = checker.check(decode(more), "Checking around the results")
        checked, checks = np.r_[checked, more], np.r_[checks, more_checks]
    order = np.argsort(checked)
    checked, checks = checked[order], checks[order]

    unchecked = decode(shortlist[0][~np.isin(shortlist[0], checked, assume_unique=True)])
    codes, nominators = nominate.merge([*nominations, *further, (Nominator.EMBEDDING, unchecked)])
    check = look_up(checked, checks, codes, UNCHECKED)
    paths = look_up(*_paths(checked, checks, count), codes)
    context = (nominators & (Nominator.GPS | Nominator.TIME | Nominator.ORDER)) > 0
    hints = 4 * np.sqrt(paths) + context + look_up(*shortlist, codes)
    score = _pair_score(check, look_up(*votes, codes) if len(votes[0]) else None, hints)
    return Candidates(*decode(codes), score, check, nominators)


def _paths(codes: Array, checks: Array, count: int) -> Scored:
    """Pairs that share confident partners, with about how many they share."""
    confident = checks >= CONFIDENT
    edges = best_per_photo(
        decode(codes[confident]), checks[confident], np.full(count, PATH_PARTNERS)
    )
    # A hub that thousands of photos like best would give millions of paths.
    degree = np.bincount(np.r_[edges.a, edges.b], minlength=count)
    edges = edges.take(np.maximum(degree[edges.a], degree[edges.b]) <= 10 * PATH_PARTNERS)
    weights = look_up(codes, checks, encode(*edges))
    return two_steps(edges, weights / (weights + 2 * CONFIDENT), count)


def _look_further(
    codes: Array, checks: Array, shortlist: Scored, votes: Scored, count: int
) -> list[nominate.Nomination]:
    """Partners of partners for every photo, and the next in line for those still weakly held."""
    held = np.bincount(np.concatenate(decode(codes[checks >= CONFIDENT])), minlength=count)
    longer = np.where(held < WEAK_PARTNERS, LONGER_LOOK, 0)

    def best_unchecked(scored: Scored, quota: Array) -> Edges:
        new = ~np.isin(scored[0], codes, assume_unique=True)
        return best_per_photo(decode(scored[0][new]), scored[1][new], quota)

    paths = _paths(codes, checks, count)
    return [
        (Nominator.NEIGHBOURS, best_unchecked(paths, np.full(count, BY_NEIGHBOURS))),
        (Nominator.VOTES, best_unchecked(votes, longer)),
        (Nominator.EMBEDDING, best_unchecked(shortlist, longer // 2)),
    ]


def _pair_score(check: Array, votes: Array | None, hints: Array) -> Array:
    """Led by the check. `hints` are worth a few matches, so they order the doubtful pairs."""
    evidence = np.maximum(check, 0.5) + hints
    # The geometric mean: a look-alike fools the check more often than it fools both.
    score = evidence if votes is None else np.sqrt(evidence * 3 * np.sqrt(votes + 0.1))
    return score.astype(np.float32)
