"""From photos to pairs: build-index, export, pairs, info, report and demo."""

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
    show_groups,
    show_info,
    show_reconstruction,
    show_verdict,
)
from pairpick.cli.flags import PATH, gather


@click.command("build-index")
@click.argument("images", type=PATH)
@flags.output("The index, a folder.", "INDEX")
@flags.building
def build_index(images: Path, output: Path, **given: Any) -> None:
    """Index the photos below IMAGES, or bring their index up to date."""
    with progress_display() as progress:
        built = pairpick.build_index(images, output, gather(BuildOptions, given), progress=progress)
    show_info(built)
    say(f"Described in this run: {built.described:,}")
    if built.verdict:
        show_verdict(built.verdict)


@click.command()
@click.argument("index", type=PATH)
@flags.output("The pair list.")
@flags.path("--image-list", "Only the photos named in FILE, one a line. The index stays whole.")
@flags.exporting
@flags.choosing
def export(index: Path, output: Path, **given: Any) -> None:
    """Write the best pairs of INDEX for an SfM pipeline."""
    choice = gather(PairOptions, given)
    verdict = pairpick.export_pairs(index, output, gather(ExportOptions, given), pairs=choice)
    show_info(pairpick.info(index))
    show_verdict(verdict)


@click.command()
@click.argument("images", type=PATH)
@flags.output("The pair list.")
@flags.kept_index
@flags.path("--report", "Also write the report.", "FILE.html")
@flags.exporting
@flags.choosing
@flags.building
def pairs(
    images: Path, output: Path, index: Path | None, report: Path | None, **given: Any
) -> None:
    """Index the photos below IMAGES and write their best pairs, in one step."""
    with progress_display() as progress:
        verdict = pairpick.write_pairs(
            images,
            output,
            gather(ExportOptions, given | {"image_list": None}),
            index=index,
            report=report,
            build=gather(BuildOptions, given),
            pairs=gather(PairOptions, given),
            progress=progress,
        )
    show_info(pairpick.info(verdict.index))
    say(f"Index: {verdict.index}")
    show_verdict(verdict)


@click.command()
@click.argument("index", type=PATH)
@flags.as_json
def info(index: Path, as_json: bool) -> None:
    """Say what INDEX holds."""
    found = pairpick.info(index)
    if as_json:
        fields = asdict(found)
        del fields["described"], fields["verdict"]  # those are a build's
        click.echo(json.dumps(fields))
    else:
        say(f"Index of {found.folder}, format version {found.format_version}", err=False)
        show_info(found, err=False)


@click.command()
@flags.output("Keep the photos, pairs, report and model in DIR.", "DIR", required=False)
@click.option("--mapping/--no-mapping", default=True, help="Go on from the pairs to a model.")
def demo(output: Path | None, mapping: bool) -> None:
    """Run on a rendered courtyard, count the pairs that truly overlap, and make its model."""
    with progress_display() as progress:
        result = pairpick.run_demo(output, mapping=mapping, progress=progress)
    show_info(result.info)
    show_verdict(result.verdict)
    if result.reconstruction:
        show_reconstruction(result.reconstruction)
    elif output:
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
            index, output, pairs=gather(PairOptions, given), progress=progress, **named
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
    found = pairpick.write_groups(index, output, pairs=gather(PairOptions, given), **named)
    show_groups(found.members, found.unplaced, [], "verified" if given["project"] else "likely")
    say(f"Lists: {output}")
