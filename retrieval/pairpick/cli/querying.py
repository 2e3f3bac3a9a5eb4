"""The query command."""

import json
from pathlib import Path
from typing import Any

import click

from pairpick import Match, PairpickError, api
from pairpick.cli import options
from pairpick.cli.display import count, progress_display, say, show_skipped, show_table
from pairpick.cli.options import COUNT, PATH
from pairpick.store.catalog import open_index


@click.command()
@click.argument("index", type=PATH)
@click.argument("photos", type=PATH, nargs=-1, metavar="[PHOTO|FOLDER]...")
@click.option("-k", type=COUNT, default=10, help="Matches a photo.")
@options.as_json
@click.option("--format", type=click.Choice(["colmap", "hloc"]), help="Of the pair list.")
@options.output("Write query-first pairs for localisation.", required=False)
@options.path("--only-registered", "Match only the photos of this COLMAP model.", "MODEL")
@options.path("--root", "Name the queries relative to DIR.", "DIR")
@options.path("--sheet", "Draw each query beside its matches.", "FILE.png")
@options.weights
@options.device
def query(
    index: Path,
    photos: tuple[Path, ...],
    k: int,
    as_json: bool,
    format: str | None,
    output: Path | None,
    sheet: Path | None,
    **flags: Any,
) -> None:
    """Find each photo's best matches in INDEX. Without photos, those of every indexed photo."""
    if format and not output:
        raise PairpickError("--format is for a pair list; name its file with -o.")
    if not photos and (output or flags["only_registered"]):
        raise PairpickError("Give the photos to localise; `export` writes the index's own pairs.")
    opened = open_index(index)
    if sheet:
        from pairpick.photos.sheets import require_picture_path
        from pairpick.querying.handing_on import draw_matches

        require_picture_path(sheet, [Path(opened.manifest.images), *photos])
    if not photos:
        matches = api.query(index, k=k)
        if sheet:
            draw_matches(matches, {}, opened.photos, sheet)
        _print(matches, as_json)
        return
    from pairpick.querying.answering import answer
    from pairpick.querying.handing_on import write_matches
    from pairpick.runtime.outputs import require_spare_path

    if output:
        require_spare_path(output, index)
    with progress_display() as progress:
        answers = answer(opened, photos, k, among_queries=not output, progress=progress, **flags)
        if output:
            write_matches(answers, opened.photos, format or "colmap", output)
        if sheet:
            previews = {name: record.preview for name, record in answers.records.items()}
            draw_matches(answers.matches, previews, opened.photos, sheet)
    if as_json or not output:
        _print(answers.matches, as_json)
    else:
        say(f"Wrote {count(len(answers.matches), 'pair')} to {output}")
    show_skipped(answers.skipped)
    for name in answers.unmatched:
        say(f"  unmatched {name}")
    asked = len(answers.records)
    say(f"Matched {asked - len(answers.unmatched)} of {asked} on {answers.device}")


def _print(matches: list[Match], as_json: bool) -> None:
    if as_json:
        for match in matches:
            click.echo(json.dumps(match._asdict()))
    elif matches:
        show_table(Match._fields, ((m.query, m.image, f"{m.score:.3f}") for m in matches))
