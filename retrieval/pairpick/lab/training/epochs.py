"""Train an fc7 network on scenes, from start or from where a run was killed."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from pairpick.core.errors import PairpickError
from pairpick.core.recipes import Recipe
from pairpick.core.results import Progress, silent
from pairpick.lab.training.fc7 import Fc7Network, Layout, load_network, save_network
from pairpick.lab.training.networks import pretrained
from pairpick.lab.training.pairs import Split, epoch_batches, split_scene
from pairpick.lab.training.resuming import State, discard_state, resume, save_state, working_folder
from pairpick.lab.training.scenes import Source, load_scene, with_bow_labels
from pairpick.lab.training.siamese import Siamese, make_optimiser, starting_margin
from pairpick.lab.training.whitening import Views, warps_a_photo, whiten
from pairpick.networks.models import CHECKPOINT, RESNETS, TRAINABLE, Model, find_model
from pairpick.networks.weights import is_checkpoint, read_weights
from pairpick.runtime import overwriting
from pairpick.runtime.devices import choose_device
from pairpick.runtime.overwriting import require_output

SAVE_SECONDS = 60.0  # the most training that a kill can lose


def identify(model: Model) -> Model:
    """`--init FILE` may also be plain weights, whose layers tell the trunk."""
    if model.name != CHECKPOINT or is_checkpoint(Path(model.files[0])):
        return model
    layers = read_weights(model.files[0])
    resnet = "resnet50" if "layer1.0.conv3.weight" in layers else "resnet18"
    return find_model(
        "alexnet" if "features.0.weight" in layers else resnet, [Path(model.files[0])]
    )


def starting_network(model: Model, recipe: Recipe, seed: int) -> Fc7Network:
    """A checkpoint keeps its own layout, so that training goes on from its distances."""
    if model.name == CHECKPOINT:
        return load_network(Path(model.files[0]))
    if model.name not in TRAINABLE:
        raise PairpickError(f"{model.name} can't be trained; choose {', '.join(TRAINABLE)}.")
    torch.manual_seed(seed)
    layout = Layout(model.name, recipe.unit, recipe.turns, recipe.stages and model.name in RESNETS)
    return Fc7Network(layout, pretrained(model).trunk).eval()


def run_epochs(
    sources: Sequence[Source],
    output: Path,
    model: Model,
    recipe: Recipe,
    *,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda line: None,
) -> State:
    require_output(output, overwriting.CHECKPOINT)
    device = choose_device(device)
    network = starting_network(model, recipe, seed).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    siamese, optimiser = Siamese(network, device), make_optimiser(network, recipe)
    # The AlexNets' fc7 ends in a ReLU, and a checkpoint's has been trained.
    recipe = replace(recipe, whiten=recipe.whiten and model.name in RESNETS)
    with working_folder(output) as folder:
        splits = _load(sources, folder, recipe, seed, progress, tell)
        inputs = (
            [split.scene.digest() for split in splits],
            model.id,
            replace(recipe, epochs=0),
            seed,
        )
        run = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if state := resume(folder, run, network, optimiser):
            tell(f"Resuming after epoch {state.epoch}, step {len(state.losses)}")
        else:
            state = State(run, _begin(siamese, splits, recipe, seed, progress))
            _close_epoch(state, siamese, splits, tell)
            save_state(folder, state, network, optimiser)
        tell(f"Training {network.name} on {device}, with a margin of {state.margin:.4g}")
        while state.epoch < recipe.epochs:
            batches = epoch_batches(splits, recipe, np.random.default_rng([seed, state.epoch]))
            saved = time.monotonic()
            for step in range(len(state.losses), len(batches)):
                random = np.random.default_rng([seed, state.epoch, 1 + step])
                loss = siamese.loss(batches[step], recipe, state.margin, random)
                if not math.isfinite(loss.item()):
                    discard_state(folder)
                    raise PairpickError("The loss overflowed; lower --fc7-rate and --trunk-rate.")
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                state.losses.append(loss.item())
                progress(f"Epoch {state.epoch + 1} of {recipe.epochs}", step + 1, len(batches))
                if time.monotonic() > saved + SAVE_SECONDS:
                    save_state(folder, state, network, optimiser)
                    tell(f"  step {step + 1}/{len(batches)}: loss {np.mean(state.losses):.5g}")
                    saved = time.monotonic()
            state.epoch += 1
            _close_epoch(state, siamese, splits, tell)
            save_state(folder, state, network, optimiser)
        facts = {"init": model.id, "seed": seed, "margin": state.margin, "history": state.history}
        save_network(network, output, training=facts | {"recipe": asdict(recipe)})
    return state


def _load(
    sources: Sequence[Source],
    folder: Path,
    recipe: Recipe,
    seed: int,
    progress: Progress,
    tell: Callable[[str], None],
) -> list[Split]:
    splits = []
    for source in sources:
        scene = load_scene(with_bow_labels(source, folder, progress), progress)
        splits.append(split := split_scene(scene, recipe, np.random.default_rng(seed)))
        negatives, positives = np.bincount(split.training.labels, minlength=2)
        if not (positives and negatives):
            raise PairpickError(
                f"{source.images} leaves labels of one class only to train on; add photos, or "
                "pass --validation 0."
            )
        labels = source.labels or "a bag of words"
        tell(f"{source.images}: {positives} positives and {negatives} negatives, from {labels}")
        for entry in scene.skipped:
            tell(f"  skipped {entry.name}: {entry.reason}")
    return splits


def _begin(
    siamese: Siamese, splits: Sequence[Split], recipe: Recipe, seed: int, progress: Progress
) -> float:
    """Whiten fc7 if the recipe says so, and return the margin."""
    if recipe.margin is not None and not recipe.whiten:
        return recipe.margin
    found: list[tuple[torch.Tensor, torch.Tensor]] = []
    for split in splits:
        progress("Measuring the starting distances", len(found), len(splits))
        found.append(siamese.raw_vectors(split.scene, split.training))
    progress("Measuring the starting distances", len(found), len(splits))
    vectors, rows = [part[0] for part in found], [part[1] for part in found]
    if recipe.whiten:
        random, warps = np.random.default_rng(seed), warps_a_photo(sum(map(len, vectors)))
        scenes: list[Views] = []
        for split, (plain, ends) in zip(splits, found, strict=True):
            progress("Whitening", len(scenes), len(splits))
            pairs = split.training
            warped = [siamese.raw_vectors(split.scene, pairs, random)[0] for _ in range(warps)]
            scenes.append(Views(plain, torch.stack(warped), ends[:, pairs.labels == 1]))
        vectors = whiten(siamese.network.fc7, scenes)
        progress("Whitening", len(scenes), len(splits))
    distances = torch.cat(list(map(siamese.pair_distances, vectors, rows)))
    return recipe.margin or starting_margin(distances)


def _close_epoch(
    state: State, siamese: Siamese, splits: Sequence[Split], tell: Callable[[str], None]
) -> None:
    areas = []
    for split in splits:
        if len(set(split.validation.labels)) == 2:
            distances = siamese.pair_distances(*siamese.raw_vectors(split.scene, split.validation))
            areas.append(roc_auc_score(split.validation.labels, -distances.nan_to_num()))
    loss = float(np.mean(state.losses)) if state.losses else None
    area = float(np.mean(areas)) if areas else None
    state.history.append({"epoch": state.epoch, "loss": loss, "validation_roc_auc": area})
    state.losses = []
    validation = "too few photos to validate" if area is None else f"validation ROC AUC {area:.3f}"
    tell(
        f"Epoch {state.epoch}: loss {loss:.5g}, {validation}"
        if loss is not None
        else f"Start: {validation}"
    )
