"""What the public functions return."""

from dataclasses import dataclass
from typing import NamedTuple

from pairpick.photos.finding import Skipped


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
