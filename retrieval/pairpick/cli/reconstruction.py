"""Around a COLMAP database: repair and match."""

from pathlib import Path
from typing import Any

import click

import pairpick
from pairpick import BuildOptions, MatchOptions, PairOptions, Standing
from pairpick.cli import flags
from pairpick.cli.display import count, progress_display, say, show_groups, show_info
from pairpick.cli.flags import COUNT, PATH, gather


def _show(standing: Standing) -> None:
    say(f"Verified: {standing.verified:,} of {count(standing.tried, 'pair')} tried")
    show_groups(standing.groups, standing.without_partner, standing.not_in_project, "verified")


@click.command()
@click.argument("index", type=PATH)
@flags.path("--project", "The COLMAP database, after matching.", "DATABASE", required=True)
@flags.output("The pair list.")
@flags.max_pairs
@flags.restricting
@flags.respelling
def repair(
    index: Path, project: Path, output: Path, prefix: str, strip_prefix: str, **given: Any
) -> None:
    """Propose untried pairs that may join a split model, or strengthen it."""
    pairs = gather(PairOptions, given)
    result = pairpick.repair(
        index, project, output, pairs=pairs, prefix=prefix, strip_prefix=strip_prefix
    )
    _show(result)
    if not result.proposed:
        say(f"Nothing promising is left to try; {output} is empty.")
        return
    reasons = ", ".join(f"{pairs:,} {reason}" for reason, pairs in result.proposed.items())
    say(f"Proposed {count(sum(result.proposed.values()), 'pair')}: {reasons}")
    say(f"Next: {result.next_command}")


@click.command()
@click.argument("images", type=PATH)
@flags.path("--project", "The COLMAP database to make or extend.", "DATABASE", required=True)
@click.option(
    "--max-features", type=COUNT, default=MatchOptions.max_features, help="SIFT features a photo."
)
@flags.max_pairs
@flags.kept_index
@flags.path("--allow", "Always try the pairs in FILE.", multiple=True)
@flags.restricting
@flags.building
def match(images: Path, project: Path, index: Path | None, **given: Any) -> None:
    """Extract, pick pairs, match and repair, until the database is ready for COLMAP's mapper."""
    with progress_display() as progress:
        result = pairpick.match(
            images,
            project,
            gather(MatchOptions, given),
            index=index,
            build=gather(BuildOptions, given),
            pairs=gather(PairOptions, given),
            progress=progress,
        )
    show_info(pairpick.info(result.index))
    for number, done in enumerate(result.rounds, 1):
        say(f"Round {number}: {done.verified:,} of {count(done.tried, 'pair')} verified")
    _show(result)
    say(f"Next: {result.next_command}")
