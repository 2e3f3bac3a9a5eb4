"""Pair lists on troublesome captures: fixed content, bursts, brackets and bands.

usage: scripts/benchmark captures [CASE...]

The data's own `capture-case` rewrites lewis and courthouse, and scores a list of 5 pairs a photo.
The case `caption`, a half-transparent line of text across the middle, is run on the three videos.
"""

import json
import subprocess
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from scenes import CACHE, DATA, SCENES, print_table

import pairpick

CASES = ("clean", "overlay", "bonnet", "eyepiece", "burst", "brackets", "bands", "caption")
VIDEOS = "university", "courthouse", "office"


def capture_case(*arguments: object) -> bytes:
    return subprocess.check_output([sys.executable, DATA / "capture-case", *map(str, arguments)])


def rewritten(scene: str, case: str) -> Path:
    if not ((folder := CACHE / scene / case) / "shots.txt").exists():
        capture_case("make", case.replace("caption", "clean"), SCENES[scene].images.parent, folder)
        for path in (folder / "images").iterdir() if case == "caption" else ():
            photo = Image.open(path).convert("RGBA")
            text, font = Image.new("RGBA", photo.size), ImageFont.load_default(photo.height // 10)
            middle, words = (photo.width / 2, photo.height / 2), "PREVIEW COPY (c) STUDIO 2026"
            ImageDraw.Draw(text).text(middle, words, (255, 255, 255, 128), font, "mm")
            Image.alpha_composite(photo, text).convert("RGB").save(path, quality=92)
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
    on_videos = [(scene, case) for scene in VIDEOS for case in ("clean", "caption")]
    runs = [(s, case) for s in ("lewis", "courthouse") for case in CASES[:-1]] + on_videos
    print_table(
        ["Scene", "Case", "Useful", "Strong", "With look-alikes", "Inside", "Groups"],
        (measure(*run) for run in dict.fromkeys(runs) if run[1] in (sys.argv[1:] or CASES)),
    )
