"""From photos to pairs: build-index, export, pairs, info and demo."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from pairpick import BuildOptions, ExportOptions, PairOptions, PairpickError, api
from pairpick.cli import options
from pairpick.cli.display import progress_display, say, show_info, show_verdict
from pairpick.cli.options import PATH, gather


@click.command("build-index")
@click.argument("images", type=PATH)
@options.output("The index, a folder.", "INDEX")
@options.building
def build_index(images: Path, output: Path, **flags: Any) -> None:
    """Index the photos below IMAGES, or bring their index up to date."""
    from pairpick.indexing.build import build
    from pairpick.pairing.selection import select_pairs, verdict_on
    from pairpick.store.catalog import open_index

    with progress_display() as progress:
        described = build(images, output, gather(BuildOptions, flags), progress)
    show_info(api.info(output))
    say(f"Described in this run: {described:,}")
    command = f"pairpick export {options.quoted(output)} --format colmap -o pairs.txt"
    show_verdict(verdict_on(select_pairs(open_index(output), PairOptions()), command))


@click.command()
@click.argument("index", type=PATH)
@options.output("The pair list.")
@options.exporting
@options.choosing
def export(index: Path, output: Path, **flags: Any) -> None:
    """Write the best pairs of INDEX for an SfM pipeline."""
    choice = gather(PairOptions, flags)
    verdict = api.export_pairs(index, output, gather(ExportOptions, flags), pairs=choice)
    show_info(api.info(index))
    show_verdict(verdict)


@click.command()
@click.argument("images", type=PATH)
@options.output("The pair list.")
@options.kept_index
@options.path("--report", "Also write the report.", "FILE.html")
@options.exporting
@options.choosing
@options.building
def pairs(
    images: Path, output: Path, index: Path | None, report: Path | None, **flags: Any
) -> None:
    """Index the photos below IMAGES and write their best pairs, in one step."""
    from pairpick.runtime.outputs import default_index, require_spare_path

    choice, how = gather(PairOptions, flags), gather(ExportOptions, flags)
    index = index or default_index(images, output)
    for path in filter(None, (output, report)):
        require_spare_path(path, index, [flags["image_list"], *flags["weights"], *choice.files()])
    if report and report.resolve() == output.resolve():
        raise PairpickError("--report would replace the pair list; give it another file.")
    with progress_display() as progress:
        built = api.build_index(images, index, gather(BuildOptions, flags), progress=progress)
        verdict = api.export_pairs(index, output, how, pairs=choice)
        if report:
            from pairpick.report.page import write_report
            from pairpick.store.catalog import open_index

            write_report(open_index(index), report, choice, how)
    show_info(built)
    say(f"Index: {index}")
    show_verdict(verdict)


@click.command()
@click.argument("index", type=PATH)
@options.as_json
def info(index: Path, as_json: bool) -> None:
    """Say what INDEX holds."""
    found = api.info(index)
    if as_json:
        click.echo(json.dumps(asdict(found)))
    else:
        say(f"Index of {found.folder}, format version {found.format_version}", err=False)
        show_info(found, err=False)


@click.command()
@options.output("Keep the photos, index, pairs and report in DIR.", "DIR", required=False)
def demo(output: Path | None) -> None:
    """Run on a rendered courtyard, and count the pairs that truly overlap."""
    from pairpick.demo.running import run_demo

    with TemporaryDirectory() as scratch, progress_display() as progress:
        result = run_demo(output or Path(scratch), progress)
    show_info(result.info)
    show_verdict(result.verdict if output else replace(result.verdict, next_command=""))
    if output:
        say(f"Report: {output / 'report.html'}")
    exhaustive = result.info.images * (result.info.images - 1) // 2
    click.echo(
        f"{result.overlapping} of {result.verdict.pairs} pairs truly overlap; picked at random, "
        f"about {result.verdict.pairs * result.overlapping_in_scene / exhaustive:.0f} would."
    )
