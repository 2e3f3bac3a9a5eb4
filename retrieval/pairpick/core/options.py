"""The settings that the public functions take. Each field is the flag of the same name."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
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
LABEL_SOURCES = ("bow", "colmap")
BOX_LOSSES = ("giou", "iou", "mse")


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """How to index a folder. Each field is the `build-index` flag of the same name."""

    model: PathName | None = None  # a name or a checkpoint; None keeps an existing index's model
    weights: Sequence[PathName] = ()
    rerank: bool = True
    device: str = "auto"
    search: str = "auto"
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    image_list: PathName | None = None
    masks: PathName | None = None
    rig: bool = False
    strict: bool = False
    overwrite: bool = False
    scheduler: str | None = None
    keep_fixed: bool = False
    descriptors: PathName | None = None
    recompute: bool = False

    def flags(self) -> list[object]:
        """As a further command on the same index must repeat them."""
        words: list[object] = ["--no-rerank"] * (not self.rerank)
        for field in fields(self):
            value, flag = getattr(self, field.name), f"--{field.name.replace('_', '-')}"
            if value and value != field.default and field.name not in ("overwrite", "recompute"):
                values = value if isinstance(value, list | tuple) else [value]
                words += [flag] if value is True else [w for v in values for w in (flag, v)]
        return words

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

    def __post_init__(self) -> None:
        check_fields(self)
        if self.k is not None and self.max_pairs is not None:
            raise PairpickError("-k and --max-pairs both set the budget; give one of them.")
        require_positive("-k", self.k)
        require_positive("--max-pairs", self.max_pairs)
        require_positive("--max-gps-distance", self.max_gps_distance)
        if self.min_chance is not None and not 0 <= self.min_chance <= 1:
            raise PairpickError(f"--min-chance is {self.min_chance}; give a number from 0 to 1.")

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

    def __post_init__(self) -> None:
        check_fields(self)
        require_positive("k", self.k)
        require_choice("device", self.device, DEVICES)
        require_choice("format", self.format or "colmap", QUERY_FORMATS)
        if self.format and not self.output:
            raise PairpickError("--format is for a pair list; name its file with -o.")


class _Unasked(str):
    """A default that can be told from the same word when a user gives it."""


@dataclass(frozen=True, kw_only=True)
class MatchOptions:
    """The features and cameras of `match` and `reconstruct`. Each field is the flag of its name."""

    max_features: int | None = None  # a photo; None is 8192
    cameras: str = "auto"
    camera_model: str = _Unasked("SIMPLE_RADIAL")  # unless given, `reconstruct` chooses
    camera_params: Sequence[float] = ()  # in COLMAP's order for the model

    def __post_init__(self) -> None:
        object.__setattr__(self, "camera_params", _numbers(self.camera_params))
        check_fields(self)
        require_positive("--max-features", self.max_features)
        require_choice("--cameras", self.cameras, CAMERA_MODES)
        if self.camera_model.lower() == "auto":
            object.__setattr__(self, "camera_model", MatchOptions.camera_model)
        elif not isinstance(self.camera_model, _Unasked):
            object.__setattr__(self, "camera_model", self.camera_model.upper())


def camera_is_given(options: MatchOptions) -> bool:
    return bool(options.camera_params) or not isinstance(options.camera_model, _Unasked)


def _numbers(given: str | Sequence[float]) -> tuple[float, ...]:
    """Text too, as COLMAP's own flag takes it."""
    try:
        numbers = tuple(
            map(float, given.replace(",", " ").split() if isinstance(given, str) else given)
        )
        if not all(map(math.isfinite, numbers)) or (numbers and numbers[0] <= 0):
            raise ValueError
    except (TypeError, ValueError) as error:
        raise PairpickError(
            f"--camera-params is {given!r}; give numbers, the focal length first: 800,400,300,0."
        ) from error
    return numbers


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """Where ground truth comes from. Each field is the `labels` flag of the same name."""

    source: str = "bow"
    top: int = 500  # partners verified a photo; more find weaker pairs, and take longer in step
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
