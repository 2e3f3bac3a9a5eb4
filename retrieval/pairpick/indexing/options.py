"""The settings of a build."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from pairpick.errors import require_choice

PathName = str | PathLike[str]
DEVICES = ("auto", "cpu", "cuda", "mps")
SEARCHES = ("auto", "exact", "ivf", "compressed")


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
