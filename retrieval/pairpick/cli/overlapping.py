"""Overlap boxes: overlap and train-overlap."""

import json
from pathlib import Path
from typing import Any

import click

from pairpick.cli import options
from pairpick.cli.display import progress_display, say
from pairpick.cli.options import COUNT, PATH


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@options.as_json
@options.path("--draw", "Draw the two photos with their boxes.", "FILE.png")
@options.path("--head", "Use a head from `train-overlap`.", "CHECKPOINT")
def overlap(a: Path, b: Path, as_json: bool, draw: Path | None, head: Path | None) -> None:
    """Say where the photos A and B overlap, in pixels of the files as stored."""
    from pairpick.overlap.two_photos import find_overlap

    found = find_overlap(a, b, head, draw)
    if as_json:
        click.echo(json.dumps(found._asdict()))
    elif found.box_a is None:
        click.echo("No overlap found.")
    else:
        turn = "" if found.turn is None else f", turned {found.turn:g}° clockwise"
        say(f"{a}: {found.box_a}", err=False)
        say(f"{b}: {found.box_b}, at {found.scale:g} times the scale{turn}", err=False)


@click.command("train-overlap")
@options.scenes
@click.option("--loss", type=click.Choice(["giou", "iou", "mse"]), default="giou")
@click.option("--epochs", type=COUNT, default=12, metavar="N", help="Passes over the pairs.")
@click.option(
    "--pairs", type=COUNT, default=400, help="Warped pairs a scene, and the most real ones."
)
@options.weights
@options.seed
@options.device
def train_overlap(
    scenes: tuple[Path, ...], output: Path, labels: tuple[Path, ...], **flags: Any
) -> None:
    """Train an overlap head on warped crops, and on real pairs whose labels have boxes."""
    from pairpick.training import overlap_head as training
    from pairpick.training.scenes import find_sources

    sources = find_sources(scenes, labels, output)
    with progress_display() as progress:
        training.train_overlap(sources, output, progress=progress, tell=say, **flags)
    say(f"Next: pairpick overlap A B --head {options.quoted(output)}")
