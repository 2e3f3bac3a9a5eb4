"""What the public functions give back: their results, and their progress on the way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """The default: a library prints nothing."""


@dataclass(frozen=True)
class Skipped:
    """A file that was left out, and why."""

    name: str
    reason: str


class Pair(NamedTuple):
    """Two photos worth matching, by their names relative to the photo folder."""

    image_a: str
    image_b: str
    score: float  # higher is better
    reason: str


class Match(NamedTuple):
    """A photo of the index that a query photo seems to overlap."""

    query: str
    image: str
    score: float  # higher is better


@dataclass(frozen=True)
class IndexInfo:
    """What an index holds."""

    images: int
    folder: str
    format_version: int
    model: str
    rerank: bool
    device: str
    search: str
    search_device: str
    search_recall: float
    with_gps: int
    skipped: list[Skipped]
    blank: list[str]
    duplicates: dict[str, str]  # each duplicate's original


@dataclass(frozen=True)
class Verdict:
    """What an export wrote, and what to expect of it."""

    images: int
    pairs: int
    groups: list[int]  # photos in each scene that the pairs should hold together, largest first
    without_partner: list[str]  # photos with no pair that is expected to verify
    not_in_project: list[str]
    next_command: str


class Overlap(NamedTuple):
    """In pixels of the files as stored, which is COLMAP's frame. All None without an overlap."""

    box_a: list[float] | None = None
    box_b: list[float] | None = None
    scale: float | None = None  # pixels of the second file for one of the first
    turn: float | None = None  # degrees clockwise, in -180..180
