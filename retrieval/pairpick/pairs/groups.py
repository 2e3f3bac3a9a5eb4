"""Write each group's photos and pairs, so that a pipeline can take one scene at a time."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pairpick.core.edges import Edges, members_of
from pairpick.core.errors import PairpickError, listing, warn
from pairpick.core.formats import FORMATS
from pairpick.core.results import Groups
from pairpick.runtime.ledger import Ledger
from pairpick.runtime.outputs import write_lines
from pairpick.runtime.overwriting import require_output
from pairpick_index import Array

UNPLACED = "unplaced.txt"
_OWN = re.compile(r"group-\d{2,}(\.pairs)?\.txt")


def write_group_files(folder: Path, names: Sequence[str], groups: Array, edges: Edges) -> Groups:
    """Writes each group's photos and pairs into `folder`. `edges` are best first.

    An earlier run's files are removed, since it may have had more groups.
    """
    ledger = Ledger(folder, "groups").recover()
    for name in filter(_OWN.fullmatch, () if ledger.files else ledger.strangers()):
        raise PairpickError(f"{folder / name} would be replaced; give `groups` a new folder.")
    for name in (*ledger.files, UNPLACED):
        require_output(folder / name)
    if broken := [name for name in names if re.search(r"[\r\n]", name)]:
        raise PairpickError(
            f"A list can't hold the line break in {listing(broken, 3)}; rename these."
        )
    found = Groups(
        members_of(groups, names), [names[n] for n in np.flatnonzero(groups < 0).tolist()]
    )
    holdable = np.array([not re.search(FORMATS["colmap"].forbidden, name) for name in names])
    if odd := np.flatnonzero(~holdable & (groups >= 0)).tolist():
        warn(
            f"The pair lists leave out {listing((names[n] for n in odd), 3)}, since COLMAP's can't "
            f"hold {FORMATS['colmap'].rule}. Rename them, or export with --safe-names."
        )
    lines: list[list[str]] = [[] for _ in found.members]
    inside = (groups[edges.a] == groups[edges.b]) & (groups[edges.a] >= 0)
    for a, b in zip(*edges.take(inside & holdable[edges.a] & holdable[edges.b]), strict=True):
        lines[groups[a]].append(f"{names[a]} {names[b]}")
    files = {UNPLACED: found.unplaced}
    for number, (members, pairs) in enumerate(zip(found.members, lines, strict=True), 1):
        files |= {f"group-{number:02}.txt": members, f"group-{number:02}.pairs.txt": pairs}
    with ledger.staging() as stage:
        for name, contents in files.items():
            write_lines(stage / name, contents)
    return found
