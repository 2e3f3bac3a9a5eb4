import os
from pathlib import Path
from typing import NamedTuple

import pytest
from commands import ok, pairs_in, unordered
from hypothesis import settings
from pictures import strip

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


class Scene(NamedTuple):
    images: Path
    index: Path
    labels: Path
    truth: set


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def data():
    if "PAIRPICK_TEST_DATA" not in os.environ:
        pytest.skip("needs real photos in PAIRPICK_TEST_DATA")
    return Path(os.environ["PAIRPICK_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, ok("demo", "-o", folder)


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
def alexnet_weights(tmp_path_factory):
    """A file in the layout of torchvision's, with random values that keep a photo's contrast."""
    import torch
    import torchvision

    torch.manual_seed(0)
    tensors = torchvision.models.alexnet().state_dict()
    for tensor in tensors.values():
        torch.nn.init.kaiming_normal_(tensor) if tensor.ndim > 1 else tensor.zero_()
    path = tmp_path_factory.mktemp("weights") / "alexnet.pth"
    torch.save(tensors, path)
    return path
