"""The settings of an export."""

from dataclasses import dataclass

from pairpick.errors import PairpickError, require_choice
from pairpick.export.formats import FORMATS
from pairpick.indexing.options import PathName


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
