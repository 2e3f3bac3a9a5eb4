"""Put a database's verified pairs before the judge, and name what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pairpick.colmap.database import Database, open_database
from pairpick.core.edges import Edges, decode
from pairpick.core.options import PairOptions
from pairpick.core.results import LookAlikes, Progress, silent
from pairpick.judging.graph import Finding, Judgement, ViewGraph
from pairpick.judging.judge import judge
from pairpick.pairs.rules import Rules
from pairpick.photos.context import metres_apart
from pairpick.sfm.colmap.outcomes import Outcomes, outcomes_in
from pairpick.sfm.matching.views import matched_views
from pairpick.store.catalog import Index
from pairpick_index import Array


@dataclass(frozen=True)
class Suspects:
    pairs: Outcomes  # all that were judged
    graph: ViewGraph
    found: Judgement

    def _strongest_first(self, chosen: Array) -> Array:
        return self.pairs.codes[chosen][np.argsort(-self.graph.strength[chosen], kind="stable")]

    @property
    def codes(self) -> Array:
        """Of the contradicted pairs."""
        return self._strongest_first(self.found.contradicted)

    @property
    def undecided(self) -> Array:
        return self._strongest_first(self.found.findings == Finding.UNDECIDED)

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
        return LookAlikes(aside, bool(open_), open_)


def suspects_in(
    database: Database,
    names: Sequence[str],
    index: Index,
    outcomes: Outcomes,
    rules: Rules,
    progress: Progress = silent,
    folding: Array | None = None,
) -> Suspects:
    """`names` are the index's photos as the database spells them. `folding` has pairs' codes."""
    judged = np.setdiff1d(outcomes.codes[outcomes.inliers > 0], rules.denied)
    pairs = outcomes.only(judged[:0] if rules.keep_look_alikes else judged)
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
    suspects = Suspects(pairs, graph, judge(graph, progress, cut))
    return suspects.with_findings(np.isin(pairs.codes, rules.allowed), Finding.SOUND)


def read_verified(
    project: Path,
    names: Sequence[str],
    index: Index,
    choice: PairOptions,
    progress: Progress = silent,
) -> tuple[Outcomes, Rules, Suspects]:
    with open_database(project) as database:
        outcomes = outcomes_in(database, names, project)
        rules = Rules(index, choice, outcomes.present, names)
        return outcomes, rules, suspects_in(database, names, index, outcomes, rules, progress)
