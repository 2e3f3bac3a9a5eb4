"""The real pipeline on the rendered scene."""

import tempfile
from dataclasses import replace
from pathlib import Path

from pairpick.api.boundary import public
from pairpick.api.pairs import info, write_pairs
from pairpick.api.reconstruction import reconstruct
from pairpick.colmap.model import require_pycolmap
from pairpick.core.errors import PairpickError
from pairpick.core.options import BuildOptions, PairOptions, PathName
from pairpick.core.results import Demo, Progress, silent
from pairpick.embedding.networks import DEFAULT_NETWORK, find_network
from pairpick.runtime.ledger import Ledger
from pairpick.runtime.outputs import write_lines

PAIRS_PER_PHOTO = 4  # about half of the true pairs, so that a poor choice would show
_OUTPUTS = ("images", "index", "pairs.txt", "verified.txt", "report.html", "model", "walk.mp4")


@public
def run_demo(
    output: PathName | None = None, *, mapping: bool = True, progress: Progress = silent
) -> Demo:
    """Choose pairs in a rendered courtyard, then map it. Without `output`, nothing is kept."""
    from pairpick.demo.scene import render_scene

    if mapping:
        require_pycolmap()
    if output is None:
        with tempfile.TemporaryDirectory() as scratch:
            demo = run_demo(scratch, mapping=mapping, progress=progress)
        model = demo.reconstruction and replace(demo.reconstruction, sparse="", report="", ply="")
        return replace(demo, verdict=replace(demo.verdict, next_command=""), reconstruction=model)
    folder = Path(output)
    ledger = Ledger(folder, "demo").recover()
    if not ledger.files and set(ledger.strangers()) & set(_OUTPUTS):
        raise PairpickError(
            f"{folder} holds files that the demo would replace; choose a new folder."
        )
    find_network(DEFAULT_NETWORK)  # without weights, fail before writing anything
    with ledger.staging() as stage:
        progress("Rendering the scene", 0, 1)
        truth = render_scene(stage / "images", video=stage / "walk.mp4")
        progress("Rendering the scene", 1, 1)
        labels = (f"{a} {b} {round(100 * share)}" for (a, b), share in truth.items())
        write_lines(stage / "verified.txt", labels)
    verdict = write_pairs(
        folder / "images",
        folder / "pairs.txt",
        index=folder / "index",
        report=folder / "report.html",
        build=BuildOptions(model=DEFAULT_NETWORK),  # so that its index answers queries in full
        pairs=PairOptions(k=PAIRS_PER_PHOTO),
        progress=progress,
    )
    model = reconstruct(folder / "images", folder / "model", progress=progress) if mapping else None
    lines = (folder / "pairs.txt").read_text().splitlines()
    chosen = {tuple(sorted(line.split())) for line in lines}
    return Demo(info(folder / "index"), verdict, len(chosen & truth.keys()), len(truth), model)
