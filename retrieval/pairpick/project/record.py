"""project.json: what a project remembers of its inputs, its settings and its model."""

import json
import os
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pairpick.core.errors import PairpickError
from pairpick.core.options import BuildOptions, MatchOptions, PairOptions, camera_is_given
from pairpick.embedding.models import MODELS
from pairpick.runtime.outputs import write_lines

FORMAT_VERSION = 2  # the folder without a record counts as 1
RECORD = "project.json"
_ONE_RUN = ("overwrite", "recompute", "device", "scheduler")  # these are not remembered
_PATHS = ("model", "weights", "image_list", "masks", "descriptors", "allow", "deny", "only_new")
_RIVALS = {"k": "max_pairs", "max_pairs": "k", "descriptors": "model", "model": "descriptors"}


@dataclass(frozen=True)
class Settings:
    match: MatchOptions
    build: BuildOptions
    pairs: PairOptions
    splat: bool = False
    seed: int = 0

    def _values(self) -> dict[str, Any]:
        values = {"splat": self.splat, "seed": self.seed}
        return values | asdict(self.match) | asdict(self.build) | asdict(self.pairs)

    def chosen(self) -> dict[str, Any]:
        """Those that are not the defaults, by their fields' names, as JSON can hold them."""
        usual = Settings(MatchOptions(), BuildOptions(), PairOptions())._values()
        found = {n: v for n, v in self._values().items() if v != usual[n] and v != []}
        if camera_is_given(replace(self.match, camera_params=())):
            found["camera_model"] = self.match.camera_model
        return {name: _plain(name, value) for name, value in found.items()}

    def over(self, remembered: dict[str, Any], reset: Collection[str]) -> "Settings":
        """With what is `remembered` for each setting at its default, unless that is `reset`."""
        chosen = self.chosen()
        if unknown := set(reset) - self._values().keys():
            raise PairpickError(
                f"There is no setting {min(unknown)!r} to reset; give a flag's name."
            )
        dropped = {*reset, *(_RIVALS.get(name) for name in (*chosen, *reset))}
        if {"camera_model", "model"} & (changed := dropped | chosen.keys()):
            # These belong to the model that they were given with.
            dropped |= {"camera_params"} if "camera_model" in changed else {"weights"}
        values = {name: value for name, value in remembered.items() if name not in dropped} | chosen

        def options(kind: Any) -> Any:
            return kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values})

        groups = map(options, (MatchOptions, BuildOptions, PairOptions))
        return Settings(*groups, splat=values.get("splat", False), seed=values.get("seed", 0))  # type: ignore[misc]

    def remembered(self) -> dict[str, Any]:
        return {name: value for name, value in self.chosen().items() if name not in _ONE_RUN}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if name in _PATHS and not (name == "model" and value in MODELS):
        return os.path.abspath(value)
    return value.item() if hasattr(value, "item") else value  # numpy's numbers


@dataclass(frozen=True)
class Record:
    inputs: dict[str, str]  # each one's path, by its subfolder of images/; or by "" for one folder
    settings: dict[str, Any] = field(default_factory=dict)
    # The rest is of the model.
    mapped_with: str = ""  # a digest of the settings that it depends on
    mapped_from: str = ""  # and one of the photos
    frame: dict[str, Any] = field(default_factory=lambda: {"kind": "kept"})
    verdict: str = ""
    zooming: list[str] = field(default_factory=list)  # photos whose one camera can't hold them
    previous: dict[str, Any] = field(
        default_factory=dict
    )  # the `verdict`, `frame` and `inputs` of previous/


def write_record(record: Record, folder: Path) -> None:
    contents = {"format": "pairpick project", "format_version": FORMAT_VERSION} | asdict(record)
    write_lines(folder / RECORD, [json.dumps(contents, indent=1)])


def read_record(folder: Path) -> Record:
    try:
        contents = json.loads((folder / RECORD).read_bytes())
        if (version := contents.pop("format_version")) > FORMAT_VERSION:
            raise PairpickError(
                f"The project {folder} has format version {version}, newer than this pairpick's "
                f"{FORMAT_VERSION}; upgrade pairpick."
            )
        del contents["format"]
        return Record(**contents)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise PairpickError(
            f"{folder / RECORD} can't be read; run with the inputs and --overwrite."
        ) from error
