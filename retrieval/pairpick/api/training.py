"""Ground truth, training, and measuring the result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError, require_choice, require_positive, warn
from pairpick.core.options import (
    BOX_LOSSES,
    LabelOptions,
    PathName,
    TrainOptions,
    as_paths,
    optional_path,
)
from pairpick.core.recipes import RECIPES, Recipe
from pairpick.core.results import Labelled, Progress, Trained, silent
from pairpick.embedding.networks import (
    DEFAULT_NETWORK,
    QUICK_NETWORK,
    find_network,
    own_weights,
)
from pairpick.embedding.weights import identify
from pairpick.runtime import overwriting
from pairpick.runtime.inputs import also_reading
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
    from pairpick.evaluation.labels import write_labels

    options, output = options or LabelOptions(), Path(output)
    project = optional_path(options.project)
    also_reading(project.glob("**/*") if project else ())
    require_output(output)
    if options.source == "colmap":
        from pairpick.evaluation.colmap_labels import colmap_labels

        if project is None:
            raise PairpickError("--source colmap reads a project; pass --project DATABASE|MODEL.")
        write_labels(output, found := colmap_labels(project, options.boxes))
        failed = sum(numbers[0] == 0 for _, _, numbers in found)
        return Labelled(len(found) - failed, failed, [])
    from pairpick.evaluation.bow import write_bow_labels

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
    init: PathName | None = None,
    progress: Progress = silent,
    tell: Callable[[str], None] = lambda line: None,
) -> Trained:
    """Train a Siamese fc7 layer. `tell` gets the log.

    By default it is fitted in closed form, after the default network. The recipe `paper` trains a
    whole network, by default a ResNet-18.
    """
    from pairpick.training.resuming import working_folder
    from pairpick.training.scenes import find_sources, with_bow_labels

    options, output, recipe = options or TrainOptions(), Path(output), recipe or RECIPES["tuned"]
    queries, weights = optional_path(options.queries), own_weights(as_paths(options.weights))
    sources = find_sources(as_paths(scenes), as_paths(options.labels), output)
    if queries and not (recipe.closed_form and len(sources) == len(options.labels) == 1):
        raise PairpickError(
            "--queries goes with one photo folder, --labels and the default recipe."
        )
    require_output(output, overwriting.CHECKPOINT, filter(None, [queries]))
    usual = DEFAULT_NETWORK if recipe.closed_form and not weights else QUICK_NETWORK
    network = identify(find_network(str(init or usual), weights))
    if recipe.closed_form:
        from pairpick.training.closed_form import ClosedForm

        if recipe != RECIPES["tuned"]:
            warn(
                "The default recipe takes no steps, so its settings are unused; see --recipe paper."
            )
        with working_folder(output) as folder:
            sources = [with_bow_labels(source, folder, progress) for source in sources]
            fit = ClosedForm(network, folder, options.device, progress, tell)
            if queries:
                return fit.on_queries(sources[0], queries, output)
            return fit.on_scenes(sources, output)
    from pairpick.training.paper.epochs import run_epochs

    state = run_epochs(
        sources,
        output,
        network,
        recipe,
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
    from pairpick.training.heads.fitting import fit_head, gather_examples, starting_network
    from pairpick.training.heads.head import save_head
    from pairpick.training.scenes import find_sources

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
    truth: PathName | None,
    output: PathName,
    *,
    seed: int = 0,
    queries: PathName | None = None,
    within: int | None = None,
    within_metres: float | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Measure indexes against a label file, into a folder. Returns what `metrics.json` holds.

    For `queries`, the true photos may instead be those up to `within` frames away, or up to
    `within_metres` metres.
    """
    from pairpick.evaluation.evaluating import write_evaluation
    from pairpick.evaluation.truth import Truth

    known = Truth(optional_path(truth), within, within_metres)
    return write_evaluation(
        as_paths(indexes), known, Path(output), seed, optional_path(queries), progress
    )


@public
def save_model(index: PathName, output: PathName) -> None:
    """Write an index's network, with the fc7 fitted on its photos, as a checkpoint for `model`."""
    from pairpick.store.catalog import read_index
    from pairpick.training.saving import save_fitted

    opened = read_index(Path(index))
    also_reading(as_paths(opened.manifest.weights))
    require_output(Path(output), overwriting.CHECKPOINT)
    save_fitted(opened, Path(output))
