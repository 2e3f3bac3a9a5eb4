"""The settings of a choice of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pairpick.errors import PairpickError, require_positive
from pairpick.indexing.options import PathName, wrap_single_values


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
