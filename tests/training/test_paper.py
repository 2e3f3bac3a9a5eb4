import csv
import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from commands import attempt, exported, in_new_process, ok, refused, snapshot
from pictures import copy_of, mural, save
from PIL import Image

import pairpick
from pairpick import Recipe
from pairpick.core.recipes import RECIPES
from pairpick.core.results import silent
from pairpick.embedding.networks import find_network
from pairpick.evaluation.labels import Sample
from pairpick.training.paper import epochs
from pairpick.training.paper.fc7 import load_network
from pairpick.training.paper.pairs import Batch, sides, split_scene, views
from pairpick.training.paper.siamese import Siamese, contrastive_loss, distances, make_optimiser
from pairpick.training.scenes import SceneSource, load_scene

PAPER = RECIPES["paper"]
KILL_AT_THIRD_STEP = """
import os, signal
from pairpick.training.paper import epochs, siamese
epochs.SAVE_SECONDS, steps, loss = 0, [], siamese.Siamese.loss
def dying(*arguments):
    steps.append(0)
    if len(steps) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return loss(*arguments)
siamese.Siamese.loss = dying
"""


@pytest.fixture(scope="module")
def scene(pan):
    return load_scene(SceneSource(pan.images, pan.labels), silent)


@pytest.fixture
def alexnet(alexnet_weights):
    return epochs.starting_network(find_network("alexnet", [alexnet_weights]), PAPER, seed=0)


def test_the_loss_and_its_gradient_follow_the_formula():
    a = torch.tensor([[3.0, 4], [3, 4], [6, 8], [0, 0], [0, 0]], requires_grad=True)
    labels = torch.tensor([1.0, 0, 0, 1, 0])
    loss = contrastive_loss(distances(a, torch.zeros(5, 2)), labels, margin=7)
    loss.backward()
    assert loss.item() == pytest.approx((25 / 2 + 4 / 2 + 0 + 0 + 49 / 2) / 5)
    # l·(a − b) for a match; −(m − D)·(a − b) / D for another pair inside the margin.
    expected = torch.tensor([[3, 4], [-1.2, -1.6], [0, 0], [0, 0], [0, 0]]) / 5
    torch.testing.assert_close(a.grad, expected)


def test_the_papers_network_and_rates(alexnet):
    optimiser = make_optimiser(alexnet, PAPER)
    fc7, rest = optimiser.param_groups
    assert isinstance(optimiser, torch.optim.Adadelta)
    assert (fc7["lr"], rest["lr"], PAPER.epochs) == (1e-5, 1e-6, 10)
    assert [tuple(p.shape) for p in fc7["params"]] == [(4096, 4096), (4096,)]
    assert sum(p.numel() for p in fc7["params"] + rest["params"]) == 57_003_840


def test_sampling_ratios_and_validation_photos_stay_apart(courtyard):
    scene = load_scene(SceneSource(courtyard.images, courtyard.labels), silent)
    split = split_scene(scene, replace(PAPER, validation=0.3), np.random.default_rng(0))
    negatives, positives = np.bincount(split.training.labels)
    assert negatives == round(1.5 * positives) and split.validation.labels.mean() == 0.5
    assert not set(np.ravel(split.training[:2])) & set(np.ravel(split.validation[:2]))


def test_a_grey_photo_makes_its_partner_grey(pan, tmp_path):
    images = copy_of(pan.images, tmp_path, 3)
    save(Image.open(images / "f00.jpg").convert("L"), images / "f00.jpg")
    scene = load_scene(SceneSource(images, None), silent)
    inputs = np.array(list(views(scene, *sides(scene, Sample([0, 1], [1, 2], [1, 1])))))
    assert inputs.shape == (4, 227, 227, 3)
    assert (np.ptp(inputs, axis=3).max((1, 2)) == 0).tolist() == [True, False, True, False]


@pytest.mark.slow
def test_a_few_steps_pull_positives_in_and_push_negatives_out(scene, alexnet):
    recipe = replace(PAPER, fc7_rate=3e-3, trunk_rate=3e-4)
    siamese, optimiser = Siamese(alexnet, "cpu"), make_optimiser(alexnet, recipe)
    pairs = Sample(np.array([0, 10, 0, 1]), np.array([1, 11, 10, 11]), np.array([1, 1, 0, 0]))
    batch = Batch(split_scene(scene, recipe, np.random.default_rng(0)), pairs)
    before = siamese.measure(scene, pairs, "")
    for _ in range(6):
        optimiser.zero_grad()
        siamese.loss(batch, 2 * before.mean().item()).backward()
        optimiser.step()
    change = siamese.measure(scene, pairs, "") - before
    assert (change[:2] < 0).all() and (change[2:] > 0).all()


def test_the_margin_is_twice_the_mean_starting_distance(pan, scene, tmp_path):
    recipe, path = replace(PAPER, epochs=0), tmp_path / "start"
    state = epochs.run_epochs(
        [SceneSource(pan.images, pan.labels)], path, find_network("resnet18"), recipe
    )
    pairs = split_scene(scene, recipe, np.random.default_rng(0)).training
    with torch.no_grad():
        vectors = load_network(path)(torch.tensor(scene.pixels).permute(0, 3, 1, 2) / 255)
    apart = (vectors[pairs.a] - vectors[pairs.b]).norm(dim=1)
    assert vectors.shape == (12, 4096)
    assert state.margin == pytest.approx(2 * apart.mean().item(), rel=0.01)


@pytest.mark.slow
def test_photos_held_out_for_validation_leave_no_trace_in_the_weights(pan, scene, tmp_path):
    recipe = Recipe.named("paper", epochs=1, max_positives=3, fc7_rate=1, validation=0.5)
    split = split_scene(scene, recipe, np.random.default_rng(0))
    seen, held = split.training.a[0], split.validation.a[0]

    def weights(name, replaced=None, seed=0):
        images = copy_of(pan.images, tmp_path / name)
        if replaced is not None:
            save(mural(99), images / f"f{replaced:02}.jpg")
        options = pairpick.TrainOptions(labels=pan.labels, seed=seed, device="cpu")
        pairpick.train(images, tmp_path / f"{name}.model", options, recipe=recipe)
        return load_network(tmp_path / f"{name}.model").fc7.weight

    first = weights("first")
    assert torch.equal(first, weights("held", held))
    assert not torch.equal(first, weights("seen", seen))
    assert not torch.equal(first, weights("reseeded", seed=1))


@pytest.mark.slow
def test_the_papers_whole_path(pan, tmp_path, alexnet_weights):
    labels, model, index = tmp_path / "labels.txt", tmp_path / "fc7.safetensors", tmp_path / "index"
    before = snapshot(pan.images.parent)
    ok("labels", pan.images, "--source", "bow", "-o", labels)
    paper = "--init", "alexnet", "--weights", alexnet_weights, "--labels", labels, "--batch", 32
    flags = *paper, "--max-positives", 6
    images = copy_of(pan.images, tmp_path / "unlabelled")
    log = ok("train", images, "-o", model, "--recipe", "paper", "--epochs", 1, *flags).err
    assert "Epoch 1: loss" in log
    ok("build-index", images, "-o", index, "--model", model, "--device", "cpu")
    found = ok("query", index, pan.images / "f05.jpg", "--json").out.splitlines()
    assert json.loads(found[0])["image"] == "f05.jpg"
    assert all(frozenset(p) in pan.truth for p in exported(index, tmp_path / "pairs", "-k", 1))
    ok("build-index", images, "-o", index, "--device", "cpu", "--no-rerank")
    ok("evaluate", index, "--truth", labels, "-o", tmp_path / "plots")

    # Unfitted, the distance that `evaluate` reports is the one that training took, raw or unit.
    rows = list(csv.reader((tmp_path / "plots" / "scores.csv").read_text().splitlines()))[1:]
    pairs = Sample(*np.array([[int(a[1:3]), int(b[1:3]), 0] for a, b, *_ in rows]).T)
    siamese, scene = (
        Siamese(load_network(model), "cpu"),
        load_scene(SceneSource(images, None), silent),
    )
    trained = siamese.measure(scene, pairs, "")
    np.testing.assert_allclose([float(row[3]) for row in rows], trained, rtol=1e-3)
    assert snapshot(pan.images.parent) == before and snapshot(images) == snapshot(pan.images)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_checkpoint(pan, tmp_path):
    train = (
        "train",
        pan.images,
        "--recipe",
        "paper",
        "--epochs",
        1,
        "--batch",
        3,
        "--max-positives",
        5,
        "-o",
    )
    same_rounding = f"import torch; torch.set_num_threads({torch.get_num_threads()})"
    killed = in_new_process(*train, tmp_path / "resumed", before=same_rounding + KILL_AT_THIRD_STEP)
    assert killed.status == -signal.SIGKILL
    other = attempt(*train, tmp_path / "resumed", "--seed", 5)
    assert other.status == 1 and "other photos or settings" in other.err
    assert "Resuming after epoch 0, step 2" in ok(*train, tmp_path / "resumed").err
    ok(*train, tmp_path / "clean")
    files = snapshot(tmp_path)
    assert files == dict.fromkeys(["resumed", "clean"], files["clean"])


def test_training_refuses_what_would_be_lost_or_wrong(pan, tmp_path):
    assert "not a checkpoint" in refused("train", pan.images, "-o", pan.labels)
    assert "inside the photo folder" in refused("train", pan.images, "-o", pan.images / "model")
    future = json.dumps({"format_version": 99})
    safetensors.numpy.save_file({}, tmp_path / "future", {"pairpick": future})
    flags = "-o", tmp_path / "index", "--model", tmp_path / "future"
    assert "upgrade pairpick" in refused("build-index", pan.images, *flags)
