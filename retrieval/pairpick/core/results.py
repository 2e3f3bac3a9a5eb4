"""What the public functions give back: their results, and their progress on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pairpick.core.errors import PairpickError

GOOD, DOUBTFUL, BAD = "good", "doubtful", "bad"
JOIN_VISITS = (
    "For one model, export with --format hloc, and use a learned matcher such as LightGlue."
)

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """The default: a library prints nothing."""


@dataclass(frozen=True)
class Skipped:
    """A file that was left out, and why."""

    name: str
    reason: str


class Changes(NamedTuple):
    """Counts of photos, since the last run."""

    added: int = 0
    changed: int = 0
    renamed: int = 0
    dropped: int = 0


class Pair(NamedTuple):
    """Two photos worth matching, by their names relative to the photo folder."""

    image_a: str
    image_b: str
    score: float  # higher is better
    reason: str
    # The probability that the matcher the list is meant for verifies the pair; None without
    # reranking.
    chance: float | None = None


class _MatchFields(NamedTuple):
    query: str
    image: str
    score: float  # higher is better
    chance: float | None = None  # the probability of one place; None without reranking
    verified: bool = False  # whether their matches are geometrically consistent
    mirrored: bool = False  # one is a mirror image, so no model can hold both
    # For a verified match, the box of the overlap in `image`, in pixels of its file.
    box: tuple[float, ...] | None = None


class Match(_MatchFields):
    """A photo of the index that a query photo seems to overlap. It unpacks into seven fields."""

    # This and `longitude` are from the geotag of `image`, in degrees.
    latitude: float | None = None
    longitude: float | None = None

    def __new__(
        cls,
        *fields: Any,
        latitude: float | None = None,
        longitude: float | None = None,
        **named: Any,
    ) -> "Match":
        match = super().__new__(cls, *fields, **named)
        match.latitude, match.longitude = latitude, longitude
        return match

    def at(self, latitude: float, longitude: float) -> "Match":
        """Returns a copy with this geotag, or the match itself if the latitude is NaN."""
        if math.isnan(latitude):
            return self
        return self._replace(latitude=round(latitude, 7), longitude=round(longitude, 7))

    # A named tuple's own methods know only its seven fields, and would drop the geotag.
    def _asdict(self) -> dict[str, Any]:  # type: ignore[misc]
        return super()._asdict() | {"latitude": self.latitude, "longitude": self.longitude}

    def _replace(self, **changes: Any) -> "Match":  # type: ignore[misc, override]
        return type(self)(**self._asdict() | changes)

    __replace__ = _replace  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Match):
            return self._asdict() == other._asdict()
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = _MatchFields.__hash__

    def __repr__(self) -> str:
        return f"Match({', '.join(f'{name}={own!r}' for name, own in self._asdict().items())})"


class Position(NamedTuple):
    """Where a query was taken, by the geotags of its answers."""

    latitude: float
    longitude: float
    radius: float  # metres; it holds the true place about nine times in ten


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
    # For each frame of a burst, the frame that represents the burst in pairing.
    same_spot: dict[str, str] = field(default_factory=dict)
    with_fixed_content: int = 0  # photos in which content fixed in the frame is masked
    with_patches: int = field(default=0, kw_only=True)  # photos with patch tokens: all or none
    # The flags that the index remembers, as the words of a command line.
    flags: list[str] = field(default_factory=list, kw_only=True)
    # Only `build_index` fills these in.
    changes: Changes = field(default=Changes(), compare=False, kw_only=True)
    described: int = field(default=0, compare=False)  # photos that were new or had changed
    # Photos that were described again, because another network replaced the quick one.
    completed: int = field(default=0, compare=False, kw_only=True)
    verdict: "Verdict | None" = field(default=None, compare=False)  # for the default pair list


@dataclass(frozen=True)
class Verdict:
    """What an export wrote, and what to expect of it."""

    images: int
    pairs: int
    groups: list[int]  # photos in each scene that the pairs should hold together, largest first
    without_partner: list[str]  # photos with no pair that is expected to verify
    not_in_project: list[str]
    next_command: str
    index: str = field(default="", compare=False)  # the folder of the index
    look_alikes: list[tuple[str, str]] = field(default_factory=list)  # left out, strongest first
    changes: Changes = field(default=Changes(), compare=False, kw_only=True)
    members: list[list[str]] = field(default_factory=list, repr=False)  # the photos of each group
    unlisted: list[str] = field(default_factory=list)  # photos that are in no pair
    # Each list holds the positions in `groups`, from 0, of groups that show the same place, though
    # the matcher can't join them.
    same_place: list[list[int]] = field(default_factory=list)


class Overlap(NamedTuple):
    """The part that two photos share. Every field is None if they don't overlap.

    The boxes are in pixels of the files as stored, before EXIF orientation, which is COLMAP's
    frame.
    """

    box_a: list[float] | None = None
    box_b: list[float] | None = None
    scale: float | None = None  # pixels of the second file for one of the first
    turn: float | None = None  # degrees clockwise, in -180..180


@dataclass(frozen=True)
class Answers:
    """What a query found."""

    matches: list[Match]
    asked: list[str]  # every query photo that could be read
    skipped: list[Skipped]
    device: str
    # The remaining fields are keyed by the query's name.
    reasons: dict[str, str] = field(default_factory=dict)  # why the query is unmatched
    positions: dict[str, Position] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # a video frame's time in its video
    best: dict[str, Match] = field(default_factory=dict)  # an unmatched query's best candidate

    @property
    def unmatched(self) -> list[str]:
        """The queries without an answer. For a pair list, `matches` still has their best photos."""
        matched = {match.query for match in self.matches} - self.reasons.keys()
        return [name for name in self.asked if name not in matched]


@dataclass(frozen=True)
class LookAlikes:
    """The verified pairs that contradict better evidence, and so would fold a model."""

    pairs: list[tuple[str, str]] = field(default_factory=list)  # strongest first
    # The pairs that may still fold the model, because nothing tells the similar parts apart.
    undecided: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Standing:
    """How well the verified pairs of a COLMAP database connect its photos."""

    tried: int
    verified: int
    groups: list[int]  # photos in each, largest first
    without_partner: list[str]
    not_in_project: list[str]
    next_command: str = ""
    index: str = ""  # the folder of the index
    changes: Changes = field(default=Changes(), compare=False, kw_only=True)
    # The number of pairs that `repair` proposed, for each reason.
    proposed: dict[str, int] = field(default_factory=dict)
    members: list[list[str]] = field(default_factory=list, repr=False)  # the photos of each group
    look_alikes: LookAlikes = field(default_factory=LookAlikes)


@dataclass(frozen=True)
class Groups:
    """The scenes that an unsorted collection of photos falls into."""

    members: list[list[str]]  # largest first, as the files are numbered
    unplaced: list[str]
    same_place: list[list[int]] = field(default_factory=list)  # as in `Verdict`


@dataclass(frozen=True)
class Frames:
    """The frames taken from one video."""

    video: str
    names: list[str]  # each is the frame's number in the video, from 0
    read: int  # frames in all
    with_gps: int
    cut: str  # a message if the video ends early, and otherwise empty


@dataclass(frozen=True)
class SparseModel:
    """One of COLMAP's models."""

    registered: list[str]
    cameras: int
    points: int
    reprojection_error: float  # pixels, the mean
    # Only `reconstruct` fills these in. Only the largest model of a scene has a verdict.
    verdict: str = ""
    reasons: list["Reason"] = field(default_factory=list)
    frame: "Frame | None" = None
    rig: str = ""  # a sentence for the user, if the cameras were mapped as a rig
    lenses: list[str] = field(default_factory=list)  # what cameras were chosen and why


@dataclass(frozen=True)
class Reason:
    """Why a model is doubtful or bad."""

    check: str  # a word for programs; docs/verdict.md lists them
    level: str  # "doubtful" or "bad"
    text: str
    remedy: str
    photos: list[str]


@dataclass(frozen=True)
class Frame:
    """What a model's coordinates mean."""

    # "gps": metres east, north and up. "upright": z is up, at no scale. "kept": as first mapped.
    # "rig": z is up, in the units of the rig's file.
    kind: str
    origin: list[float] | None = None  # for "gps": latitude, longitude and altitude
    gps_error: float | None = None  # the cameras' root mean square distance from GPS, in metres


def frame_sentence(frame: Frame, with_origin: bool = True) -> str:
    if frame.origin and not with_origin:
        words = "metres east, north and up"
    elif frame.origin:
        latitude, longitude, altitude = frame.origin
        words = f"metres east, north and up from {latitude:.6f}, {longitude:.6f}, {altitude:.1f} m"
    elif frame.kind == "rig":
        words = "z is up, in the units of the rig's file"
    else:
        words = (
            "z is up, at no scale" if frame.kind == "upright" else "as first mapped, at no scale"
        )
    return (
        words
        if frame.gps_error is None
        else f"{words}; the cameras are {frame.gps_error:.2f} m from GPS"
    )


@dataclass(frozen=True)
class Near:
    """Roughly where a photo was taken, by the cameras that it matches."""

    centre: list[float]  # in the model's frame
    radius: float


@dataclass(frozen=True)
class Pose:
    """A photo's camera in a model. If `centre` is None, the photo could not be registered."""

    name: str
    centre: list[float] | None = None
    rotation: list[list[float]] | None = None  # camera from world, for the file as stored
    focal: float | None = None  # pixels
    latitude: float | None = None  # This and the next two are set if the model is georeferenced.
    longitude: float | None = None
    altitude: float | None = None
    inliers: int = 0  # its 2D-3D matches that fit the pose
    principal_point: list[float] | None = None  # pixels; far from the middle in a crop
    reason: str = ""  # why it could not be registered
    model: int = 0  # the number in `sparse` of the model that it is in
    near: Near | None = None  # for a photo that is matched, and has no `centre`
    seconds: float | None = None  # a video frame's time in its video


@dataclass(frozen=True, kw_only=True)
class Reconstruction:
    """What the mapper made of the photos."""

    photos: int
    # The models are in the order of their folders in `sparse`. They are numbered by size at first,
    # and each keeps its number in later runs.
    models: list[SparseModel]
    left_out: list[Skipped]  # the photos that are not in the largest model of their scene
    sparse: str  # the folder of the models
    images: str  # the folder that their names are relative to
    videos: list[Frames] = field(default_factory=list)
    report: str = ""
    splat: str = ""
    look_alikes: LookAlikes = field(default_factory=LookAlikes)
    with_fixed_content: int = 0  # photos in which content fixed in the frame is masked
    poses: list[Pose] = field(default_factory=list, repr=False)  # of the first model
    verdict: str = ""  # "good", "doubtful" or "bad"
    reasons: list[Reason] = field(default_factory=list)  # worst first
    # Only `reconstruct` fills these in.
    cameras: list[str] = field(default_factory=list)  # what was chosen and why, in sentences
    frame: Frame | None = None
    changes: Changes = field(default=Changes(), compare=False, kw_only=True)
    ply: str = ""
    geojson: str = ""
    # The number of pairs in each `deny` file that was read.
    denied: dict[str, int] = field(default_factory=dict)


class NoModel(PairpickError):
    """The mapper registered no photos. `result` says why."""

    result: Reconstruction


@dataclass(frozen=True)
class Labelled:
    """What a label file holds."""

    matching: int
    failed: int
    skipped: list[Skipped]


@dataclass(frozen=True)
class Trained:
    """What a training run did."""

    margin: float | None  # Only the paper's recipe gives this and `history`.
    history: list[dict[str, float | None]]  # each `epoch`, with `loss` and `validation_roc_auc`
    # The default recipe gives each metric on held-out labels, before the fit and after it.
    held_out: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Demo:
    """How pairpick did on the rendered scene."""

    info: IndexInfo
    verdict: Verdict
    overlapping: int  # the chosen pairs that truly overlap
    overlapping_in_scene: int
    reconstruction: Reconstruction | None
