"""How each stage of `reconstruct` grows with ten times the photos of one place.

usage: scripts/benchmark large_scene [town|kitchen ...]

town is 300 and 3,000 rendered views. kitchen is the first 100 frames of a video, and all 1,000.
"""

import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
import psutil
from scenes import CACHE, DATA, POSED, print_table, score_model
from town import write_town

import pairpick

# A stage begins when the one before it has last been heard of.
STAGES = {
    "Describing": ("Describing photos",),
    "Features": ("Finding features", "Finding the lenses"),
    "Matching": ("Matching", "Trying harder", "Finding more features"),
    "Look-alikes": ("Looking for look-alikes", "Looking for mirrored photos"),
    "Mapping": ("Mapping",),
    "Points": ("Matching along epipolar lines", "Adding points"),
    "Report and files": ("Finding the report's points", "Drawing the report's photos", ""),
}
PAIRING = "Pairing"  # all else


def write_kitchen(folder: Path, count: int) -> None:
    (folder / "images").mkdir(parents=True)
    with av.open(DATA / "video/kitchen.mp4") as video:
        for number, frame in enumerate(islice(video.decode(video=0), count)):
            frame.to_image().save(folder / f"images/{number:04}.jpg", quality=95)
    lines = (POSED["kitchen"] / "poses.txt").read_text().splitlines(keepends=True)
    (folder / "poses.txt").write_text("".join(line for line in lines if int(line[:4]) < count))


SCENES = {"town": (write_town, 300), "kitchen": (write_kitchen, 100)}


def by_stage(images: Path, out: Path) -> tuple[dict[str, tuple[float, float]], str]:
    """Each stage's CPU seconds and peak GB, with those of helpers; and the outcome."""
    own, costs = psutil.Process(), defaultdict[str, tuple[float, float]](lambda: (0, 0))
    stage_of = {said: stage for stage, sayings in STAGES.items() for said in sayings}
    spent, peak, heard, last = sum(own.cpu_times()[:4]), 0, 0.0, ""
    family = [own]

    def watch() -> None:
        nonlocal peak, family
        while True:
            with suppress(psutil.Error):  # one ended while it was being measured
                family = [own, *own.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)

    def hear(said: str, done: int, total: int) -> None:
        nonlocal spent, peak, heard, last
        if said != last or done == total or time.monotonic() > heard + 1:
            now, stage = sum(own.cpu_times()[:4]), stage_of.get(said, PAIRING)
            for helper in family[1:]:
                with suppress(psutil.Error):
                    now += sum(helper.cpu_times()[:2])
            costs[stage] = costs[stage][0] + now - spent, max(costs[stage][1], peak / 1e9)
            spent, peak, heard, last = now, own.memory_info().rss, time.monotonic(), said

    threading.Thread(target=watch, daemon=True).start()
    result = pairpick.reconstruct(images, out, progress=hear)
    hear("", 1, 1)
    seconds, memory = zip(*costs.values(), strict=True)
    placed = ", ".join(str(len(model.registered)) for model in result.models)
    return {**costs, "All": (sum(seconds), max(memory))}, f"{placed} placed, {result.verdict}"


def measure(name: str, scratch: Path) -> None:
    (write, fewer), runs = SCENES[name], []
    for count in (fewer, 10 * fewer):
        if not (folder := CACHE / f"{name}-{count}").exists():
            shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
            write(partial, count)
            os.replace(partial, folder)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            out = scratch / folder.name
            costs, outcome = fresh.submit(by_stage, folder / "images", out).result()
        print(f"{folder.name}: {outcome}; {score_model(folder, out / 'sparse/0')}", flush=True)
        runs.append(costs)
    print_table(
        ["Stage", "CPU (s)", "Ratio", "Peak memory (GB)", "Ratio"],
        (
            [stage, f"{a:.0f}, {b:.0f}", f"{b / a:.1f}", f"{c:.1f}, {d:.1f}", f"{d / c:.1f}"]
            for stage, (a, c) in runs[0].items()
            for b, d in [runs[1][stage]]
        ),
    )


if __name__ == "__main__":
    if set(sys.argv[1:]) - SCENES.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        for scene in sys.argv[1:] or SCENES:
            measure(scene, Path(temporary))
