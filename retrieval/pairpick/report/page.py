"""The report: one HTML file that needs nothing else."""

import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template

from pairpick.colmap.outcomes import Outcomes
from pairpick.core.errors import PairpickError
from pairpick.core.results import Reconstruction
from pairpick.pairing.selection import Selection
from pairpick.report.contents import gather_contents
from pairpick.runtime.outputs import write_lines

MAX_PHOTOS = 100_000  # a browser can't hold much more in one string


def write_page(
    selection: Selection,
    outcomes: Outcomes | None,
    path: Path,
    result: Reconstruction | None = None,
) -> None:
    """`outcomes` adds what a COLMAP database verified, and `result` what the mapper made of it."""
    if len(selection.present) > MAX_PHOTOS:
        raise PairpickError(f"A report holds {MAX_PHOTOS:,} photos; export --format csv instead.")
    tried = outcomes if outcomes and len(outcomes.codes) else None
    contents = gather_contents(selection, tried, quick=result is not None)
    if result:
        contents["models"] = [len(model.registered) for model in result.models]
        contents["leftOut"] = list(map(asdict, result.left_out))
    # With no `<` left in it, a name can't end the script element that holds the data.
    data = json.dumps(contents, separators=(",", ":")).replace("<", r"\u003c")
    parts = {
        name: files(__package__).joinpath(f"page.{name}").read_text("utf-8")
        for name in ("html", "css", "js")
    }
    write_lines(path, [Template(parts.pop("html")).substitute(parts, data=data)])
