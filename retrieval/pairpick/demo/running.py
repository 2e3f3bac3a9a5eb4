"""The real pipeline on the rendered scene."""

from dataclasses import dataclass
from pathlib import Path

from pairpick import api
from pairpick.core.errors import PairpickError
from pairpick.core.options import ExportOptions, PairOptions
from pairpick.core.results import IndexInfo, Progress, Verdict
from pairpick.demo.scene import render_scene
from pairpick.embedding.models import DEFAULT_MODEL, find_model
from pairpick.report.page import write_report
from pairpick.runtime.outputs import write_lines
from pairpick.store.catalog import open_index

PAIRS_PER_PHOTO = 4
_MARKER = ".pairpick-demo"
_OUTPUTS = ("images", "index", "pairs.txt", "verified.txt", "report.html")


@dataclass(frozen=True)
class Demo:
    info: IndexInfo
    verdict: Verdict
    overlapping: int  # of the pairs chosen
    overlapping_in_scene: int


def run_demo(folder: Path, progress: Progress) -> Demo:
    if not (folder / _MARKER).exists() and any((folder / name).exists() for name in _OUTPUTS):
        raise PairpickError(
            f"{folder} holds files that the demo would replace; choose a new folder."
        )
    find_model(DEFAULT_MODEL)  # without weights, fail before writing anything
    write_lines(folder / _MARKER, [])
    progress("Rendering the scene", 0, 1)
    truth = render_scene(folder / "images")
    progress("Rendering the scene", 1, 1)
    labels = (f"{a} {b} {round(100 * share)}" for (a, b), share in truth.items())
    write_lines(folder / "verified.txt", labels)
    info = api.build_index(folder / "images", folder / "index", progress=progress)
    choice = PairOptions(k=PAIRS_PER_PHOTO)
    verdict = api.export_pairs(folder / "index", folder / "pairs.txt", pairs=choice)
    write_report(open_index(folder / "index"), folder / "report.html", choice, ExportOptions())
    chosen = {
        tuple(sorted(line.split())) for line in (folder / "pairs.txt").read_text().splitlines()
    }
    return Demo(info, verdict, len(chosen & truth.keys()), len(truth))
