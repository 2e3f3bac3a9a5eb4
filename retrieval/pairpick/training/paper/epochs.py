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
from pairpick.embedding.networks import CHECKPOINT, TRAINABLE, Network
from pairpick.runtime.devices import choose_device
from pairpick.training.paper.checkpoints import resume, save_state
from pairpick.training.paper.fc7 import Fc7Network, load_network, save_network
from pairpick.training.paper.networks import pretrained
from pairpick.training.paper.pairs import Split, epoch_batches, split_scene
from pairpick.training.paper.siamese import Siamese, make_optimiser
from pairpick.training.resuming import State, discard_state, working_folder
from pairpick.training.scenes import SceneSource, load_scene, with_bow_labels

SAVE_SECONDS = 20.0  # the most training that a kill can lose


def starting_network(model: Network, recipe: Recipe, seed: int) -> Fc7Network:
    """Loads the network to train.

    A checkpoint keeps its own choice of unit or raw vectors, so that training continues from the
    same distances.
    """
    model = model.trunk or model
    if model.name == CHECKPOINT:
        return load_network(Path(model.files[0]))
    if model.name not in TRAINABLE:
        raise PairpickError(f"{model.name} can't be trained; choose {', '.join(TRAINABLE)}.")
    torch.manual_seed(seed)
    return Fc7Network(model.name, pretrained(model).trunk, recipe.unit).eval()


def run_epochs(
    sources: Sequence[SceneSource],
    output: Path,
    model: Network,
    recipe: Recipe,
    *,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda line: None,
) -> State:
    progress("Loading the network", 0, 1)
    device = choose_device(device)
    network = starting_network(model, recipe, seed).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    siamese, optimiser = Siamese(network, device, progress), make_optimiser(network, recipe)
    progress("Loading the network", 1, 1)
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
            state = State(run, recipe.margin or _starting_margin(siamese, splits))
            _close_epoch(state, siamese, splits, tell)
            save_state(folder, state, network, optimiser)
        tell(f"Training {network.name} on {device}, with a margin of {state.margin:.4g}")
        while state.epoch < recipe.epochs:
            batches = epoch_batches(splits, recipe, np.random.default_rng([seed, state.epoch]))
            progress(f"Epoch {state.epoch + 1} of {recipe.epochs}", len(state.losses), len(batches))
            saved = time.monotonic()
            for step in range(len(state.losses), len(batches)):
                loss = siamese.loss(batches[step], state.margin)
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
    sources: Sequence[SceneSource],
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


def _starting_margin(siamese: Siamese, splits: Sequence[Split]) -> float:
    """Twice the mean distance of the training pairs, as in the paper."""
    parts = [
        siamese.measure(s.scene, s.training, "Measuring the starting distances") for s in splits
    ]
    return 2 * float(torch.cat(parts).mean())


def _close_epoch(
    state: State, siamese: Siamese, splits: Sequence[Split], tell: Callable[[str], None]
) -> None:
    areas = []
    for split in splits:
        if len(set(split.validation.labels)) == 2:
            distances = siamese.measure(split.scene, split.validation, "Validating")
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
