"""pairpick's speed beside COLMAP's vocabulary tree and an hloc-style baseline, in one run.

usage: scripts/benchmark speed [PLOT.png]
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from colmap_runs import mixed_features, vocabulary_tree
from matplotlib.figure import Figure
from PIL import Image
from scenes import CACHE, DATA, SCENES, mean_yield, mixed_folder, print_table
from timing import Cost, run_pairpick, run_python

PEERS = Path(__file__).with_name("peers.py")
LARGE_PHOTOS = 200
TREE = "COLMAP vocabulary tree"


def large_folder() -> Path:
    """Distinct 10-megapixel JPEGs: the full-size photos, each time rolled by another offset."""
    folder, random = CACHE / "large", np.random.default_rng(0)
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=CACHE))
        sources = [np.asarray(Image.open(p)) for p in sorted(DATA.glob("photos/full-size/*"))]
        for number in range(LARGE_PHOTOS):
            source = sources[number % len(sources)]
            rolled = np.roll(source, random.integers(source.shape[:2]), (0, 1))
            Image.fromarray(rolled).save(partial / f"{number:03}.jpg", quality=90)
        os.replace(partial, folder)
    return folder


def processor() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    name = re.findall(r"model name\s*: (.*)", facts)[0]
    return f"{name}, {'with' if 'bf16' in facts else 'without'} bfloat16"


def start_up(scratch: Path) -> tuple[float, float]:
    """Median CPU seconds of `pairs` on ten new photos, and of importing torch."""
    costs = []
    for name, scene in list(SCENES.items())[:5]:
        (folder := scratch / name).mkdir()
        for photo in scene.names()[:10]:
            shutil.copyfile(scene.images / photo, folder / photo)
        ours = run_pairpick("pairs", folder, "-o", folder.with_suffix(".txt"))
        costs.append((ours.cpu, run_python("-c", "import torch").cpu))
    return tuple(np.median(costs, axis=0))


def draw(points: dict[str, tuple[float, float]], path: str) -> None:
    axes = (figure := Figure((6.4, 4), layout="constrained")).subplots()
    for name, point in points.items():
        axes.plot(*point, "o", color="C0" if name.startswith("pairpick") else "grey")
        axes.annotate(name, point, (7, -3), textcoords="offset points")
    longest = max(seconds for seconds, _ in points.values())
    axes.set(xlabel="Wall time (s)", ylabel="Mean yield", xlim=(0, 1.5 * longest), ylim=(0.6, 1))
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def main(scratch: Path, plot: str) -> None:
    images, tree, large = mixed_folder(), vocabulary_tree(), large_folder()
    run_pairpick("demo", "--no-mapping", "-o", scratch / "demo")  # so that none pays for a download
    ours, torch = start_up(scratch)
    print(f"On {processor()}")
    print(f"Ten photos: {ours:.2f} CPU s, against {torch:.2f} to import torch: {ours / torch:.2f}")
    lists = [scratch / f"{number}.txt" for number in range(4)]
    pairing = run_python(PEERS, "tree", mixed_features(), tree, lists[0])
    costs: dict[str, Cost] = {
        TREE: pairing._replace(wall=float(pairing.output.split("seconds")[1].split()[0])),
        "hloc-style baseline": run_python(PEERS, "hloc", images, lists[1]),
        "pairpick --no-rerank": run_pairpick("pairs", images, "-o", lists[2], "--no-rerank"),
        "pairpick": run_pairpick("pairs", images, "-o", lists[3]),
    }
    yields = dict(zip(costs, map(mean_yield, lists), strict=True))
    print_table(
        ["Method", "Wall (s)", "CPU (s)", "Peak memory (GB)", "Mean yield"],
        ([name, *cost[:3], yields[name]] for name, cost in costs.items()),
    )
    draw({name: (cost.wall, yields[name]) for name, cost in costs.items()}, plot)
    index, first = f"{lists[3]}.pairpick", costs["pairpick"]
    ratios = {
        "pairpick / the tree's pairing alone": (first, costs[TREE]),
        "Large photos: baseline / --no-rerank": (
            run_python(PEERS, "hloc", large, scratch / "large-baseline.txt"),
            run_pairpick("pairs", large, "-o", scratch / "large.txt", "--no-rerank"),
        ),
        "Rerun / first run": (run_pairpick("pairs", images, "-o", lists[3]), first),
        "export / first run": (run_pairpick("export", index, "-o", scratch / "again.txt"), first),
        "info / first run": (run_pairpick("info", index), first),
    }
    print_table(
        ["Wall times", "Seconds", "Ratio"],
        (
            [name, f"{a.wall:.2f} / {b.wall:.2f}", a.wall / b.wall]
            for name, (a, b) in ratios.items()
        ),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1] if sys.argv[1:] else str(CACHE / "yield-against-time.png"))
