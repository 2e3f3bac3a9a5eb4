"""Asking about photos: query, locate and overlap."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pairpick
from pairpick import Answers, LocateOptions, Match, PairpickError, Pose, QueryOptions, Skipped
from pairpick.cli import flags
from pairpick.cli.display import SHOWN_FILES, progress_display, say, show_skipped, show_table
from pairpick.cli.flags import COUNT, PATH
from pairpick.core.errors import count, listing
from pairpick.core.options import QUERY_FORMATS
from pairpick.core.remembering import options_of

sequence = flags.flag(
    "--sequence", "Answer each folder's photos together, as a video's frames are."
)


@click.command()
@click.argument("index", type=PATH)
@click.argument("photos", type=PATH, nargs=-1, metavar="[PHOTO|FOLDER|VIDEO]...")
@click.option("-k", type=COUNT, default=10, help="Matches a photo.")
@flags.min_chance("Only matches this likely to show the same place.  [default: 0.7; with -o, 0]")
@click.option("--box", default="", metavar="X0,Y0,X1,Y1", help="Query only this part, in pixels.")
@click.option("--near", default="", metavar="LAT,LON,METRES", help="Only photos taken there.")
@click.option("--include", multiple=True, metavar="GLOB", help="Only these indexed photos.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Not these indexed photos.")
@sequence
@flags.path("--descriptors", "The queries' vectors, for an index made from --descriptors.")
@flags.as_json
@flags.flag("--status", "Add a line for each query: whether it is matched, and where it was taken.")
@click.option("--format", type=click.Choice(QUERY_FORMATS), help="Of the pair list.")
@flags.output("Write query-first pairs for localisation.", required=False)
@flags.path("--only-registered", "Match only the photos of this COLMAP model.", "MODEL")
@flags.path("--root", "Name the queries relative to DIR.", "DIR")
@flags.path("--sheet", "Draw each query beside its matches.", "FILE.png")
@flags.weights
@flags.device
def query(index: Path, photos: tuple[Path, ...], as_json: bool, **given: Any) -> None:
    """Find each photo's best matches in INDEX. Without photos, those of every indexed photo.

    With - for the photos, read one path a line from stdin, and answer each at once.
    """
    options = options_of(QueryOptions, given)
    if photos == (Path("-"),):
        return _serve(index, options, as_json)
    with progress_display() as progress:
        answers = pairpick.localise(index, photos, options, progress=progress)
    if as_json or not options.output:
        _print(answers, as_json, options.status)
    else:
        if options.status:
            _print_statuses(answers, as_json)
        say(f"Wrote {count(len(answers.matches), 'pair')} to {options.output}")
    show_skipped(answers.skipped)
    for name in answers.unmatched[:SHOWN_FILES]:
        say(f"  unmatched {name}: {answers.reasons[name]}" if photos else f"  unmatched {name}")
    if mirrored := list(dict.fromkeys(match.query for match in answers.matches if match.mirrored)):
        say(f"Mirror images of indexed photos: {len(mirrored):,} ({listing(mirrored)})")
    if asked := len(answers.asked):
        say(f"Matched {asked - len(answers.unmatched)} of {asked} on {answers.device}")


def _serve(index: Path, options: QueryOptions, as_json: bool) -> None:
    """Answers the paths on stdin, one a line.

    An empty line ends each answer, so that a program knows when to stop reading.
    """
    with pairpick.open_index(index, options) as opened:
        for line in filter(None, (line.rstrip(b"\r\n") for line in sys.stdin.buffer)):
            try:
                answers = opened.answer(os.fsdecode(line))
                show_skipped(answers.skipped)
            except (PairpickError, OSError) as error:
                say(f"Error: {error}")
                answers = Answers([], [], [Skipped(os.fsdecode(line), str(error))], "")
            _print(answers, as_json, options.status)
            click.echo()


def _print(answers: Answers, as_json: bool, with_status: bool) -> None:
    if as_json:
        for match in answers.matches:
            click.echo(json.dumps(match._asdict()))
    elif answers.matches:
        show_table(Match._fields[:5], map(_match_row, answers.matches))
    if with_status:
        _print_statuses(answers, as_json)


def _print_statuses(answers: Answers, as_json: bool) -> None:
    for status in _statuses(answers):
        words = [status[key] for key in ("query", "status", "reason") if status[key]]
        if "radius" in status:
            words.append("{latitude:.6f}, {longitude:.6f} ± {radius:g} m".format(**status))
        say(json.dumps(status) if as_json else ": ".join(words), err=False)


def _statuses(answers: Answers) -> Iterator[dict[str, Any]]:
    unmatched = set(answers.unmatched)
    for name in answers.asked:
        status = "unmatched" if name in unmatched else "matched"
        facts: dict[str, Any] = {"status": status, "reason": answers.reasons.get(name, "")}
        if best := answers.best.get(name):
            facts |= {"best": best.image, "best_chance": best.chance}
        if name in answers.seconds:
            facts["seconds"] = answers.seconds[name]
        position = answers.positions.get(name)
        yield {"query": name} | facts | (position._asdict() if position else {})
    for entry in answers.skipped:
        yield {"query": entry.name, "status": "unreadable", "reason": entry.reason}


def _match_row(match: Match) -> tuple[str, ...]:
    chance = "-" if match.chance is None else f"{match.chance:.2f}"
    verified = "mirrored" if match.mirrored else "yes" if match.verified else "no"
    return match.query, match.image, f"{match.score:.3f}", chance, verified


@click.command()
@click.argument("project", type=PATH, metavar="PROJECT|MODEL")
@click.argument("photos", type=PATH, nargs=-1, required=True, metavar="PHOTO|FOLDER|VIDEO...")
@flags.path("--images", "The photos of a COLMAP model that pairpick did not make.", "DIR")
@click.option("--camera-model", metavar="NAME", help="Of the new photos: one of COLMAP's.")
@click.option("--camera-params", default="", metavar="F,CX,...", help="Their lens, if it is known.")
@sequence
@flags.as_json
@flags.output("Write hloc's pose lines: name qw qx qy qz tx ty tz.", required=False)
@flags.device
def locate(
    project: Path,
    photos: tuple[Path, ...],
    as_json: bool,
    output: Path | None,
    device: str,
    **given: Any,
) -> None:
    """Find each photo's camera in a project or a COLMAP model, which stays as it is."""
    options = options_of(LocateOptions, given)
    with progress_display() as progress:
        poses = pairpick.locate(
            project, photos, options, output=output, device=device, progress=progress
        )
    if as_json:
        for pose in poses:
            click.echo(json.dumps(asdict(pose)))
    elif not output:
        show_table(("name", "centre", "focal", "inliers", "position"), map(_pose_row, poses))
    placed = sum(pose.centre is not None for pose in poses)
    near = sum(pose.near is not None for pose in poses)
    roughly = f", and {near:,} more roughly" if near else ""
    say(f"Located {placed:,} of {count(len(poses), 'photo')}{roughly}")


def _pose_row(pose: Pose) -> tuple[str, ...]:
    if pose.near:
        centre = " ".join(f"{value:.3f}" for value in pose.near.centre)
        return pose.name, f"within {pose.near.radius:.3g} of {centre}", "", "", ""
    if pose.centre is None:
        return pose.name, f"not placed: {pose.reason}", "", "", ""
    centre = " ".join(f"{value:.3f}" for value in pose.centre)
    centre += f" in model {pose.model}" if pose.model else ""
    place = "" if pose.latitude is None else f"{pose.latitude:.7f}, {pose.longitude:.7f}"
    return pose.name, centre, f"{pose.focal:.0f}", str(pose.inliers), place


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@flags.as_json
@flags.path("--draw", "Draw the two photos with their boxes.", "FILE.png")
@flags.path("--head", "Use a head from `train-overlap`.", "CHECKPOINT")
def overlap(a: Path, b: Path, as_json: bool, draw: Path | None, head: Path | None) -> None:
    """Say where the photos A and B overlap, in pixels of the files as stored."""
    found = pairpick.find_overlap(a, b, head=head, draw=draw)
    if as_json:
        click.echo(json.dumps(found._asdict()))
    elif found.box_a is None:
        click.echo("No overlap found.")
    else:
        turn = "" if found.turn is None else f", turned {found.turn:g}° clockwise"
        say(f"{a}: {found.box_a}", err=False)
        say(f"{b}: {found.box_b}, at {found.scale:g} times the scale{turn}", err=False)
