"""Kill `reconstruct` at random moments, and see that it leaves no process and resumes rightly.

usage: kills.py [KILLS]

Each run starts afresh on the rendered scene, is killed once, and is then run to its end.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pycolmap
from timing import run_pairpick

from pairpick.demo.scene import render_scene

PHOTOS = 14
GRACE_SECONDS = 5


def outcome(folder: Path) -> list[list[str]]:
    """The registered photos of each camera."""
    cameras: dict[int, list[str]] = {}
    for image in pycolmap.Reconstruction(folder / "sparse" / "0").images.values():
        cameras.setdefault(image.camera_id, []).append(image.name)
    return sorted(map(sorted, cameras.values()))


def survivors(images: Path, folder: Path, seconds: float) -> int:
    command = [sys.executable, "-m", "pairpick", "reconstruct", str(images), "-o", str(folder)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    running = 0
    for member in psutil.wait_procs(family, GRACE_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            running += member.status() != psutil.STATUS_ZOMBIE
    return running


def main(scratch: Path, kills: int) -> None:
    render_scene(images := scratch / "images", keep=PHOTOS)
    run_pairpick("reconstruct", images, "-o", scratch / "warm")
    length = run_pairpick("reconstruct", images, "-o", scratch / "clean").wall
    clean, left, same = outcome(scratch / "clean"), 0, 0
    for number, seconds in enumerate(np.random.default_rng(0).uniform(0, length, kills)):
        left += survivors(images, folder := scratch / str(number), seconds)
        run_pairpick("reconstruct", images, "-o", folder)
        same += outcome(folder) == clean
    registered = sum(map(len, clean))
    print(f"{kills} kills within {length:.0f} s left {left} processes behind.")
    print(f"{same} reruns ended as a clean run does: {registered} photos, {len(clean)} cameras.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 20)
