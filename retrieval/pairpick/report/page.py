"""The report: one HTML file that needs nothing else."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template

from pairpick.atomic import write_lines
from pairpick.errors import PairpickError
from pairpick.export.exporting import project_ids, require_spare_path, written_names
from pairpick.export.options import ExportOptions
from pairpick.export.projects import ABSENT
from pairpick.pairing.options import PairOptions
from pairpick.pairing.selection import select_pairs
from pairpick.repairing.outcomes import read_outcomes
from pairpick.report.contents import gather_contents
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
