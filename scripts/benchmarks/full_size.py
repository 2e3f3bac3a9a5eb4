"""`pairpick reconstruct`, with no flags, on captures as they came off the camera.

usage: scripts/benchmark full_size PART...

  peer     seven captures, each beside COLMAP's own way
  lenses   panoramas, a fisheye, a zoom, shrunk photos, and the models that must not pass for good
  large    the whole of seneca, and dorm against its first tenth
  mappers  COLMAP's three mappers on dorm's matches
  judge    the share of the time that goes to look-alikes

PAIRPICK_CAPTURES names a folder in which the data's `get-capture` has laid out each capture.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import pycolmap
from scenes import DATA, POSED, SCENES, capture, print_table, score_capture, score_model
from timing import Cost, run_pairpick, run_python

import pairpick
from pairpick.colmap.database import open_database
from pairpick.judging.judge import judge

SEVEN = ("brighton", "fountain", "castle19", "banana", "monstree", "boruszyn", "rebar")
MAPPER_SECONDS = 200  # of CPU time; a mapper that takes more has lost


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


def lenses(scratch: Path) -> None:
    sources = {"flat": DATA / "captures/flat", "garfield": capture("garfield")}
    made = {
        "fisheye": sources["flat"],
        "zoom": capture("fountain"),
        "spin": capture("fountain"),
        "shrunk": capture("boruszyn"),
    }
    for case, source in made.items():
        run_python(DATA / "lens-case", case, source, sources.setdefault(case, scratch / case))

    def row(case: str, *flags: str) -> list[object]:
        out = Path(tempfile.mkdtemp(dir=scratch))
        said = reconstruct(sources[case], out, *flags)[1]
        posed = (sources[case] / "poses.txt").exists()
        scores = score_model(sources[case], out / "sparse/0") if posed else {}
        registered = f"{said['registered']} of {said['photos']}"
        return [
            " ".join([case, *flags]),
            registered,
            scores.get("right", ""),
            scores.get("auc", ""),
            verdict(said),
            set_aside(said, out),
            said["cameras"][0],
        ]

    runs = [(case,) for case in ("flat", "fisheye", "zoom", "shrunk", "spin", "garfield")]
    given = [("fisheye", "--camera-model", "OPENCV_FISHEYE"), ("zoom", "--cameras", "single")]
    given += [(case, "--camera-model", "SIMPLE_RADIAL") for case in ("flat", "fisheye")]
    print_table(
        ["Case", "Registered", "Right", "AUC", "Verdict", "Aside", "Camera"],
        (row(*run) for run in [*runs, *given]),
    )


def large(scratch: Path) -> None:
    (scratch / "tenth/images").mkdir(parents=True)
    for path in sorted((capture("dorm") / "images").iterdir())[:46]:
        shutil.copyfile(path, scratch / "tenth/images" / path.name)
    folders = {
        "dorm's first 46": scratch / "tenth",
        "dorm": capture("dorm"),
        "seneca at 800 px": SCENES["seneca"].images.parent,
        "seneca": capture("seneca"),
    }

    def row(name: str) -> list[object]:
        cost, said = reconstruct(folders[name], scratch / "out" / name)
        scores = score_capture(folders[name], scratch / "out" / name / "sparse/0")
        figures = [scores.get(key, "") for key in ("photos", "registered", "points", "gps_m")]
        rest = verdict(said), set_aside(said, scratch / "out" / name)
        return [
            name,
            *figures,
            said["frame"]["gps_error"] or "",
            round(cost.wall),
            round(cost.cpu),
            cost.memory,
            *rest,
        ]

    header = "Capture Photos Registered Points gps_m As-it-stands Wall CPU GB Verdict Aside"
    print_table(header.split(), map(row, folders))


def mappers(scratch: Path) -> None:
    if not (project := scratch / "out/dorm").exists():
        reconstruct(capture("dorm"), project)
    images, database = capture("dorm") / "images", project / "database.db"

    def row(name: str) -> list[object]:
        out, copy = scratch / name, shutil.copy(database, scratch / f"{name}.db")
        code = (
            "import pycolmap, resource; pycolmap.logging.minloglevel = 3;"
            f"resource.setrlimit(resource.RLIMIT_CPU, 2 * [{MAPPER_SECONDS}]);"
            f"pycolmap.{name}_mapping({str(copy)!r}, {str(images)!r}, {str(out)!r})"
        )
        cost = (
            run_pairpick("map", images, "--project", copy, "-o", out)
            if name == "incremental"
            else run_python("-c", code, statuses=(0, -9))
        )
        sizes = [pycolmap.Reconstruction(model).num_reg_images() for model in out.glob("[0-9]*")]
        return [name, round(cost.wall), round(cost.cpu), max(sizes, default="not finished")]

    print_table(
        ["Mapper", "Wall", "CPU", "Registered"], map(row, ("incremental", "global", "hierarchical"))
    )


def judging(scratch: Path) -> None:
    def row(folder: Path) -> list[object]:
        spent = [0.0]

        def timed(*arguments: Any) -> Any:
            start, found = time.perf_counter(), judge(*arguments)
            spent.append(time.perf_counter() - start)
            return found

        with (
            mock.patch("pairpick.sfm.matching.suspects.judge", timed),
            mock.patch("pairpick.ranking.collection.judge", timed),
        ):
            start, result = (
                time.perf_counter(),
                pairpick.reconstruct(folder / "images", scratch / "judged" / folder.name),
            )
        whole = time.perf_counter() - start
        return [folder.name, round(whole), round(sum(spent), 1), sum(spent) / whole, result.verdict]

    folders = POSED["cup"], SCENES["courthouse"].images.parent, capture("brighton")
    print_table(["Scene", "Wall", "Judge", "Share", "Verdict"], map(row, folders))


PARTS: dict[str, Callable[[Path], None]] = {
    "peer": peer,
    "lenses": lenses,
    "large": large,
    "mappers": mappers,
    "judge": judging,
}

if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[1:]) - PARTS.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[1:]:
            PARTS[part](Path(temporary))
