"""Ground truth, training and measuring: labels, train, train-overlap, save-model and evaluate."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import pairpick
from pairpick import LabelOptions, Recipe, TrainOptions
from pairpick.cli import flags
from pairpick.cli.display import progress_display, say, show_skipped, show_table
from pairpick.cli.flags import COUNT, PATH
from pairpick.core.errors import count
from pairpick.core.options import BOX_LOSSES, LABEL_SOURCES
from pairpick.core.recipes import OPTIMISERS, RECIPES
from pairpick.core.remembering import options_of
from pairpick.embedding.networks import DEFAULT_NETWORK, NETWORKS, QUICK_NETWORK
from pairpick.runtime.commands import own_command

POSITIVE = click.FloatRange(0, 1e12, min_open=True)


@click.command()
@click.argument("images", type=PATH, required=False)
@click.option("--source", type=click.Choice(LABEL_SOURCES), default="bow")
@flags.output("The label file.")
@click.option("--top", type=COUNT, default=LabelOptions.top, help="bow: partners looked at.")
@click.option("--verify/--no-verify", default=True, help="bow: verify them geometrically.")
@flags.path("--project", "colmap: the database or model.", "DATABASE|MODEL")
@flags.flag("--boxes", "colmap: add the overlap boxes of pairs with 50 inliers or more.")
def labels(images: Path | None, output: Path, **given: Any) -> None:
    """Write ground truth as `name name strength` lines."""
    options = options_of(LabelOptions, given)
    with progress_display() as progress:
        found = pairpick.make_labels(images, output, options, progress=progress)
    show_skipped(found.skipped)
    failed = f" and {found.failed:,} failed" if options.source == "colmap" else ""
    say(f"Wrote {count(found.matching, 'matching pair')}{failed} to {output}")


@click.command()
@flags.scenes
@click.option(
    "--init",
    metavar="NAME|FILE",
    help=f"{', '.join(NETWORKS)}, a checkpoint, or a weights file.  "
    f"[default: {DEFAULT_NETWORK}; with --recipe paper, {QUICK_NETWORK}]",
)
@flags.weights
@flags.path("--queries", "Photos of another visit; the labels are then `query photo` lines.", "DIR")
@click.option(
    "--recipe",
    type=click.Choice(list(RECIPES)),
    default="tuned",
    help="tuned fits fc7 in closed form. paper trains the whole network, with the flags below.",
)
@click.option("--epochs", type=click.IntRange(min=0), metavar="N", help="Passes over the pairs.")
@click.option("--optimiser", type=click.Choice(OPTIMISERS))
@click.option("--fc7-rate", type=click.FloatRange(0, 1e6), help="Learning rate of fc7.")
@click.option("--trunk-rate", type=click.FloatRange(0, 1e6), help="Learning rate elsewhere.")
@click.option("--negatives", type=POSITIVE, help="Negatives for each positive.")
@click.option("--margin", type=POSITIVE, help="[default: twice the mean starting distance]")
@click.option("--batch", type=COUNT, help="Pairs drawn a step.")
@click.option("--max-positives", type=COUNT, help="Train on at most this many a scene.")
@click.option("--validation", type=click.FloatRange(0, 0.9), help="Share of photos held out.")
@click.option("--unit/--no-unit", default=None, help="Take distances between unit vectors.")
@flags.seed
@flags.device
def train(
    scenes: tuple[Path, ...], output: Path, init: str | None, recipe: str, **given: Any
) -> None:
    """Train fc7 on matching pairs. A SCENE without a label file gets bag-of-words labels."""
    changes = {f.name: given[f.name] for f in fields(Recipe) if given.get(f.name) is not None}
    chosen, options = Recipe.named(recipe, **changes), options_of(TrainOptions, given)
    with progress_display() as progress:
        pairpick.train(
            scenes, output, options, recipe=chosen, init=init, progress=progress, tell=say
        )
    say(f"Use it with: {own_command('build-index', 'IMAGES', '-o', 'INDEX', '--model', output)}")


@click.command()
@click.argument("indexes", type=PATH, nargs=-1, required=True, metavar="INDEX...")
@flags.path("--truth", "The label file.")
@flags.output("The folder for figures and plots.", "DIR")
@flags.seed
@flags.path("--queries", "Measure recall and mAP for the photos in DIR.", "DIR")
@click.option(
    "--within", type=int, metavar="N", help="True: a frame number within N of the query's."
)
@click.option("--within-metres", type=float, metavar="M", help="True: a geotag within M metres.")
def evaluate(indexes: tuple[Path, ...], truth: Path | None, output: Path, **given: Any) -> None:
    """Measure one INDEX or several against ground truth: ROC, PR, recall and overlap boxes."""
    with progress_display() as progress:
        metrics = pairpick.evaluate(indexes, truth, output, progress=progress, **given)
    if given["queries"]:
        _show_recall(metrics)
        return say(f"Figures and plots: {output}")
    rows = []
    for found in metrics["indexes"]:
        areas = [
            m[k]
            for m in (found, found["before_fit"], found["pair_score"])
            for k in ("roc_auc", "average_precision")
        ]
        rows.append([found["index"], *(f"{area:.3f}" for area in areas)])
    show_table(
        ["index", "ROC AUC", "AP", "before the fit: ROC AUC", "AP", "pair score: ROC AUC", "AP"],
        rows,
    )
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


@click.command("train-overlap")
@flags.scenes
@click.option("--loss", type=click.Choice(BOX_LOSSES), default="giou")
@click.option("--epochs", type=COUNT, default=12, metavar="N", help="Passes over the pairs.")
@click.option(
    "--pairs", type=COUNT, default=400, help="Warped pairs a scene, and the most real ones."
)
@flags.weights
@flags.seed
@flags.device
def train_overlap(
    scenes: tuple[Path, ...], output: Path, loss: str, epochs: int, pairs: int, **given: Any
) -> None:
    """Train an overlap head on warped crops, and on real pairs whose labels have boxes."""
    options = options_of(TrainOptions, given)
    with progress_display() as progress:
        pairpick.train_overlap(
            scenes,
            output,
            options,
            loss=loss,
            epochs=epochs,
            pairs=pairs,
            progress=progress,
            tell=say,
        )
    say(f"Use it with: {own_command('overlap', 'A', 'B', '--head', output)}")


@click.command("save-model")
@click.argument("index", type=PATH)
@flags.output("The checkpoint.", "CHECKPOINT")
def save_model(index: Path, output: Path) -> None:
    """Save the network of INDEX, with the fc7 fitted on its photos."""
    pairpick.save_model(index, output)
    say(f"Use it with: {own_command('build-index', 'IMAGES', '-o', 'INDEX', '--model', output)}")


def _show_recall(metrics: dict[str, Any]) -> None:
    rows = []
    for found in metrics["indexes"]:
        for name, part in (
            {"all": found} | (found["folders"] if len(found["folders"]) > 1 else {})
        ).items():
            shares = *(part["recall"][k] for k in ("1", "5", "10")), part["map"]
            rows.append([found["index"], name, *(f"{share:.3f}" for share in shares)])
    show_table(["index", "queries", "recall@1", "recall@5", "recall@10", "mAP"], rows)
    for found in (found for found in metrics["indexes"] if found["strangers"]):
        recalls = (f"recall@{k} {found['recall_all_queries'][k]:.3f}" for k in ("1", "5", "10"))
        say(f"{found['index']}, with strangers counted as misses: {', '.join(recalls)}", err=False)
    for found in (found for found in metrics["indexes"] if "calibration" in found):
        precision, recall, flawless, answered = (
            "-" if found[key] is None else f"{found[key]:.3f}"
            for key in (
                "precision_at_default",
                "recall_at_default",
                "recall_at_full_precision",
                "strangers_answered",
            )
        )
        say(
            f"{found['index']}, with no flags: precision {precision}, recall {recall}; recall at "
            f"full precision {flawless}; share answered of "
            f"{count(found['strangers'], 'stranger')} {answered}",
            err=False,
        )
