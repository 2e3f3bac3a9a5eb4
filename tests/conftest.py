import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from commands import Result, ok, pairs_in, unordered
from filelock import FileLock
from hypothesis import settings
from pictures import as_stored, exif_with, render, save, strip
from PIL import Image

from pairpick.demo.scene import paint, photograph
from pairpick.runtime.helper import torch_kept

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


class Scene(NamedTuple):
    images: Path
    index: Path
    labels: Path
    truth: set


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("program")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def warm_network():
    """As an open index would, keep torch loaded between calls: each start takes seconds."""
    with torch_kept():
        yield


@pytest.fixture(scope="session")
def data():
    if "PAIRPICK_TEST_DATA" not in os.environ:
        pytest.skip("needs real photos in PAIRPICK_TEST_DATA")
    return Path(os.environ["PAIRPICK_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Fills a named folder for whichever test process asks first; the others share it."""
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def filled(name, fill):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                (root / f"{name}.done").write_text(json.dumps(fill(root / name)))
        return root / name, json.loads((root / f"{name}.done").read_text())

    return filled


@pytest.fixture(scope="session")
def demo(once):
    folder, result = once("demo", lambda folder: ok("demo", "-o", folder, "--no-mapping"))
    return folder, Result(*result)


@pytest.fixture(scope="session")
def courtyard(demo):
    """The demo's 48 photos. Tests must not change them."""
    folder, labels = demo[0], demo[0] / "verified.txt"
    return Scene(folder / "images", folder / "index", labels, unordered(pairs_in(labels)))


@pytest.fixture(scope="session")
def pan(tmp_path_factory):
    """Twelve small frames, of which those up to three apart overlap well."""
    folder, names = tmp_path_factory.mktemp("pan"), [f"f{n:02}.jpg" for n in range(12)]
    ok("build-index", strip(folder / "images", names, step=80), "-o", folder / "index")
    truth = [(a, b) for n, a in enumerate(names) for b in names[n + 1 : n + 4]]
    (folder / "labels.txt").write_text("".join(f"{a} {b} 50\n" for a, b in truth))
    return Scene(folder / "images", folder / "index", folder / "labels.txt", unordered(truth))


@pytest.fixture(scope="session")
def alexnet_weights(once):
    """A file in the layout of torchvision's, with random values that keep a photo's contrast."""

    def write(folder):
        import torch
        import torchvision

        torch.manual_seed(0)
        with torch.device("meta"):
            shapes = {k: v.shape for k, v in torchvision.models.alexnet().state_dict().items()}
        tensors = {name: torch.zeros(shape) for name, shape in shapes.items()}
        for tensor in (tensor for tensor in tensors.values() if tensor.ndim > 1):
            torch.nn.init.kaiming_normal_(tensor)
        torch.save(tensors, folder / "alexnet.pth")

    return once("weights", write)[0] / "alexnet.pth"


@pytest.fixture(scope="session")
def small(once):
    """Six small photos in `images`, their project in `out`, and two further ones in `more`."""

    def build(folder):
        for number, pixels in enumerate(render(8)[1]):
            path = folder / ("more" if number in (2, 7) else "images") / f"{number}.jpg"
            save(Image.fromarray(pixels).reduce(2), path, quality=95)
        ok("reconstruct", folder / "images", "-o", folder / "out", "--splat", "--max-features", 500)

    return once("small", build)[0]


@pytest.fixture(scope="session")
def built(once):
    """Eight photos in `images`, one of them stored sideways, and their model in `out`."""

    def build(folder):
        for number, pixels in enumerate(render(8)[1]):
            orientation = 6 if number == 3 else 1
            photo = as_stored(Image.fromarray(pixels), orientation)
            path = folder / "images" / "day 1" / f"v.{number}.jpg"
            save(photo, path, quality=95, exif=exif_with(orientation))
        save(Image.new("RGB", (640, 480)), folder / "images" / "cap.jpg")
        (folder / "images" / "empty.jpg").touch()
        return ok(
            "reconstruct", folder / "images", "-o", folder / "out", "--splat", "--max-features", 700
        ).err

    return once("built", build)


@pytest.fixture(scope="session")
def two_scenes(once):
    """Six photos of one courtyard and four of another, their project, and a fifth in `late.jpg`."""

    def build(folder):
        (cameras, photos), random = render(6), np.random.default_rng(5)
        walls = np.concatenate([paint(random) for _ in range(6)])
        made = {f"images/a/{n}.jpg": pixels for n, pixels in enumerate(photos)}
        names = [*(f"images/b/{n}0.jpg" for n in range(1, 5)), "late.jpg"]
        cameras = [cameras[n] for n in (0, 2, 3, 5, 4)]
        made |= {name: photograph(own, walls) for name, own in zip(names, cameras, strict=False)}
        for name, pixels in made.items():
            save(Image.fromarray(pixels).reduce(2), folder / name, quality=95)
        ok("reconstruct", folder / "images", "-o", folder / "out", "--max-features", 600)

    return once("two-scenes", build)[0]
