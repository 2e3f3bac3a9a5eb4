"""Towards a model: reconstruct, frames, match, repair, restore and map."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pairpick
from pairpick import (
    BuildOptions,
    MatchOptions,
    PairOptions,
    PairpickError,
    Reconstruction,
    SparseModel,
    Standing,
)
from pairpick.cli import flags
from pairpick.cli.display import (
    progress_display,
    say,
    show_changes,
    show_frames,
    show_groups,
    show_info,
    show_reconstruction,
    show_set_aside,
)
from pairpick.cli.flags import PATH, forgotten
from pairpick.cli.help import CommonFirst
from pairpick.core.errors import count
from pairpick.core.remembering import options_of
from pairpick.core.results import BAD, NoModel
from pairpick.runtime.commands import own_command

BAD_MODEL = 3  # the exit status; 1 is for an error, and 2 for a wrong command line


def _show(standing: Standing) -> None:
    say(f"Verified: {standing.verified:,} of {count(standing.tried, 'pair')} tried")
    show_groups(standing.members, standing.without_partner, standing.not_in_project, "verified")


@click.command()
@click.argument("index", type=PATH)
@flags.path("--project", "The COLMAP database, after matching.", "DATABASE", required=True)
@flags.output("The pair list.")
@flags.path("--look-alikes", "Also list the verified pairs suspected of folding the model.")
@flags.max_pairs
@flags.restricting
@flags.respelling
def repair(
    index: Path,
    project: Path,
    output: Path,
    look_alikes: Path | None,
    prefix: str,
    strip_prefix: str,
    **given: Any,
) -> None:
    """Propose untried pairs that may join a split model, or strengthen it."""
    pairs = options_of(PairOptions, given)
    result = pairpick.repair(
        index,
        project,
        output,
        pairs=pairs,
        look_alikes=look_alikes,
        prefix=prefix,
        strip_prefix=strip_prefix,
    )
    _show(result)
    fate = f"listed in {look_alikes}" if look_alikes else "which --look-alikes FILE lists"
    show_set_aside(result.look_alikes, fate)
    if not result.proposed:
        say(f"Nothing promising is left to try; {output} is empty.")
        return
    reasons = ", ".join(f"{pairs:,} {reason}" for reason, pairs in result.proposed.items())
    say(f"Proposed {count(sum(result.proposed.values()), 'pair')}: {reasons}")
    say(f"Next: {result.next_command}")


@click.command()
@flags.images
@flags.path("--project", "The COLMAP database to make or extend.", "DATABASE", required=True)
@flags.matching
@flags.kept_index
@flags.building
def match(images: tuple[Path, ...], project: Path, index: Path | None, **given: Any) -> None:
    """Extract, pick pairs, match and repair, until the database is ready for COLMAP's mapper."""
    with progress_display() as progress:
        result = pairpick.match(
            images,
            project,
            options_of(MatchOptions, given),
            index=index,
            reset=forgotten(given, BuildOptions),
            build=options_of(BuildOptions, given),
            pairs=options_of(PairOptions, given),
            progress=progress,
        )
    show_info(pairpick.info(result.index))
    show_changes(result.changes)
    _show(result)
    show_set_aside(result.look_alikes, f"set aside until `{own_command('restore', project)}`")
    if result.next_command:
        say(f"Next: {result.next_command}")


@click.command()
@click.argument("project", type=PATH, metavar="DATABASE")
def restore(project: Path) -> None:
    """Put the pairs set aside as look-alikes back into a COLMAP database."""
    say(f"Put back: {count(pairpick.restore(project), 'pair')}")


@click.command(cls=CommonFirst)
@click.argument("inputs", type=PATH, nargs=-1, metavar="[FOLDER|VIDEO]...")
@flags.output("The project: a folder for the models, the database and the report.", "DIR")
@click.option(
    "--splat/--no-splat", help="Also write DIR/splat, for Gaussian splatting and nerfstudio."
)
@flags.flag("--remap", "Map afresh, and lay the result onto the old model's frame.")
@flags.path("--rig-config", "COLMAP's rig file: which photos are one shot, and the cameras' poses.")
@flags.as_json
@flags.matching
@flags.flag("--hold-camera", "Keep the lens of --camera-params as it is, while mapping.")
@flags.seed
@flags.building
def reconstruct(
    inputs: tuple[Path, ...],
    output: Path,
    remap: bool | None,
    as_json: bool,
    **given: Any,
) -> int:
    """Make a COLMAP model from photo folders and videos, and say whether it is good.

    The project remembers its inputs and flags. Run it again to resume, or to add new photos.
    """
    with progress_display() as progress, _printed_on_failure(as_json):
        result = pairpick.reconstruct(
            inputs,
            output,
            options_of(MatchOptions, given),
            splat=given["splat"],
            seed=given["seed"],
            build=options_of(BuildOptions, given),
            pairs=options_of(PairOptions, given),
            remap=bool(remap),
            reset=forgotten(given),
            progress=progress,
        )
    show_reconstruction(result)
    if as_json:
        click.echo(_as_json(result))
    return BAD_MODEL if result.verdict == BAD else 0


@contextmanager
def _printed_on_failure(as_json: bool) -> Iterator[None]:
    try:
        yield
    except NoModel as error:
        if as_json:
            click.echo(_as_json(error.result))
        raise


def _as_json(result: Reconstruction) -> str:
    main = result.models[0] if result.models else SparseModel([], 0, 0, 0.0)
    figures = {
        "registered": len(main.registered),
        "points": main.points,
        "reprojection_error": main.reprojection_error,
        "model": result.sparse and str(Path(result.sparse, "0")),
    }
    return json.dumps(
        {"verdict": result.verdict}
        | figures
        | asdict(result)
        | {"changes": result.changes._asdict()}
    )


@click.command()
@click.argument("video", type=PATH)
@flags.output("A new folder for the frames.", "DIR")
def frames(video: Path, output: Path) -> None:
    """Write the sharp, well-spaced frames of VIDEO as JPEG files."""
    with progress_display() as progress:
        found = pairpick.extract_frames(video, output, progress=progress)
        if found.cut:
            raise PairpickError(found.cut)
    show_frames(found)
    say(f"Frames: {output}")


@click.command("map")
@click.argument("images", type=PATH)
@flags.path("--project", "The COLMAP database, after matching.", "DATABASE", required=True)
@flags.output("A new folder for the models.", "DIR")
@flags.seed
def map_database(images: Path, project: Path, output: Path, seed: int) -> None:
    """Run COLMAP's mapper on a database of any version, and leave the database as it is."""
    with progress_display() as progress:
        result = pairpick.map_database(images, project, output, seed=seed, progress=progress)
    show_reconstruction(result)
