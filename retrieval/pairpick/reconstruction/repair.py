"""Write the pairs that a COLMAP database should try next."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairpick.colmap.outcomes import Outcomes, read_outcomes
from pairpick.core.errors import PairpickError
from pairpick.core.formats import require_holdable
from pairpick.core.options import ExportOptions, PairOptions
from pairpick.export.pair_list import next_command, written_names
from pairpick.pairing.selection import DEFAULT_PER_PHOTO, Rules
from pairpick.reconstruction.proposing import REASONS, propose
from pairpick.runtime.outputs import require_spare_path, write_lines
from pairpick.store.catalog import Index


@dataclass(frozen=True)
class Standing:
    """How a database's verified pairs hold its photos together."""

    tried: int
    verified: int
    groups: list[int]
    without_partner: list[str]
    not_in_project: list[str]

    @classmethod
    def of(cls, outcomes: Outcomes, names: list[str]) -> "Standing":
        groups = outcomes.groups()
        return cls(
            len(outcomes.codes),
            len(outcomes.verified.a),
            np.bincount(groups[groups >= 0]).tolist(),
            [names[photo] for photo in np.flatnonzero(outcomes.present & (groups < 0))],
            [names[photo] for photo in np.flatnonzero(~outcomes.present)],
        )


@dataclass(frozen=True)
class Repair:
    before: Standing
    proposed: dict[str, int]  # pairs by reason
    next_command: str


def repair(index: Index, path: Path, choice: PairOptions, options: ExportOptions) -> Repair:
    assert options.project is not None
    project, names = Path(options.project), written_names(index, options)
    require_spare_path(path, index.photos.folder, [project, *choice.files()])
    outcomes = read_outcomes(project, names)
    if len(outcomes.codes) == 0:
        raise PairpickError(
            f"{project} has no matched pairs to repair; match the list from `export` first."
        )
    rules = Rules(index, choice, outcomes.present, names)
    proposal = propose(index, outcomes, rules, choice.max_pairs or DEFAULT_PER_PHOTO * len(names))
    used = np.unique(np.concatenate(proposal.edges))
    require_holdable("colmap", (names[n] for n in used), "Rename the files.")
    write_lines(path, (f"{names[a]} {names[b]}" for a, b in zip(*proposal.edges, strict=True)))
    proposed = Counter(REASONS[reason] for reason in np.sort(proposal.reasons))
    command = next_command(options, path, index.manifest.images)
    return Repair(Standing.of(outcomes, names), dict(proposed), command)
