"""Test and time every GPU path against the CPU, on made-up data.

usage: gpu_paths.py [cuda|mps|cpu]

It needs the default networks' weights, cached or to download. Without FAISS, its rows are left
out. With `cpu`, the torch code runs on the processor, which tests the script and that code, but no
GPU. Exits with 1 if any path disagrees, or if a check passes a result that was spoilt.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.spatial.distance import pdist

import pairpick
from pairpick.comparison import check
from pairpick.comparison.bank import compact
from pairpick.core.records import DESCRIPTION_VERSION, THUMBNAIL_AREAS
from pairpick.demo.scene import render_scene
from pairpick.embedding.networks import Network, find_network
from pairpick.embedding.runner import runner_for
from pairpick.geometry.linear import unit
from pairpick.photos.features import find_features, grey_thumbnail
from pairpick.photos.projection import fit_projection
from pairpick.ranking.searching import HeldVectors
from pairpick.runtime.devices import choose_device
from pairpick.sfm.matching.descriptors import match, match_in_torch
from pairpick_index import Array, torch_search

AGREEMENT = 0.97  # half precision and approximate search each cost a little
VECTORS, WIDTH, K = 20_000, 128, 10
# These are timed with their start, as a user meets them. The others first run once, untimed.
WHOLE_COMMANDS = {"Training", "build-index and query", "pairs", "reconstruct"}
# A name; the work on the CPU and on the device; and the share of their results that agree.
Comparison = tuple[str, Callable[[], Array], Callable[[], Array], Callable[[Array, Array], float]]


def shared_rows(a: Array, b: Array) -> float:
    return float((a[:, :, None] == b[:, None, :]).any(2).mean())


def same_photos(a: Array, b: Array) -> float:
    """The share of rows that are nearest to their own counterpart, and near it.

    What all photos share is taken off first, since any two raw vectors have a cosine near 1.
    """
    a, b = (unit((rows - rows.mean(0)).reshape(len(rows), -1)) for rows in (a, b))
    cosines = a @ b.T
    return float(np.mean((cosines.argmax(1) == np.arange(len(a))) & (cosines.diagonal() > 0.9)))


def on_both(
    work: Callable[[str], Array], device: str
) -> tuple[Callable[[], Array], Callable[[], Array]]:
    """The work on the CPU and on `device`. If that is the CPU too, `timed` runs it only once."""
    on = {own: partial(work, own) for own in ("cpu", device)}
    return on["cpu"], on[device]


def embedding(model: Network, output: str, photos: list[Array], device: str) -> Comparison:
    pixels = [cv2.resize(photo, (model.side,) * 2) for photo in photos]

    def outputs(on: str) -> Array:
        return runner_for(model, on).run(pixels)[output]

    return f"{model.name}: {output}", *on_both(outputs, device), same_photos


def pair_checks(photos: list[Array], device: str) -> Comparison:
    area = THUMBNAIL_AREAS[DESCRIPTION_VERSION]
    features = [find_features(grey_thumbnail(photo, area)) for photo in photos]
    projection = fit_projection(np.concatenate([found.descriptors for found in features]))
    slots = np.stack([compact(found, projection) for found in features])
    a, b = np.triu_indices(len(photos), 1)
    return (
        "Pair checks",
        lambda: check.check_pairs(slots, a, b).checks,
        lambda: check.check_pairs(slots, a, b, device=device).checks,
        lambda one, other: float(np.isclose(one, other, rtol=0.05, atol=0.5).mean()),
    )


def matching(vectors: Array, device: str) -> Comparison:
    a, b = vectors[:3000], vectors[1500:4500]
    return (
        "Feature matching",
        lambda: match(a, b),
        lambda: match_in_torch({0: a, 1: b}, [(0, 1)], device)[0],
        lambda one, other: float(np.isin(one @ (1, len(a)), other @ (1, len(a))).mean()),
    )


def searches(vectors: Array, device: str) -> Iterator[Comparison]:
    yield (
        "Search in torch",
        lambda: torch_search.search(vectors, vectors, K, "cpu").ids,
        lambda: torch_search.search(vectors, vectors, K, device).ids,
        shared_rows,
    )
    if device == "cuda" and find_spec("faiss"):
        yield from (in_faiss(vectors, kind) for kind in ("exact", "ivf", "compressed"))
        yield held(vectors)


def in_faiss(vectors: Array, kind: str) -> Comparison:
    from pairpick_index.search import search

    def found(device: str) -> Array:
        result = search(vectors, vectors, K, kind, gpu=device == "cuda")
        return result.neighbours.ids if result.device == device else result.neighbours.ids * 0 - 1

    return f"FAISS, {kind}", lambda: found("cpu"), lambda: found("cuda"), shared_rows


def held(vectors: Array) -> Comparison:
    among = np.arange(len(vectors)) % 50 > 0
    both = {device: HeldVectors(vectors, device) for device in ("cpu", "cuda")}

    def found(device: str) -> Array:
        ids = both[device].nearest(vectors[:256], K, among).ids
        return ids if both[device].device == device else ids * 0 - 1

    return "FAISS, an open index", lambda: found("cpu"), lambda: found("cuda"), shared_rows


def commands(images: Path, device: str) -> Iterator[Comparison]:
    """Each with no other flag, in a new folder."""

    def run(on: str, *words: object) -> str:
        command = [sys.executable, "-m", "pairpick", *map(str, words), "--device", on, "-q"]
        return subprocess.check_output(command, text=True)

    def fresh() -> Path:
        return Path(tempfile.mkdtemp(dir=images.parent), "out")

    def answers(on: str) -> Array:
        run(on, "build-index", images, "-o", index := fresh())
        rows = map(json.loads, run(on, "query", index, images, "-k", 3, "--json").splitlines())
        return np.array([f"{row['query']} {row['image']}" for row in rows])

    def pairs(on: str) -> Array:
        run(on, "pairs", images, "-o", listed := fresh(), "-k", 3)
        return np.array(listed.read_text().splitlines())

    def centres(on: str) -> Array:
        poses = json.loads(run(on, "reconstruct", images, "-o", fresh(), "--json"))["poses"]
        return pdist([pose["centre"] for pose in poses])

    def most_shared(one: Array, other: Array) -> float:
        """A tenth may differ, since near ties fall either way."""
        return min(1, len(np.intersect1d(one, other)) / max(len(one), len(other)) / 0.9)

    def same_shape(one: Array, other: Array) -> float:
        same = len(one) == len(other)
        return same and float(np.isclose(one / one.mean(), other / other.mean(), atol=0.03).mean())

    for name, work, agreeing in (
        ("build-index and query", answers, most_shared),
        ("pairs", pairs, most_shared),
        ("reconstruct", centres, same_shape),
    ):
        yield name, *on_both(work, device), agreeing


def training(model: Network, scene: Path, device: str) -> Comparison:
    def loss(on: str) -> Array:
        options = pairpick.TrainOptions(weights=model.files, device=on)
        recipe = pairpick.Recipe.named("paper", epochs=1, max_positives=4)
        trained = pairpick.train(scene, scene.with_name(on), options, recipe=recipe)
        return np.array([trained.history[-1]["loss"]])

    return "Training", *on_both(loss, device), lambda a, b: float(abs(b / a - 1)[0] < 0.2)


def comparisons(scratch: Path, device: str) -> Iterator[Comparison]:
    shares = render_scene(images := scratch / "scene" / "images", keep=16)
    (images.parent / "labels.txt").write_text("".join(f"{a} {b}\n" for a, b in shares))
    photos = [cv2.imread(str(path)) for path in sorted(images.iterdir())]
    random, model = np.random.default_rng(0), find_network("resnet18").as_in(DESCRIPTION_VERSION)
    vectors = random.normal(size=(VECTORS // 40, WIDTH)).repeat(40, 0)
    vectors = random.permutation(vectors + 0.5 * random.normal(size=vectors.shape)).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    yield embedding(model, "embedding", photos, device)
    for output in ("embedding", "patches"):
        yield embedding(
            find_network("dinov2-small").as_in(DESCRIPTION_VERSION), output, photos, device
        )
    yield pair_checks(photos, device)
    yield matching(vectors, device)
    yield from searches(vectors, device)
    yield training(model, images.parent, device)
    yield from commands(images, device)


@cache
def timed(work: Callable[[], Any], warmed: bool) -> tuple[Any, float]:
    if warmed:
        work()  # the first call loads weights and compiles kernels
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def spoilt(result: Array) -> Array:
    """Half of its rows, each twice; or twice a single number."""
    return result[np.arange(len(result)) // 2] if len(result) > 1 else 2 * result


def main(scratch: Path, device: str) -> bool:
    print(f"| Path | CPU (s) | {device} (s) | Ratio | Agreeing |\n" + "|---" * 5 + "|")
    shares = []
    for name, on_cpu, on_device, agreeing in comparisons(scratch, device):
        warmed = name not in WHOLE_COMMANDS
        (expected, slow), (found, quick) = timed(on_cpu, warmed), timed(on_device, warmed)
        if agreeing(expected, spoilt(found)) >= AGREEMENT:
            sys.exit(f"The check of {name} passes a wrong result, so it shows nothing.")
        shares.append(share := agreeing(expected, found))
        print(f"| {name} | {slow:.3f} | {quick:.3f} | {quick / slow:.3f} | {share:.3f} |")
    return min(shares) >= AGREEMENT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder), choose_device(sys.argv[1] if sys.argv[1:] else "cuda")))
