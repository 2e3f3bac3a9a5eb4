"""Runs `disambiguation.judge` on a database's verified pairs, to find the look-alikes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from pairpick.colmap.database import DENIED, Database, open_database
from pairpick.core.edges import Edges, adjacency, components, decode
from pairpick.core.options import PairOptions
from pairpick.core.results import LookAlikes, Progress, silent
from pairpick.disambiguation.graph import Finding, Judgement, ViewGraph
from pairpick.disambiguation.judge import DISAGREEING, judge
from pairpick.pairs.rules import Rules
from pairpick.photos.context import metres_apart
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.tried_pairs import TriedPairs, read_tried_pairs
from pairpick.sfm.matching.views import matched_views
from pairpick.store.catalog import Index
from pairpick_index import Array

# The most undecided pairs that become questions for the user. Nobody would look through more.
MOST_QUESTIONS = 24


class Question(NamedTuple):
    """Two groups of photos that match each other, and may show two like places."""

    first: Array
    second: Array
    pairs: Array  # codes of the verified pairs between them that are not set aside


@dataclass(frozen=True)
class Suspects:
    pairs: TriedPairs  # all that were judged
    graph: ViewGraph
    found: Judgement

    def _strongest_first(self, chosen: Array) -> Array:
        return self.pairs.codes[chosen][np.argsort(-self.graph.strength[chosen], kind="stable")]

    @property
    def codes(self) -> Array:
        """Codes of the contradicted pairs, strongest first."""
        return self._strongest_first(self.found.contradicted)

    @property
    def undecided(self) -> Array:
        return self._strongest_first(self.found.findings == Finding.UNDECIDED)

    @property
    def only_in_part(self) -> Array:
        """Codes of the pairs that match in only a part of their common view.

        Pairs of the skeleton, the most trusted spanning forest, are left out.
        """
        partly = self.found.missing > DISAGREEING
        partly[self.found.skeleton] = False
        return self.pairs.codes[partly]

    def questions(self, photos: Array | None = None) -> list[Question]:
        """Returns the places that may be two, for all undecided pairs or those among `photos`.

        If such a pair is wrong, then the least trusted edge on the skeleton's path between its
        photos is in doubt, and so is every other pair across that edge.
        """
        graph, found, tree = self.graph, self.found, self.found.skeleton
        rows = np.flatnonzero(found.findings == Finding.UNDECIDED)
        if photos is not None:
            rows = rows[np.isin(graph.a[rows], photos) & np.isin(graph.b[rows], photos)]
        steps = adjacency(Edges(graph.a[tree], graph.b[tree]), 1.0 + tree, graph.photos)
        doubted: dict[int, None] = {}
        for row in rows[np.argsort(-graph.strength[rows], kind="stable")][:MOST_QUESTIONS]:
            before = csgraph.breadth_first_order(steps, graph.a[row])[1]
            photo, way = graph.b[row], []
            while before[photo] >= 0:
                way.append(round(steps[before[photo], photo]) - 1)
                photo = before[photo]
            doubted[min(way or [int(row)], key=lambda step: found.trust[step])] = None
        return [self._across(step) for step in doubted]

    def _across(self, step: int) -> Question:
        graph, rest = self.graph, self.found.skeleton[self.found.skeleton != step]
        side = components(Edges(graph.a[rest], graph.b[rest]), graph.photos)
        first, second = (side == side[end[step]] for end in (graph.a, graph.b))
        across = (first[graph.a] & second[graph.b]) | (second[graph.a] & first[graph.b])
        ends = np.union1d(graph.a[across], graph.b[across])
        kept = self._strongest_first(across & ~self.found.contradicted)
        return Question(ends[first[ends]], ends[second[ends]], kept)

    @property
    def edges(self) -> Edges:
        return decode(self.codes)

    def with_findings(self, rows: Array, finding: Finding) -> "Suspects":
        findings = self.found.findings.copy()
        findings[rows] = finding
        return replace(self, found=self.found._replace(findings=findings))

    def named(self, names: Sequence[str]) -> LookAlikes:
        aside, open_ = (
            [(names[a], names[b]) for a, b in zip(*decode(codes), strict=True)]
            for codes in (self.codes, self.undecided)
        )
        return LookAlikes(aside, open_)


def suspects_in(
    database: Database,
    names: Sequence[str],
    index: Index,
    tried_pairs: TriedPairs,
    rules: Rules,
    progress: Progress = silent,
    folding: Array | None = None,
) -> Suspects:
    """Judges the verified pairs that are not denied.

    `names` are the index's photos as the database spells them. `folding` has the codes of the pairs
    that were cut to undo a fold.
    """
    judged = np.setdiff1d(tried_pairs.codes[tried_pairs.inliers > 0], rules.denied)
    pairs = tried_pairs.only(judged[:0] if rules.keep_look_alikes else judged)
    edges = decode(pairs.codes)
    graph = ViewGraph(
        len(names),
        *edges,
        strength=pairs.inliers,
        shots=index.shots_apart(edges, edges),
        metres=metres_apart(index.photos.facts["position"], *edges),
        views=matched_views(database, names, pairs),
        pose=pairs.pose,
    )
    cut = None if folding is None else np.isin(pairs.codes, folding)
    # Threads will do: the database has most relative poses already, and can't be sent to a process.
    with start_workers() as threads:
        suspects = Suspects(pairs, graph, judge(graph, threads, progress, cut))
    return suspects.with_findings(np.isin(pairs.codes, rules.allowed), Finding.SOUND)


def read_verified(
    project: Path,
    names: Sequence[str],
    index: Index,
    choice: PairOptions,
    progress: Progress = silent,
) -> tuple[TriedPairs, Rules, Suspects]:
    with open_database(project) as database:
        tried_pairs = read_tried_pairs(database, names, project)
        rules = Rules(index, choice, tried_pairs.present, names)
        # Add the pairs that were denied in the database's last run.
        noted = np.isin(
            database.pair_ids(names, decode(tried_pairs.codes)), [*database.notes(DENIED)]
        )
        rules.denied = np.union1d(rules.denied, tried_pairs.codes[noted])
        return tried_pairs, rules, suspects_in(database, names, index, tried_pairs, rules, progress)
