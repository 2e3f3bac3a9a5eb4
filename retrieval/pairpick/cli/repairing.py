"""Around a COLMAP database: repair, match and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pairpick import BuildOptions, ExportOptions, PairOptions, api
from pairpick.cli import options
from pairpick.cli.display import count, progress_display, say, show_groups, show_info
from pairpick.cli.options import COUNT, PATH, gather, quoted
from pairpick.store.catalog import open_index

if TYPE_CHECKING:
    from pairpick.reconstruction.repair import Standing


def _show(standing: "Standing") -> None:
    say(f"Verified: {standing.verified:,} of {count(standing.tried, 'pair')} tried")
    show_groups(standing.groups, standing.without_partner, standing.not_in_project, "verified")


@click.command()
@click.argument("index", type=PATH)
@options.path("--project", "The COLMAP database, after matching.", "DATABASE", required=True)
@options.output("The pair list.")
@options.max_pairs
@options.restricting
@options.respelling
def repair(index: Path, output: Path, **flags: Any) -> None:
    """Propose untried pairs that may join a split model, or strengthen it."""
    from pairpick.reconstruction import repair

    choice, how = gather(PairOptions, flags), gather(ExportOptions, flags)
    result = repair.repair(open_index(index), output, choice, how)
    _show(result.before)
    if not result.proposed:
        say(f"Nothing promising is left to try; {output} is empty.")
        return
    reasons = ", ".join(f"{pairs:,} {reason}" for reason, pairs in result.proposed.items())
    say(f"Proposed {count(sum(result.proposed.values()), 'pair')}: {reasons}")
    say(f"Next: {result.next_command}")


@click.command()
@click.argument("images", type=PATH)
@options.path("--project", "The COLMAP database to make or extend.", "DATABASE", required=True)
@click.option("--max-features", type=COUNT, default=8192, help="SIFT features a photo.")
@options.max_pairs
@options.kept_index
@options.path("--allow", "Always try the pairs in FILE.", multiple=True)
@options.restricting
@options.building
def match(images: Path, project: Path, index: Path | None, max_features: int, **flags: Any) -> None:
    """Extract, pick pairs, match and repair, until the database is ready for COLMAP's mapper."""
    from pairpick.reconstruction import matching
    from pairpick.runtime.outputs import default_index

    index = index or default_index(images, project)
    build, choice = gather(BuildOptions, flags), gather(PairOptions, flags)
    with progress_display() as progress:
        result = matching.match(images, project, index, build, choice, max_features, progress)
    show_info(api.info(index))
    for number, done in enumerate(result.rounds, 1):
        say(f"Round {number}: {done.verified:,} of {count(done.tried, 'pair')} verified")
    _show(result.after)
    say(
        f"Next: mkdir -p sparse && colmap mapper --database_path {quoted(project)} "
        f"--image_path {quoted(images)} --output_path sparse"
    )


@click.command()
@click.argument("index", type=PATH)
@options.output("The page.", "FILE.html")
@options.path("--project", "Show what verified in this COLMAP database.", "DATABASE")
@options.choosing
@options.respelling
def report(index: Path, output: Path, **flags: Any) -> None:
    """Write one offline page that shows the pairs of INDEX and how they hold together."""
    from pairpick.report.page import write_report

    choice, how = gather(PairOptions, flags), gather(ExportOptions, flags)
    write_report(open_index(index), output, choice, how, matched=True)
    say(f"Report: {output}")
