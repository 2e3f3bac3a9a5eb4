"""Ground truth, training and measuring: labels, train and evaluate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pairpick import PairpickError
from pairpick.cli import options
from pairpick.cli.display import count, progress_display, say, show_skipped, show_table
from pairpick.cli.options import COUNT, PATH
from pairpick.embedding.models import DEFAULT_MODEL, TRAINABLE, find_model
from pairpick.training.recipes import OPTIMISERS, RECIPES

POSITIVE = click.FloatRange(0, 1e12, min_open=True)


@click.command()
@click.argument("images", type=PATH, required=False)
@click.option("--source", type=click.Choice(["bow", "colmap"]), default="bow")
@options.output("The label file.")
@click.option("--top", type=COUNT, default=500, help="bow: partners looked at.")
@click.option("--verify/--no-verify", default=True, help="bow: verify them geometrically.")
@options.path("--project", "colmap: the database or model.", "DATABASE|MODEL")
@options.flag("--boxes", "colmap: add the overlap boxes of pairs with 50 inliers or more.")
def labels(
    images: Path | None,
    source: str,
    output: Path,
    top: int,
    verify: bool,
    project: Path | None,
    boxes: bool,
) -> None:
    """Write ground truth as `name name strength` lines."""
    from pairpick.evaluation.labels import require_labels_path, write_labels

    require_labels_path(output, project)
    if source == "colmap":
        from pairpick.evaluation.colmap_labels import colmap_labels

        if project is None:
            raise PairpickError("--source colmap reads a project; pass --project DATABASE|MODEL.")
        write_labels(output, found := colmap_labels(project, boxes))
        failed = sum(numbers[0] == 0 for _, _, numbers in found)
        say(
            f"Wrote {count(len(found) - failed, 'matching pair')} and {failed:,} failed to {output}"
        )
        return
    from pairpick.evaluation.bow import write_bow_labels

    if images is None or project or boxes:
        raise PairpickError("Give IMAGES for --source bow, or --source colmap with --project.")
    with progress_display() as progress:
        positives, skipped = write_bow_labels(images, output, top, verify, progress)
    show_skipped(skipped)
    say(f"Wrote {count(positives, 'matching pair')} to {output}")


def _switch(name: str, help: str) -> options.Decorator:
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


@click.command()
@options.scenes
@click.option(
    "--init",
    default=DEFAULT_MODEL,
    metavar="NAME|FILE",
    help=f"{', '.join(TRAINABLE)}, a checkpoint, or one of their weights files.",
)
@options.weights
@click.option("--recipe", type=click.Choice(list(RECIPES)), default="tuned")
@click.option("--epochs", type=click.IntRange(min=0), metavar="N", help="Passes over the pairs.")
@click.option("--optimiser", type=click.Choice(OPTIMISERS))
@click.option("--fc7-rate", type=click.FloatRange(0, 1e6), help="Learning rate of fc7.")
@click.option("--trunk-rate", type=click.FloatRange(0, 1e6), help="Learning rate elsewhere.")
@click.option("--negatives", type=POSITIVE, help="Negatives for each positive.")
@click.option("--margin", type=POSITIVE, help="[default: twice the mean starting distance]")
@click.option("--batch", type=COUNT, help="Pairs drawn a step.")
@click.option("--max-positives", type=COUNT, help="Train on at most this many a scene.")
@click.option("--validation", type=click.FloatRange(0, 0.9), help="Share of photos held out.")
@click.option("--turns", type=click.Choice([1, 2, 4]), help="Turns of a photo to average over.")
@_switch("unit", "Take distances between unit vectors.")
@_switch("stages", "Pool a ResNet's last three stages.")
@_switch("whiten", "Start a ResNet's fc7 as a whitening.")
@_switch("freeze", "Train only fc7 and a ResNet's last block.")
@_switch("warp", "Show warped, turned and relit views.")
@_switch("mine", "Take each batch's hardest negatives.")
@options.seed
@options.device
def train(
    scenes: tuple[Path, ...],
    output: Path,
    labels: tuple[Path, ...],
    init: str,
    weights: tuple[Path, ...],
    recipe: str,
    seed: int,
    device: str,
    **overrides: Any,
) -> None:
    """Train a Siamese fc7 network. A SCENE without a label file gets bag-of-words labels."""
    from pairpick.training import epochs as training
    from pairpick.training.scenes import find_sources

    chosen = replace(RECIPES[recipe], **{k: v for k, v in overrides.items() if v is not None})
    sources = find_sources(scenes, labels, output)
    model = training.identify(find_model(init, weights))
    with progress_display() as progress:
        training.train(
            sources, output, model, chosen, seed=seed, device=device, progress=progress, tell=say
        )
    say(f"Next: pairpick build-index IMAGES -o INDEX --model {options.quoted(output)}")


@click.command()
@click.argument("indexes", type=PATH, nargs=-1, required=True, metavar="INDEX...")
@options.path("--truth", "The label file.", required=True)
@options.output("The folder for figures and plots.", "DIR")
@options.seed
def evaluate(indexes: tuple[Path, ...], truth: Path, output: Path, seed: int) -> None:
    """Measure one INDEX or several against ground truth: ROC, PR and overlap boxes."""
    from pairpick.evaluation import evaluating

    metrics = evaluating.evaluate(indexes, truth, output, seed)
    rows = []
    for found in metrics["indexes"]:
        areas = [
            m[k] for m in (found, found["pair_score"]) for k in ("roc_auc", "average_precision")
        ]
        rows.append([found["index"], *(f"{area:.3f}" for area in areas)])
    show_table(["index", "ROC AUC", "AP", "pair score: ROC AUC", "AP"], rows)
    if boxes := metrics.get("overlap"):
        say(
            f"Overlap boxes of {count(boxes['pairs'], 'pair')}: mean IoU {boxes['mean_iou']:.3f}, "
            f"mean GIoU {boxes['mean_giou']:.3f}; IoU ≥ 0.5 for {boxes['share_iou_50']:.1%}, "
            f"≥ 0.75 for {boxes['share_iou_75']:.1%}",
            err=False,
        )
    say(
        f"Tested on {metrics['positives']:,} of {metrics['positives_listed']:,} positives and "
        f"{metrics['negatives']:,} negatives; figures and plots are in {output}"
    )
