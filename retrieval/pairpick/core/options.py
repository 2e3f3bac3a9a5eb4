"""The settings that the public functions take. Each field is the flag of the same name."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pairpick.core.errors import PairpickError, require_choice, require_positive
from pairpick.core.formats import FORMATS

DEVICES = ("auto", "cpu", "cuda", "mps")
SEARCHES = ("auto", "exact", "ivf", "compressed")

ACCELERATORS = ("cuda", "mps")


PathName = str | PathLike[str]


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

    def __post_init__(self) -> None:
        require_choice("device", self.device, DEVICES)
        require_choice("search", self.search, SEARCHES)
        wrap_single_values(self, "weights", "include", "exclude")


def wrap_single_values(options: object, *names: str) -> None:
    """Take one string or path for a list of one, rather than for a list of its letters."""
    for name in names:
        if isinstance(value := getattr(options, name), str | PathLike):
            object.__setattr__(options, name, (value,))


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

    def __post_init__(self) -> None:
        if self.k is not None and self.max_pairs is not None:
            raise PairpickError("-k and --max-pairs both set the budget; give one of them.")
        require_positive("-k", self.k)
        require_positive("--max-pairs", self.max_pairs)
        require_positive("--max-gps-distance", self.max_gps_distance)
        wrap_single_values(self, "allow", "deny", "only_new")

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

    def __post_init__(self) -> None:
        require_choice("format", self.format, FORMATS)
        if FORMATS[self.format].id_file and self.project is None:
            raise PairpickError(
                f"The {self.format} format lists the project's own ids; pass --project "
                f"{FORMATS[self.format].id_file}."
            )
        if self.overlap and self.format != "json":
            raise PairpickError("Only JSON has room for overlap boxes; pass --format json.")
