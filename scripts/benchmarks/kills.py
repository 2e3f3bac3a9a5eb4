"""Kill `reconstruct` at random moments, and see that it leaves no process and loses nothing.

usage: scripts/benchmark kills [KILLS]

A first run, a growth and a remap of the rendered scene are each killed so many times, and then run
to their end.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pycolmap
from timing import run_pairpick

from pairpick.demo.scene import render_scene

PHOTOS, LATER = 8, 2
QUICK = "--max-features", "600"
GRACE_SECONDS = 5


def outcome(folder: Path) -> list[list[str]]:
    """The registered photos of each camera."""
    cameras: dict[int, list[str]] = {}
    for image in pycolmap.Reconstruction(folder / "sparse" / "0").images.values():
        cameras.setdefault(image.camera_id, []).append(image.name)
    return sorted(map(sorted, cameras.values()))


def survivors(arguments: Sequence[object], seconds: float) -> int:
    command = [sys.executable, "-m", "pairpick", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    running = 0
    for member in psutil.wait_procs(family, GRACE_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            running += member.status() != psutil.STATUS_ZOMBIE
    return running


def kill_many(
    kind: str, images: Path, start: Path | None, flags: Sequence[str], kills: int
) -> list[object]:
    """Each run is on a copy of the project `start`, with a file of the user's beside its model."""
    folder = images.with_name("out")
    command, theirs = (
        ("reconstruct", images, "-o", folder, *QUICK, *flags),
        folder / "sparse/0/mesh.ply",
    )

    def reset() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if start:
            shutil.copytree(start, folder)
            theirs.touch()

    reset()
    length, clean = run_pairpick(*command).wall, outcome(folder)
    left, intact, same = 0, 0, 0
    for seconds in np.random.default_rng(0).uniform(0, length, kills):
        reset()
        left += survivors(command, seconds)
        intact += not start or (theirs.exists() and outcome(folder) in (outcome(start), clean))
        run_pairpick(*command)
        same += outcome(folder) == clean and theirs.exists() == bool(start)
    return [kind, round(length, 1), kills, left, intact if start else "", same]


def main(scratch: Path, kills: int) -> Iterator[list[object]]:
    render_scene(images := scratch / "images", keep=PHOTOS)
    run_pairpick("reconstruct", images, "-o", scratch / "whole", *QUICK)
    yield kill_many("first run", images, None, (), kills)
    yield kill_many("remap", images, scratch / "whole", ("--remap",), kills)
    later = [path.rename(scratch / path.name) for path in sorted(images.iterdir())[:LATER]]
    run_pairpick("reconstruct", images, "-o", scratch / "part", *QUICK)
    for path in later:
        path.rename(images / path.name)
    yield kill_many("growth", images, scratch / "part", (), kills)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 20)
        print("Run, seconds, kills, processes left, models intact after the kill, equal reruns")
        for row in rows:
            print(*row, sep=", ", flush=True)
