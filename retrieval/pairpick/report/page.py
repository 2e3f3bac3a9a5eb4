"""The report: one HTML file that needs nothing else."""

import json
from importlib.resources import files
from pathlib import Path
from string import Template

from pairpick.core.errors import PairpickError
from pairpick.core.results import Progress
from pairpick.report.contents import Topic, gather_contents
from pairpick.runtime.outputs import write_lines

MAX_PHOTOS = 100_000  # a browser can't hold the data of many more photos in one string
SCRIPTS = (
    "data",
    "parts",
    "map",
    "model",
    "selection",
    "marks",
    "sections",
)  # the last starts the page


def write_page(topic: Topic, path: Path, progress: Progress, home: Path | None = None) -> None:
    """`home` is the folder that the page is to lie in, if it is written elsewhere first."""
    if len(topic.selection.present) > MAX_PHOTOS:
        raise PairpickError(f"A report holds {MAX_PHOTOS:,} photos; export --format csv instead.")
    # With no `<` left in it, a name can't end the script element that holds the data.
    contents = gather_contents(topic, home or path.parent, progress)
    data = json.dumps(contents, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")

    def source(name: str) -> str:
        return files(__package__).joinpath("web", name).read_text("utf-8")

    script = "\n".join(['"use strict";', *(source(f"{name}.js") for name in SCRIPTS)])
    page = Template(source("page.html")).substitute(css=source("page.css"), js=script, data=data)
    write_lines(path, [page])
