"""Pair lists on troublesome captures: fixed content, bursts, brackets and bands.

usage: captures.py [CASE...]

The data's own `capture-case` rewrites lewis and courthouse, and scores a list of 5 pairs a photo.
"""

import json
import subprocess
import sys
import tempfile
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
    folder, budget = rewritten(scene, case), pairpick.PairOptions(k=5)
    with tempfile.TemporaryDirectory() as scratch:
        pairs = Path(scratch, "pairs.txt")
        build = pairpick.BuildOptions(recompute=True)
        verdict = pairpick.write_pairs(
            folder / "images", pairs, index=folder / "index", build=build, pairs=budget
        )
        scores = json.loads(capture_case("score", SCENES[scene].images.parent, folder, pairs))
    return [scene, case, scores["useful"], scores["strong"], scores["inside"], verdict.groups]


if __name__ == "__main__":
    print_table(
        ["Scene", "Case", "Useful", "Strong", "Inside", "Groups"],
        (measure(s, case) for s in ("lewis", "courthouse") for case in sys.argv[1:] or CASES),
    )
