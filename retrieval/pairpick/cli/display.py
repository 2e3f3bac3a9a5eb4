"""What commands show: progress and verdicts on stderr, results on stdout."""

import json
import re
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from rich import progress as bars
from rich.console import Console

from pairpick.core.errors import PairpickWarning, count, listing
from pairpick.core.results import (
    JOIN_VISITS,
    Changes,
    Frames,
    IndexInfo,
    LookAlikes,
    Progress,
    Reconstruction,
    Skipped,
    Verdict,
    frame_sentence,
)
from pairpick.runtime.commands import quoted

LOG_SECONDS = 30.0
# The most files that are listed, one a line. `info --json` and the report have them all.
SHOWN_FILES = 10


def printable(text: str) -> str:
    """Escapes control characters, so that a file name can't steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]", lambda found: ascii(found[0])[1:-1], text)


def say(text: str, err: bool = True) -> None:
    context = click.get_current_context(silent=True)
    if not (err and context and context.meta["quiet"]) or text.startswith(("Warning:", "Error:")):
        click.echo(printable(text), err=err)


@contextmanager
def warnings_shown() -> Iterator[None]:
    """Shows each of pairpick's own warnings as one plain line."""

    def show(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        if category is PairpickWarning:
            say(f"Warning: {message}")
        else:
            usual(message, category, *more, **named)

    with warnings.catch_warnings(action="always", category=PairpickWarning):
        usual, warnings.showwarning = warnings.showwarning, show
        yield


class _Log:
    """Reports progress as lines of a log, and times each stage.

    The time since the last call is charged to the stage that calls, and summed over all its rounds.
    """

    def __init__(self) -> None:
        self.spent: dict[str, float] = {}
        self._said = self._last = time.monotonic()
        # The present stage, and the time and the count at which it began.
        self._began = "", self._last, 0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now, name = time.monotonic(), stage.partition(", round")[0]
        self.spent[name], self._last = self.spent.get(name, 0) + now - self._last, now
        if stage != self._began[0] or done < self._began[2]:
            self._began = stage, now, done
        if now - self._said >= LOG_SECONDS:
            (_, began, before), self._said = self._began, now
            left = round((now - began) * (total - done) / (done - before)) if done > before else 0
            say(f"{stage}: {done}/{total}" + f", {timedelta(seconds=left)} left" * (left > 0))


@contextmanager
def progress_display() -> Iterator[Progress]:
    """Shows progress as bars on a terminal.

    In a log it writes a line now and then, and at the end one line for each stage.
    """
    console = Console(stderr=True)
    if not console.is_terminal or click.get_current_context().meta["quiet"]:
        yield (log := _Log())
        for stage, seconds in log.spent.items():  # not on a failure, whose line should stand alone
            say(f"{stage}: {seconds:.1f} s")
        return
    columns = (bars.TextColumn("{task.description}", markup=False), bars.BarColumn())
    counts = (bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, *counts, console=console, transient=True) as display:
        task = display.add_task("Starting", total=None)
        current = ""

        def draw(stage: str, done: int, total: int) -> None:
            nonlocal current
            if stage != current:
                display.reset(task, description=(current := stage))
            display.update(task, completed=done, total=total)

        yield draw


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def show_skipped(skipped: Sequence[Skipped], err: bool = True) -> None:
    for entry in skipped[:SHOWN_FILES]:
        say(f"  skipped {entry.name}: {entry.reason}", err)
    if rest := Counter(entry.reason for entry in skipped[SHOWN_FILES:]):
        [(reason, most)] = rest.most_common(1)
        say(f"  skipped {rest.total():,} more, {most:,} of them for: {reason}", err)


def show_changes(changes: Changes) -> None:
    if parts := [f"{photos:,} {word}" for word, photos in changes._asdict().items() if photos]:
        say(f"Photos since the last run: {', '.join(parts)}")


def show_fixed(photos: int, err: bool = True) -> None:
    if photos:
        say(f"Fixed in the frame (an overlay, a border): masked in {count(photos, 'photo')}", err)


def show_look_alikes(pairs: Sequence[tuple[str, str]], fate: str) -> None:
    if pairs:
        say(f"Suspected look-alikes, {fate}: {len(pairs):,} ({listing(map(' '.join, pairs), 3)})")


def show_set_aside(found: LookAlikes, fate: str) -> None:
    show_look_alikes(found.pairs, fate)
    if found.undecided:
        say(
            f"Warning: the model may be folded, since {count(len(found.undecided), 'pair')} may "
            f"show two places that look alike ({listing(map(' '.join, found.undecided), 3)}). "
            "Check them, and list the wrong ones for --deny."
        )


def show_info(info: IndexInfo, err: bool = True) -> None:
    recall = "" if info.search == "exact" else f", recall {info.search_recall:.3f}"
    say(f"Photos: {info.images:,} ({info.with_gps:,} with GPS), {len(info.skipped):,} skipped", err)
    show_skipped(info.skipped, err)
    if info.blank:
        say(f"Blank frames: {len(info.blank):,} ({listing(info.blank)})", err)
    if info.duplicates:
        say(f"Duplicates: {len(info.duplicates):,} ({listing(info.duplicates)})", err)
    if info.same_spot:
        bursts = count(len(set(info.same_spot.values())), "burst")
        say(f"Frames without a baseline: {len(info.same_spot):,}, tied to {bursts}", err)
    show_fixed(info.with_fixed_content, err)
    if info.flags:
        say(f"Remembered: {' '.join(map(quoted, info.flags))}", err)
    search = f"{info.search} search on {info.search_device}{recall}"
    say(f"Model: {info.model} on {info.device}; {search}", err)


def show_verdict(verdict: Verdict, info: IndexInfo, as_json: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(asdict(verdict) | {"changes": verdict.changes._asdict()}))
    exhaustive = verdict.images * (verdict.images - 1) // 2
    share = f" ({verdict.pairs / exhaustive:.1%})" if exhaustive else ""
    say(f"Pairs: {verdict.pairs:,} of {exhaustive:,} for exhaustive matching{share}")
    show_groups(verdict.members, verdict.without_partner, verdict.not_in_project, "likely")
    show_places(verdict.same_place, len(verdict.groups), bool(info.with_patches))
    if verdict.unlisted:
        say(f"In no pair: {len(verdict.unlisted):,} ({listing(verdict.unlisted)})")
    show_look_alikes(verdict.look_alikes, "left out")
    if verdict.next_command:
        say(f"Next: {verdict.next_command}")


def show_groups(
    groups: list[list[str]], alone: list[str], missing: list[str], partner: str
) -> None:
    sizes = f" ({listing(map(len, groups))} photos)" if groups else ""
    warning = "; expect a model for each" if len(groups) > 1 else ""
    say(f"Groups: {len(groups):,}{sizes}{warning}")
    for number, members in enumerate(groups[:SHOWN_FILES] if groups[1:] else [], 1):
        say(f"  group {number}: {listing(members, 3)}")
    say(f"Without a {partner} partner: {len(alone):,}" + (f" ({listing(alone)})" if alone else ""))
    if missing:
        say(f"Not in the project, so left out: {len(missing):,} ({listing(missing)})")


def show_places(same_place: list[list[int]], groups: int, compared: bool) -> None:
    """Says which groups show one place. Only an index whose patches were `compared` knows that."""
    for numbers in same_place[:SHOWN_FILES]:
        named = listing(number + 1 for number in numbers)
        say(f"One place, which SIFT can't join: groups {named}. {JOIN_VISITS}")
    if (places := groups - sum(len(numbers) - 1 for numbers in same_place)) > 1:
        say(
            f"Different places, as far as can be seen: {places:,}. Make a model of each."
            if compared
            else "If groups show one place, as by day and by night, `--matcher learned` ties them."
        )


def show_frames(frames: Frames) -> None:
    located = f", {frames.with_gps:,} with GPS" if frames.with_gps else ""
    say(f"{frames.video}: {len(frames.names):,} of {count(frames.read, 'frame')} chosen{located}")
    if frames.cut:
        say(f"Warning: {frames.cut}")


def show_reconstruction(result: Reconstruction) -> None:
    for frames in result.videos:
        show_frames(frames)
    show_changes(result.changes)
    main, sizes = result.models[0], [len(model.registered) for model in result.models]
    scenes = [len(model.registered) for model in result.models if model.verdict] or sizes[:1]
    how = f"in {len(scenes)} places" if scenes[1:] else f"from {count(main.cameras, 'camera')}"
    say(f"Registered: {sum(scenes):,} of {count(result.photos, 'photo')}, {how}")
    say(f"Models: {len(sizes):,}" + (f" ({listing(sizes)} photos)" if sizes[1:] else ""))
    say(f"Reprojection error: {main.reprojection_error:.2f} px, over {count(main.points, 'point')}")
    for sentence in result.cameras[:SHOWN_FILES]:
        say(f"Camera: {sentence}")
    if main.rig:
        say(f"Rig: {main.rig}")
    if result.frame:
        say(f"Frame: {frame_sentence(result.frame)}")
    show_fixed(result.with_fixed_content)
    for file, pairs in result.denied.items():
        say(f"Denied: {count(pairs, 'pair')}, read from {file}")
    show_look_alikes(result.look_alikes.pairs, "kept from the mapper")
    reasons: dict[str, list[str]] = {}
    for photo in result.left_out:
        reasons.setdefault(photo.reason, []).append(photo.name)
    for reason, names in list(reasons.items())[:SHOWN_FILES]:
        say(f"Left out, {reason}: {len(names):,} ({listing(names)})")
    places = {
        "Model": result.sparse and Path(result.sparse, "0"),
        "Points": result.ply,
        "Cameras on a map": result.geojson,
        "Report": result.report,
        "Splat": result.splat,
    }
    for title, place in places.items():
        if place:
            say(f"{title}: {place}")
    for number, model in enumerate(
        result.models[:SHOWN_FILES] if sizes[1:] and main.verdict else []
    ):
        standing = model.verdict or "a piece of a larger model's scene"
        photos = f"{count(len(model.registered), 'photo')} ({listing(model.registered, 3)})"
        say(f"Model {number}: {standing}; {photos}; in {Path(result.sparse, str(number))}")
    if result.verdict:
        say(f"Verdict: {result.verdict}")
    for found in result.reasons[:SHOWN_FILES]:
        named = f" ({listing(found.photos, 3)})" if found.photos else ""
        say(f"  {found.text}{named} {found.remedy}")
