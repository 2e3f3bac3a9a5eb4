"""project.json: what a project remembers of its inputs, its settings and its model."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pairpick.core.errors import PairpickError
from pairpick.core.options import BuildOptions, MatchOptions, PairOptions
from pairpick.core.remembering import ONE_RUN, Flags, chosen, options_of, over
from pairpick.indexing.remembered import lasting_weights
from pairpick.runtime.outputs import write_lines
from pairpick.sfm.project.layout import PREVIOUS, SPARSE

FORMAT_VERSION = 4  # the folder without a record counts as 1
RECORD = "project.json"


@dataclass(frozen=True)
class Settings:
    match: MatchOptions
    build: BuildOptions
    pairs: PairOptions
    splat: bool = False
    seed: int = 0

    def _chosen(self) -> Flags:
        own = {"splat": bool(self.splat), "seed": int(self.seed)}
        flags: Flags = {name: value for name, value in own.items() if value}
        return flags | chosen(self.match) | chosen(self.build) | chosen(self.pairs)

    def over(self, remembered: Flags, reset: Collection[str]) -> "Settings":
        """Fills in the `remembered` value of each setting at its default, unless it is `reset`."""
        known = ["splat", "seed", *asdict(self.match), *asdict(self.build), *asdict(self.pairs)]
        flags = over(self._chosen(), remembered, reset, known)
        groups: Any = (
            options_of(kind, flags) for kind in (MatchOptions, BuildOptions, PairOptions)
        )
        return Settings(*groups, splat=flags.get("splat", False), seed=flags.get("seed", 0))  # type: ignore[misc]

    def remembered(self) -> Flags:
        flags = {name: value for name, value in self._chosen().items() if name not in ONE_RUN}
        own = lasting_weights(flags.pop("weights", ()))
        return flags | ({"weights": own} if own else {})


@dataclass(frozen=True)
class ProjectRecord:
    # Each input's path, by its subfolder of images/. A single folder has the key "".
    inputs: dict[str, str]
    settings: dict[str, Any] = field(default_factory=dict)
    # The other fields describe the model.
    mapped_with: str = ""  # a digest of the settings that it depends on
    mapped_from: str = ""  # a digest of the photos that it was mapped from
    frame: dict[str, Any] = field(default_factory=lambda: {"kind": "kept"})
    verdict: str = ""
    verdicts: list[str] = field(default_factory=list)  # each model's, since version 4
    # The photos that share one camera, though their lens zooms.
    zooming: list[str] = field(default_factory=list)
    other_frames: list[dict[str, Any]] = field(default_factory=list)  # of sparse/1 and so on
    denied: list[list[str]] = field(default_factory=list)  # the pairs in the `deny` lists
    # The `verdict`, `frame` and `inputs` of previous/.
    previous: dict[str, Any] = field(default_factory=dict)

    def frames(self, models: int) -> list[dict[str, Any]]:
        """Returns the frames of at least `models` models.

        Before version 3, every model but the first stood upright.
        """
        return [self.frame, *self.other_frames, *[{"kind": "upright"}] * models]


def write_record(record: ProjectRecord, folder: Path) -> None:
    contents = {"format": "pairpick project", "format_version": FORMAT_VERSION} | asdict(record)
    write_lines(folder / RECORD, [json.dumps(contents, indent=1)])


def is_record(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads(path.read_bytes())["format"] == "pairpick project"
    return False


def read_record(folder: Path) -> ProjectRecord:
    try:
        contents = json.loads((folder / RECORD).read_bytes())
        if (version := contents.pop("format_version")) > FORMAT_VERSION:
            raise PairpickError(
                f"The project {folder} has format version {version}, newer than this pairpick's "
                f"{FORMAT_VERSION}; upgrade pairpick."
            )
        del contents["format"]
        return ProjectRecord(**contents)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise PairpickError(
            f"{folder / RECORD} can't be read; run with the inputs and --overwrite."
        ) from error


def recorded_verdict(model: Path) -> str:
    """Returns the recorded verdict on the model in that folder, or "" if it is in no project."""
    folder = model.resolve()
    folder, number = (folder.parent, int(folder.name)) if folder.name.isdecimal() else (folder, 0)
    if not is_record(folder.parent / RECORD):
        return ""
    record = read_record(folder.parent)
    verdicts = {
        SPARSE: record.verdicts or [record.verdict],
        PREVIOUS: [record.previous.get("verdict", "")],
    }
    return "".join(verdicts.get(folder.name, [])[number : number + 1])
