"""From an index's photos to its scored candidates: nominate, check, look further, score."""

from dataclasses import replace
from typing import Any

import numpy as np

from pairpick.core.options import BuildOptions
from pairpick.core.records import (
    CONFIDENT,
    UNCHECKED,
    Candidates,
    Findings,
    FixedContent,
    Nominator,
)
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
from pairpick.pairing.fixed import find_fixed, free_features
from pairpick.pairing.look_alikes import evidence, find_suspects
from pairpick.pairing.motion import Ends, centred
from pairpick.pairing.nominate import VOTE_LIMIT, count_votes, nearest, similarity
from pairpick.pairing.spots import find_leaders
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


def find_candidates(
    photos: Photos, options: BuildOptions, device: str, workers: Workers, progress: Progress
) -> tuple[Findings, Candidates, dict[str, Any]]:
    """The last result says how the search went, for `info`."""
    progress("Searching", 0, 1)
    sketches = photos.column("sketches")
    originals, members, embeddings, search = _distinct_photos(photos, sketches, options, device)
    projection = collection_projection(photos, members) if options.rerank else np.empty(0)
    fixed, leaders = FixedContent.none(len(photos)), np.arange(len(photos), dtype=np.int32)
    # From here on photos are numbered by their place in `members`.
    if options.rerank and len(members) > 1:
        fixed = fixed if options.keep_fixed else find_fixed(photos, members, sketches)
        with open_bank(len(members), str(photos.folder)) as bank:
            bank.fill(free_features(photos, members, fixed), projection)
            checker = Checker(bank, workers, device, progress)
            leaders[members] = members[find_leaders(photos, members, fixed, checker)]
            if len(leading := np.flatnonzero(leaders[members] == members)) < len(members):
                bank.keep_only(leading)
                members, embeddings = members[leading], embeddings[leading]
                search = _shortlist(embeddings, options, device)
            found, suspect = _checked_candidates(
                photos, members, embeddings, search, options, checker
            )
    else:
        progress("Searching", 1, 1)
        codes, score = _as_pairs(search.neighbours.without_self()) if len(members) else NO_PAIRS
        unchecked, suspect = np.full(len(codes), UNCHECKED, np.float32), np.zeros(len(codes), bool)
        found = Candidates(*decode(codes), score, unchecked, np.ones(len(codes), np.uint8))
    a, b = members[found.a].astype(np.int32), members[found.b].astype(np.int32)
    findings = Findings(originals, leaders[originals], projection, fixed, encode(a, b)[suspect])
    report = {"search": search.kind, "search_device": search.device, "search_recall": search.recall}
    return findings, replace(found, a=a, b=b), report


def _checked_candidates(
    photos: Photos,
    members: Array,
    embeddings: Array,
    search: Search,
    options: BuildOptions,
    checker: Checker,
) -> tuple[Candidates, Array]:
    """The candidates, and which of them are suspected look-alikes."""
    neighbours, facts = search.neighbours.without_self(), photos.facts[members]
    clips = Clips.of([photos.names[member] for member in members], options.rig)
    gpu, voting = options.device != "cpu", len(members) <= VOTE_LIMIT
    votes = count_votes(checker.bank, gpu) if voting else NO_PAIRS
    by_embedding = nominate.BY_EMBEDDING if voting else nominate.BY_EMBEDDING_ALONE
    nominations = [
        (Nominator.EMBEDDING, from_lists(neighbours.ids[:, :by_embedding])),
        nominate.by_far_embeddings(embeddings, clips, gpu),
        nominate.by_votes(*votes, np.full(len(members), nominate.BY_VOTES)),
        nominate.by_far_votes(*votes, clips),
        *nominate.by_context(facts, clips),
    ]
    checker.progress("Searching", 1, 1)
    found, matches = check_and_score(nominations, _as_pairs(neighbours), votes, checker)
    sure, sizes = found.take(found.check >= CONFIDENT), facts["thumbnail"]

    def ends(row: int) -> Ends:
        points = matches[row, ~np.isnan(matches[row, :, 0])] + np.float32(0.5)
        return centred(points[:, :2], sizes[sure.a[row]]), centred(
            points[:, 2:], sizes[sure.b[row]]
        )

    edges, suspect = Edges(sure.a, sure.b), found.check >= CONFIDENT
    trust = evidence(edges, sure.check, clips, facts["position"])
    focals = np.full(len(members), np.nan)
    suspect[suspect] = find_suspects(edges, trust, ends, focals, checker.progress)
    return found, suspect


def _shortlist(embeddings: Array, options: BuildOptions, device: str) -> Search:
    return nearest(embeddings, embeddings, SHORTLIST + 1, options.search, options.device, device)


def _distinct_photos(
    photos: Photos, sketches: Array, options: BuildOptions, device: str
) -> tuple[Array, Array, Array, Search]:
    """Each photo's original; those neither blank nor duplicates; their embeddings and search."""
    embeddings = photos.column("embeddings")
    originals = members = np.arange(len(photos), dtype=np.int32)
    # Twice, since many copies are each other's nearest neighbours and hide their original.
    for passes_left in (2, 1, 0):
        found = _shortlist(embeddings, options, device)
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
) -> tuple[Candidates, Array]:
    """The steps that building an index and answering a query share.

    Also returns the matches of the confident candidates, as `Checked` has them.
    """
    count = checker.bank.count
    checked = nominate.merge(nominations)[0]
    checks, matches = checker.check(decode(checked))
    further = _look_further(checked, checks, shortlist, votes, count) if look_further else []
    if further:
        more = nominate.merge(further)[0]
        more_checks, more_matches = checker.check(decode(more), "Checking around the results")
        checked, checks = np.r_[checked, more], np.r_[checks, more_checks]
        matches = np.concatenate([matches, more_matches])
    matches = matches[np.argsort(checked[checks >= CONFIDENT])]
    order = np.argsort(checked)
    checked, checks = checked[order], checks[order]

    unchecked = decode(shortlist[0][~np.isin(shortlist[0], checked, assume_unique=True)])
    codes, nominators = nominate.merge([*nominations, *further, (Nominator.EMBEDDING, unchecked)])
    check = look_up(checked, checks, codes, UNCHECKED)
    paths = look_up(*_paths(checked, checks, count), codes)
    context = (nominators & (Nominator.GPS | Nominator.TIME | Nominator.ORDER)) > 0
    hints = 4 * np.sqrt(paths) + context + look_up(*shortlist, codes)
    score = _pair_score(check, look_up(*votes, codes) if len(votes[0]) else None, hints)
    return Candidates(*decode(codes), score, check, nominators), matches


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
