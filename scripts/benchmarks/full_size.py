"""`pairpick reconstruct`, with no flags, on captures as they came off the camera.

Each of seven is run beside COLMAP's own way.

PAIRPICK_CAPTURES names a folder in which the data's `get-capture` has laid out each capture.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from scenes import DATA, capture, print_table, score_capture
from timing import Cost, run_pairpick, run_python

from pairpick.colmap.database import open_database

SEVEN = ("brighton", "fountain", "castle19", "banana", "monstree", "boruszyn", "rebar")


def reconstruct(folder: Path, out: Path, *flags: str) -> tuple[Cost, dict[str, Any]]:
    cost = run_pairpick(
        "reconstruct", folder / "images", "-o", out, "--json", *flags, statuses=(0, 3)
    )
    return cost, json.loads(cost.output)


def verdict(said: dict[str, Any]) -> str:
    checks = ", ".join(dict.fromkeys(reason["check"] for reason in said["reasons"]))
    return said["verdict"] + (f" ({checks})" if checks else "")


def set_aside(said: dict[str, Any], out: Path) -> str:
    with open_database(out / "database.db") as database:
        verified = sum(len(pair.inliers) > 0 for pair in database.tried_pairs())
    return f"{len(said['look_alikes']['pairs'])} of {verified}"


def peer(scratch: Path) -> None:
    costs: list[tuple[Cost, Cost]] = []

    def compare(name: str) -> list[object]:
        ours, said = reconstruct(capture(name), scratch / name)
        theirs = run_python(
            DATA / "colmap-way", capture(name) / "images", scratch / "colmap" / name
        )
        costs.append((ours, theirs))
        scores = [
            score_capture(capture(name), out / name / "sparse/0")
            for out in (scratch, scratch / "colmap")
        ]
        keys = "registered", "points", "weakest", "camera_mm", "gps_m"
        both = [
            ", ".join(str(score[key]) for score in scores) if key in scores[0] else ""
            for key in keys
        ]
        rest = verdict(said), set_aside(said, scratch / name), said["frame"]["gps_error"] or ""
        return [name, said["photos"], *both, f"{ours.cpu:.0f}, {theirs.cpu:.0f}", *rest]

    header = (
        "Capture Photos Registered Points Weakest camera_mm gps_m CPU Verdict Aside As-it-stands"
    )
    print_table(header.split(), map(compare, SEVEN))
    for field, total in (("cpu", sum), ("wall", sum), ("memory", max)):
        ours, theirs = (
            total(getattr(cost, field) for cost in side) for side in zip(*costs, strict=True)
        )
        print(f"{field}: {ours:.2f} against {theirs:.2f}, or {ours / theirs:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        peer(Path(temporary))
