"""The settings that the public functions take. Each field is the flag of the same name."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pairpick.core.arguments import check_fields
from pairpick.core.errors import PairpickError, require_choice, require_positive
from pairpick.core.formats import FORMATS

PathName = str | PathLike[str]
ACCELERATORS = ("cuda", "mps")
DEVICES = ("auto", "cpu", *ACCELERATORS)
SEARCHES = ("auto", "exact", "ivf", "compressed")
CAMERA_MODES = ("auto", "single", "folder", "photo")
QUERY_FORMATS = ("colmap", "hloc")
MATCHERS = SIFT, LEARNED = "sift", "learned"
LABEL_SOURCES = ("bow", "colmap")
BOX_LOSSES = ("giou", "iou", "mse")


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """How to index a folder. Each field is the `build-index` flag of the same name."""

    model: PathName | None = None  # a name or a checkpoint; None keeps an existing index's model
    weights: Sequence[PathName] = ()
    # For each `bool | None` field, None keeps the index's setting. In a new index, only `rerank` is
    # on.
    rerank: bool | None = None
    device: str = "auto"
    search: str = "auto"
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    image_list: PathName | None = None
    masks: PathName | None = None
    rig: bool | None = None
    strict: bool | None = None
    overwrite: bool = False
    scheduler: str | None = None
    keep_fixed: bool | None = None
    descriptors: PathName | None = None
    recompute: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        require_choice("device", self.device, DEVICES)
        require_choice("search", self.search, SEARCHES)
        if self.descriptors is not None and (self.model or self.weights):
            raise PairpickError("--descriptors takes the place of --model and --weights; give one.")


@dataclass(frozen=True, kw_only=True)
class PairOptions:
    """Which pairs to choose. Each field is the `export` flag of the same name."""

    k: int | None = None
    max_pairs: int | None = None
    allow: Sequence[PathName] = ()
    deny: Sequence[PathName] = ()
    only_new: Sequence[PathName] = ()
    max_gps_distance: float | None = None  # metres
    skip_same_shot: bool = False
    keep_look_alikes: bool = False
    min_chance: float | None = None
    matcher: str | None = None  # None is "learned" for hloc's formats, and else "sift"

    def __post_init__(self) -> None:
        check_fields(self)
        if self.k is not None and self.max_pairs is not None:
            raise PairpickError("-k and --max-pairs both set the budget; give one of them.")
        require_positive("-k", self.k)
        require_positive("--max-pairs", self.max_pairs)
        require_positive("--max-gps-distance", self.max_gps_distance)
        require_choice("--matcher", self.matcher or SIFT, MATCHERS)
        _require_chance(self.min_chance)

    def files(self) -> list[Path]:
        return [Path(file) for file in (*self.allow, *self.deny, *self.only_new)]


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """How to write pairs. Each field is the `export` flag of the same name."""

    format: str = "colmap"
    project: PathName | None = None
    prefix: str = ""
    strip_prefix: str = ""
    safe_names: PathName | None = None
    overlap: bool = False
    write_masks: PathName | None = None
    convert: bool = False
    image_list: PathName | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        require_choice("format", self.format, FORMATS)
        if FORMATS[self.format].id_file and self.project is None:
            raise PairpickError(
                f"The {self.format} format lists the project's own ids; pass --project "
                f"{FORMATS[self.format].id_file}."
            )
        if self.convert and self.safe_names is None:
            raise PairpickError("--convert needs a folder for its copies; add --safe-names DIR.")
        if self.overlap and self.format != "json":
            raise PairpickError("Only JSON has room for overlap boxes; pass --format json.")


@dataclass(frozen=True, kw_only=True)
class QueryOptions:
    """What to ask of an index. Each field is the `query` flag of the same name."""

    k: int = 10
    output: PathName | None = None
    format: str | None = None
    only_registered: PathName | None = None
    root: PathName | None = None
    sheet: PathName | None = None
    weights: Sequence[PathName] = ()
    device: str = "auto"
    min_chance: float | None = None  # None is 0.7, or 0 for a pair list
    box: Sequence[float] = ()  # x0, y0, x1, y1 in pixels of each query's file as stored
    descriptors: PathName | None = None
    status: bool = False  # Whether to report an unreadable photo as an answer, and not as an error.
    # A latitude, a longitude and a radius in metres. Only photos inside that circle are searched.
    near: Sequence[float] = ()
    # Only the indexed photos or folders that these globs name are searched.
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    sequence: bool = False  # Whether each folder's photos form a sequence, in name order.

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", _numbers(self.box, "--box", _is_box, _BOX))
        object.__setattr__(self, "near", _numbers(self.near, "--near", _is_circle, _CIRCLE))
        check_fields(self)
        _require_chance(self.min_chance)
        require_positive("k", self.k)
        require_choice("device", self.device, DEVICES)
        require_choice("format", self.format or "colmap", QUERY_FORMATS)
        if self.format and not self.output:
            raise PairpickError("--format is for a pair list; name its file with -o.")


@dataclass(frozen=True, kw_only=True)
class LocateOptions:
    """What is known of a model and of new photos. Each field is the `locate` flag of its name."""

    images: PathName | None = None  # the photo folder, for a COLMAP model outside a project
    camera_model: str = "auto"  # This and `camera_params` are as in `MatchOptions`.
    camera_params: Sequence[float] = ()
    sequence: bool = False

    def __post_init__(self) -> None:
        lens = MatchOptions(camera_model=self.camera_model, camera_params=self.camera_params)
        object.__setattr__(self, "camera_model", lens.camera_model)
        object.__setattr__(self, "camera_params", lens.camera_params)
        check_fields(self)


@dataclass(frozen=True, kw_only=True)
class MatchOptions:
    """The features and cameras of `match` and `reconstruct`. Each field is the flag of its name."""

    max_features: int | None = None  # for each photo; None means 8192
    cameras: str = "auto"
    camera_model: str = "auto"  # or the name of one of COLMAP's camera models
    camera_params: Sequence[float] = ()  # in COLMAP's order for the model
    rig_config: PathName | None = None  # COLMAP's rig file. Only `reconstruct` uses it.
    hold_camera: bool = False  # Whether to keep `camera_params` fixed. Only `reconstruct` uses it.

    def __post_init__(self) -> None:
        object.__setattr__(
            self,
            "camera_params",
            _numbers(self.camera_params, "--camera-params", lambda n: n[0] > 0, _PARAMS),
        )
        check_fields(self)
        require_positive("--max-features", self.max_features)
        require_choice("--cameras", self.cameras, CAMERA_MODES)
        object.__setattr__(self, "camera_model", self.camera_model.upper().replace("AUTO", "auto"))


def camera_is_given(options: MatchOptions | LocateOptions) -> bool:
    return bool(options.camera_params) or options.camera_model != "auto"


def starting_model(options: MatchOptions | LocateOptions) -> str:
    return options.camera_model.replace("auto", "SIMPLE_RADIAL")


_PARAMS = "numbers, the focal length first: 800,400,300,0"
_BOX = "the left, top, right and bottom in pixels: 100,50,400,300"
_CIRCLE = "the latitude, the longitude and a radius in metres: 48.858,2.294,500"


def _is_circle(numbers: tuple[float, ...]) -> bool:
    return len(numbers) == 3 and abs(numbers[0]) <= 90 and abs(numbers[1]) <= 180 and numbers[2] > 0


def _is_box(numbers: tuple[float, ...]) -> bool:
    return len(numbers) == 4 and numbers[0] < numbers[2] and numbers[1] < numbers[3]


def _require_chance(chance: float | None) -> None:
    if chance is not None and not 0 <= chance <= 1:
        raise PairpickError(f"--min-chance is {chance}; give a number from 0 to 1.")


def _numbers(
    given: str | Sequence[float], flag: str, sound: Callable[[tuple[float, ...]], bool], wanted: str
) -> tuple[float, ...]:
    """Returns the numbers, if they are finite and pass `sound`.

    They may also be given as comma-separated text, which is how COLMAP's own flag takes them.
    """
    try:
        numbers = tuple(
            map(float, given.replace(",", " ").split() if isinstance(given, str) else given)
        )
        if not all(map(math.isfinite, numbers)) or (numbers and not sound(numbers)):
            raise ValueError
    except (TypeError, ValueError) as error:
        raise PairpickError(f"{flag} is {given!r}; give {wanted}.") from error
    return numbers


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """Where ground truth comes from. Each field is the `labels` flag of the same name."""

    source: str = "bow"
    # Candidates to verify for each photo. More find weaker pairs, and take proportionally longer.
    top: int = 500
    verify: bool = True
    project: PathName | None = None
    boxes: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        require_choice("source", self.source, LABEL_SOURCES)
        require_positive("--top", self.top)


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What `train` and `train-overlap` share. Each field is the flag of the same name."""

    labels: Sequence[PathName] = ()
    # For `train`: the query photos that the labels name, taken on another visit to the place.
    queries: PathName | None = None
    weights: Sequence[PathName] = ()
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        check_fields(self)
        require_choice("device", self.device, DEVICES)


def as_paths(given: PathName | Iterable[PathName]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | PathLike) else list(map(Path, given))


def optional_path(given: PathName | None) -> Path | None:
    return None if given is None else Path(given)
