"""Ground truth, training, and measuring the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError, require_choice, require_positive
from pairpick.core.options import (
    BOX_LOSSES,
    LabelOptions,
    PathName,
    TrainOptions,
    as_paths,
    optional_path,
)
from pairpick.core.recipes import Recipe
from pairpick.core.results import Labelled, Progress, Trained, silent
from pairpick.networks.models import CHECKPOINT, DEFAULT_MODEL, RESNETS, find_model, recall_model
from pairpick.runtime import overwriting
from pairpick.runtime.overwriting import require_output


@public
def make_labels(
    images: PathName | None,
    output: PathName,
    options: LabelOptions | None = None,
    *,
    progress: Progress = silent,
) -> Labelled:
    """Write ground truth as `name name strength` lines, from photos or from a COLMAP project."""
    from pairpick.lab.evaluation.labels import write_labels

    options, output = options or LabelOptions(), Path(output)
    project = optional_path(options.project)
    require_output(output, inputs=[project, *(project.glob("**/*") if project else ())])
    if options.source == "colmap":
        from pairpick.lab.evaluation.colmap_labels import colmap_labels

        if project is None:
            raise PairpickError("--source colmap reads a project; pass --project DATABASE|MODEL.")
        write_labels(output, found := colmap_labels(project, options.boxes))
        failed = sum(numbers[0] == 0 for _, _, numbers in found)
        return Labelled(len(found) - failed, failed, [])
    from pairpick.lab.evaluation.bow import write_bow_labels

    if images is None or project or options.boxes:
        raise PairpickError("Give IMAGES for --source bow, or --source colmap with --project.")
    matching, skipped = write_bow_labels(
        Path(images), output, options.top, options.verify, progress
    )
    return Labelled(matching, 0, skipped)


@public
def train(
    scenes: PathName | Sequence[PathName],
    output: PathName,
    options: TrainOptions | None = None,
    *,
    recipe: Recipe | None = None,
    init: PathName = DEFAULT_MODEL,
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda line: None,
) -> Trained:
    """Train a Siamese fc7 network, by default with the `tuned` recipe. `tell` gets the log."""
    from pairpick.lab.training.epochs import identify, run_epochs
    from pairpick.lab.training.scenes import find_sources

    options, output = options or TrainOptions(), Path(output)
    sources = find_sources(as_paths(scenes), as_paths(options.labels), output)
    model = identify(find_model(str(init), as_paths(options.weights)))
    state = run_epochs(
        sources,
        output,
        model,
        recipe or Recipe.named("tuned"),
        seed=options.seed,
        device=options.device,
        progress=progress,
        tell=tell,
    )
    return Trained(state.margin, state.history)


@public
def train_overlap(
    scenes: PathName | Sequence[PathName],
    output: PathName,
    options: TrainOptions | None = None,
    *,
    loss: str = "giou",
    epochs: int = 12,
    pairs: int = 400,
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda line: None,
) -> None:
    """Train an overlap head on `pairs` warped pairs a scene, and up to as many real ones."""
    from pairpick.lab.heads.fitting import fit_head, gather_examples, starting_network
    from pairpick.lab.heads.head import save_head
    from pairpick.lab.training.scenes import find_sources

    options, output = options or TrainOptions(), Path(output)
    require_choice("loss", loss, BOX_LOSSES)
    require_positive("--epochs", epochs)
    require_positive("--pairs", pairs)
    sources = find_sources(as_paths(scenes), as_paths(options.labels), output)
    require_output(output, overwriting.CHECKPOINT)
    network = starting_network(as_paths(options.weights), options.device)
    examples = gather_examples(network, sources, pairs, options.seed, progress, tell)
    tell(f"Training the head on {examples.boxes.device.type}, with the {loss} loss")
    network.head = fit_head(examples, loss, epochs, options.seed, tell)
    save_head(network, output, training={"loss": loss, "epochs": epochs, "seed": options.seed})


@public
def evaluate(
    indexes: PathName | Sequence[PathName],
    truth: PathName,
    output: PathName,
    *,
    seed: int = 0,
    queries: PathName | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Measure indexes against a label file, into a folder. Returns what `metrics.json` holds."""
    from pairpick.lab.evaluation.evaluating import write_evaluation

    return write_evaluation(
        as_paths(indexes), Path(truth), Path(output), seed, optional_path(queries), progress
    )


@public
def save_model(index: PathName, output: PathName) -> None:
    """Write an index's network, with the fc7 fitted on its photos, as a checkpoint for `model`."""
    from pairpick.lab.training.saving import NEEDS_RESNET, save_fitted
    from pairpick.store.catalog import read_index

    opened = read_index(Path(index))
    manifest = opened.manifest
    if not opened.fc7.size:
        raise PairpickError(
            f"The index {index} has no fitted fc7; run `build-index --recompute --rerank` on "
            "it, with at least 20 pairs of photos that overlap."
        )
    if manifest.model not in (*RESNETS, CHECKPOINT):
        raise PairpickError(NEEDS_RESNET)
    require_output(Path(output), overwriting.CHECKPOINT, as_paths(manifest.weights))
    model = recall_model(manifest.model, manifest.weights)
    if model.id != manifest.model_id:
        raise PairpickError(f"The weights of {index} have changed; build it with --overwrite.")
    save_fitted(opened, model.as_in(manifest.description), Path(output).absolute())
