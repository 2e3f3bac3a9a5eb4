"""Flags that an index or a project keeps from one run to the next."""

import os
from collections.abc import Collection
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

from pairpick.core.errors import PairpickError

T = TypeVar("T")
Flags = dict[str, Any]  # keyed by the options' field names, with values that JSON can hold
ONE_RUN = ("overwrite", "recompute", "device", "scheduler")  # these are never remembered
# These flags say which photos, and which parts of them, may be used. So even --overwrite keeps
# them.
SELECTING = ("include", "exclude", "image_list", "masks")
# A photo that was left out may be private, so only --reset ever takes a glob out of this flag.
ADDS_UP = "exclude"
# The value of each on/off flag when it is not given.
_SWITCHES = {"rerank": True, "rig": False, "keep_fixed": False, "strict": False}
_PATHS = {
    "weights",
    "image_list",
    "masks",
    "descriptors",
    "rig_config",
    "allow",
    "deny",
    "only_new",
    "project",
    "safe_names",
    "sparse",
    "write_masks",
}
_RIVALS = {"k": "max_pairs", "max_pairs": "k", "descriptors": "model", "model": "descriptors"}


def chosen(options: Any) -> Flags:
    """Returns the fields of `options` that differ from their defaults."""
    usual, values = asdict(type(options)()), asdict(options)
    return {n: _plain(n, value) for n, value in values.items() if value not in (usual[n], [])}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if name in _PATHS or (name == "model" and os.path.isfile(value)):
        return os.path.abspath(value)
    return value.item() if hasattr(value, "item") else value  # JSON can't hold numpy's scalars.


def over(given: Flags, remembered: Flags, reset: Collection[str], known: Collection[str]) -> Flags:
    """Merges the `given` flags over the `remembered` ones, leaving out those to `reset`."""
    if unknown := set(reset) - set(known):
        raise PairpickError(f"There is no setting {min(unknown)!r} to reset; give a flag's name.")
    dropped = {*reset, *(_RIVALS.get(name) for name in (*given, *reset))}
    for model, its_own in (("camera_model", "camera_params"), ("model", "weights")):
        if model in dropped or model in given:
            dropped.add(its_own)
    flags = {name: value for name, value in remembered.items() if name not in dropped} | given
    if ADDS_UP in given and ADDS_UP not in dropped:
        flags[ADDS_UP] = list(dict.fromkeys([*remembered.get(ADDS_UP, ()), *given[ADDS_UP]]))
    return {name: value for name, value in flags.items() if value is not _SWITCHES.get(name)}


def lasting(remembered: Flags, same_photos: bool, overwrite: bool) -> Flags:
    """Returns the remembered flags that still apply to this run.

    A run on other photos keeps only `exclude`. One that overwrites keeps SELECTING and `deny`.
    """
    kept = [ADDS_UP] if not same_photos else (*SELECTING, "deny") if overwrite else remembered
    return {name: value for name, value in remembered.items() if name in kept}


def files_in(flags: Flags) -> list[Path]:
    return [word for word in spelled(flags) if isinstance(word, Path)]


def options_of(kind: type[T], flags: Flags) -> T:
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: flags[name] for name in names if flags.get(name) is not None})


def spelled(flags: Flags) -> list[str | Path]:
    """Returns the flags as the words of a command line."""
    words: list[str | Path] = []
    for name, value in flags.items():
        flag = "-k" if name == "k" else f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        for item in value if isinstance(value, list) else [value]:
            words += (
                [flag]
                if isinstance(item, bool)
                else [flag, Path(item) if name in _PATHS else str(item)]
            )
    return words
