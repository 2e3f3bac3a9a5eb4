"""Pair lists on troublesome captures: fixed content, bursts, brackets and bands.

usage: captures.py [CASE...]

The data's own `capture-case` rewrites lewis and courthouse, and scores a list of 5 pairs a photo.
"""

import json
import subprocess
import sys
from pathlib import Path

from scenes import CACHE, DATA, SCENES, print_table

import pairpick

CASES = ("clean", "overlay", "bonnet", "eyepiece", "burst", "brackets", "bands")


def capture_case(*arguments: object) -> bytes:
    return subprocess.check_output([sys.executable, DATA / "capture-case", *map(str, arguments)])


def rewritten(scene: str, case: str) -> Path:
    if not ((folder := CACHE / scene / case) / "shots.txt").exists():
        capture_case("make", case, SCENES[scene].images.parent, folder)
    return folder


def measure(scene: str, case: str) -> list[object]:
    folder, scores = rewritten(scene, case), []
    pairpick.build_index(folder / "images", folder / "index", pairpick.BuildOptions(recompute=True))
    for keep in (True, False):  # the labels count look-alikes among a shot's best partners
        budget, pairs = pairpick.PairOptions(k=5, keep_look_alikes=keep), folder / "pairs.txt"
        verdict = pairpick.export_pairs(folder / "index", pairs, pairs=budget)
        scores.append(json.loads(capture_case("score", SCENES[scene].images.parent, folder, pairs)))
    kept, usual = scores
    figures = usual["useful"], usual["strong"], kept["strong"], usual["inside"]
    return [scene, case, *figures, verdict.groups]


if __name__ == "__main__":
    print_table(
        ["Scene", "Case", "Useful", "Strong", "With look-alikes", "Inside", "Groups"],
        (measure(s, case) for s in ("lewis", "courthouse") for case in sys.argv[1:] or CASES),
    )
