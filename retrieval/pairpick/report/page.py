"""The report: one HTML file that needs nothing else."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template

from pairpick.colmap.outcomes import read_outcomes
from pairpick.core.errors import PairpickError
from pairpick.core.names import ABSENT
from pairpick.core.options import ExportOptions, PairOptions
from pairpick.export.pair_list import project_ids, written_names
from pairpick.pairing.selection import select_pairs
from pairpick.report.contents import gather_contents
from pairpick.runtime.outputs import require_spare_path, write_lines
from pairpick.store.catalog import Index

MAX_PHOTOS = 100_000  # a browser can't hold much more in one string


def write_report(
    index: Index, path: Path, choice: PairOptions, options: ExportOptions, matched: bool = False
) -> None:
    """The pairs that `export` would choose. `matched` adds what the COLMAP project verified."""
    project = None if options.project is None else Path(options.project)
    require_spare_path(path, index.photos.folder, [project, *choice.files()])
    if len(index.photos) > MAX_PHOTOS:
        raise PairpickError(f"A report holds {MAX_PHOTOS:,} photos; export --format csv instead.")
    names = written_names(index, options)
    selection = select_pairs(index, choice, project_ids(index, names, options) != ABSENT, names)
    outcomes = read_outcomes(project, names) if project and matched else None
    contents = gather_contents(selection, outcomes if outcomes and len(outcomes.codes) else None)
    # With no `<` left in it, a name can't end the script element that holds the data.
    data = json.dumps(contents, separators=(",", ":")).replace("<", r"\u003c")
    parts = {
        name: files(__package__).joinpath(f"page.{name}").read_text("utf-8")
        for name in ("html", "css", "js")
    }
    write_lines(path, [Template(parts.pop("html")).substitute(parts, data=data)])
