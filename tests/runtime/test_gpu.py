"""Whole commands on a GPU against the CPU. test_search.py has the single stages."""

import numpy as np
import pytest
from commands import exported, ok, unordered

import pairpick
from pairpick.store.catalog import read_index

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("model", ["resnet18", "dinov2-small"])
def test_a_build_on_the_gpu_agrees_with_the_cpu(courtyard, tmp_path, model):
    vectors, pairs = [], []
    for device in ("cpu", "cuda"):
        index = tmp_path / device
        ok("build-index", courtyard.images, "-o", index, "--device", device, "--model", model)
        assert pairpick.info(index).device == device
        vectors.append(read_index(index).vectors())
        pairs.append(unordered(exported(index, tmp_path / "pairs.txt", "-k", 4)))
    # Each build fits its own fc7, whose axes may differ in sign, so the cosines are compared.
    np.testing.assert_allclose(*(own @ own.T for own in vectors), atol=0.05)
    assert len(pairs[0] & pairs[1]) > 0.95 * len(pairs[0])


@pytest.mark.parametrize("command", ["train", "train-overlap"])
def test_training_on_the_gpu_has_the_cpus_loss(pan, tmp_path, command):
    losses = []
    for device in ("cpu", "cuda"):
        flags = "-o", tmp_path / device, "--epochs", 1, "--device", device
        flags += ("--recipe", "paper") * (command == "train")
        log = ok(command, pan.images, *flags).err
        assert f"on {device}" in log
        losses.append(float(log.split("Epoch 1: loss ")[1].split(",")[0]))
    assert losses[1] == pytest.approx(losses[0], rel=0.2)
