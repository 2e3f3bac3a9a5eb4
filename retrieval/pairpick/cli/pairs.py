"""From photos to pairs: build-index, export, pairs, info, report, groups and demo."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pairpick
from pairpick import BuildOptions, ExportOptions, PairOptions
from pairpick.cli import flags
from pairpick.cli.display import (
    progress_display,
    say,
    show_changes,
    show_groups,
    show_info,
    show_places,
    show_reconstruction,
    show_verdict,
)
from pairpick.cli.flags import PATH, forgotten
from pairpick.core.remembering import options_of
from pairpick.runtime.commands import own_command

DEMO = "pairpick-demo"


@click.command("build-index")
@flags.images
@flags.output("The index, a folder.", "INDEX")
@flags.building
def build_index(images: tuple[Path, ...], output: Path, **given: Any) -> None:
    """Index the photos below IMAGES, or bring their index up to date."""
    with progress_display() as progress:
        built = pairpick.build_index(
            images,
            output,
            options_of(BuildOptions, given),
            reset=forgotten(given, BuildOptions),
            progress=progress,
        )
    show_info(built)
    show_changes(built.changes)
    say(f"Described in this run: {built.described:,}")
    if built.completed:
        say(f"Described again, by {built.model} in place of the quick network: {built.completed:,}")
    if built.verdict:
        show_verdict(built.verdict, built)
        say(f"To find where a photo was taken: {own_command('query', output, 'PHOTO')}")


@click.command()
@click.argument("index", type=PATH)
@flags.output("The pair list.")
@flags.path("--image-list", "Only the photos named in FILE, one a line. The index stays whole.")
@flags.exporting
@flags.choosing
@flags.as_json
def export(index: Path, output: Path, as_json: bool, **given: Any) -> None:
    """Write the best pairs of INDEX for an SfM pipeline."""
    choice = options_of(PairOptions, given)
    _require_free_stdout(output, as_json)
    verdict = pairpick.export_pairs(index, output, options_of(ExportOptions, given), pairs=choice)
    show_info(held := pairpick.info(index))
    show_verdict(verdict, held, as_json)


def _require_free_stdout(output: Path, as_json: bool) -> None:
    if as_json and output == Path("-"):
        raise pairpick.PairpickError("--json and -o - would share stdout; give -o a file.")


@click.command()
@flags.images
@flags.output("The pair list.")
@flags.kept_index
@flags.path("--report", "Also write the report.", "FILE.html")
@flags.exporting
@flags.choosing
@flags.building
@flags.as_json
def pairs(
    images: tuple[Path, ...],
    output: Path,
    index: Path | None,
    report: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Index the photos below IMAGES and write their best pairs, in one step."""
    _require_free_stdout(output, as_json)
    with progress_display() as progress:
        verdict = pairpick.write_pairs(
            images,
            output,
            options_of(ExportOptions, given | {"image_list": None}),
            index=index,
            report=report,
            build=options_of(BuildOptions, given),
            reset=forgotten(given, BuildOptions),
            pairs=options_of(PairOptions, given),
            progress=progress,
        )
    show_info(held := pairpick.info(verdict.index))
    show_changes(verdict.changes)
    say(f"Index: {verdict.index}")
    show_verdict(verdict, held, as_json)


@click.command()
@click.argument("index", type=PATH)
@flags.as_json
def info(index: Path, as_json: bool) -> None:
    """Say what INDEX holds."""
    found = pairpick.info(index)
    if as_json:
        fields = asdict(found)
        for name in ("described", "completed", "changes", "verdict"):  # only a build fills these in
            del fields[name]
        click.echo(json.dumps(fields))
    else:
        say(f"Index of {found.folder}, format version {found.format_version}", err=False)
        show_info(found, err=False)


@click.command()
@flags.output(f"Keep the photos, pairs, report and model in DIR.  [default: {DEMO}]", "DIR", False)
@click.option("--mapping/--no-mapping", default=True, help="Go on from the pairs to a model.")
def demo(output: Path | None, mapping: bool) -> None:
    """Run on a rendered courtyard, count the pairs that truly overlap, and make its model."""
    output = output or Path(DEMO)
    with progress_display() as progress:
        result = pairpick.run_demo(output, mapping=mapping, progress=progress)
    show_info(result.info)
    show_verdict(result.verdict, result.info)
    if result.reconstruction:
        show_reconstruction(result.reconstruction)
    else:
        say(f"Report: {output / 'report.html'}")
    exhaustive = result.info.images * (result.info.images - 1) // 2
    click.echo(
        f"{result.overlapping} of {result.verdict.pairs} pairs truly overlap; picked at random, "
        f"about {result.verdict.pairs * result.overlapping_in_scene / exhaustive:.0f} would."
    )


@click.command()
@click.argument("index", type=PATH)
@flags.output("The page.", "FILE.html")
@flags.path("--project", "Show what verified in this COLMAP database.", "DATABASE")
@flags.path("--sparse", "Show the cameras and points of this COLMAP model.", "MODEL")
@flags.choosing
@flags.respelling
def report(index: Path, output: Path, **given: Any) -> None:
    """Write one offline page that shows the pairs of INDEX and how they hold together."""
    named = {name: given[name] for name in ("project", "sparse", "prefix", "strip_prefix")}
    with progress_display() as progress:
        pairpick.write_report(
            index, output, pairs=options_of(PairOptions, given), progress=progress, **named
        )
    say(f"Report: {output}")


@click.command()
@click.argument("index", type=PATH)
@flags.output("The folder for the lists.", "DIR")
@flags.path("--project", "Group by what verified in this COLMAP database.", "DATABASE")
@flags.choosing
@flags.respelling
def groups(index: Path, output: Path, **given: Any) -> None:
    """Write the photos and the pairs of each scene in INDEX, and the photos that are in none."""
    named = {name: given[name] for name in ("project", "prefix", "strip_prefix")}
    found = pairpick.write_groups(index, output, pairs=options_of(PairOptions, given), **named)
    show_groups(found.members, found.unplaced, [], "verified" if given["project"] else "likely")
    show_places(found.same_place, len(found.members), bool(pairpick.info(index).with_patches))
    say(f"Lists: {output}")
