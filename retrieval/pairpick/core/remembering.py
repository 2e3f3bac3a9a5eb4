"""Flags that an index or a project keeps from one run to the next."""

import os
from collections.abc import Collection
from dataclasses import asdict, fields
from typing import Any, TypeVar

from pairpick.core.errors import PairpickError

T = TypeVar("T")
Flags = dict[str, Any]  # by the names of their options' fields, as JSON can hold them
ONE_RUN = ("overwrite", "recompute", "device", "scheduler")  # these are never remembered
_PATHS = {
    "weights",
    "image_list",
    "masks",
    "descriptors",
    "rig_config",
    "allow",
    "deny",
    "only_new",
}
_RIVALS = {"k": "max_pairs", "max_pairs": "k", "descriptors": "model", "model": "descriptors"}


def chosen(options: Any) -> Flags:
    """Those that are not the defaults."""
    usual, values = asdict(type(options)()), asdict(options)
    return {n: _plain(n, value) for n, value in values.items() if value not in (usual[n], [])}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if name in _PATHS or (name == "model" and os.path.isfile(value)):
        return os.path.abspath(value)
    return value.item() if hasattr(value, "item") else value  # numpy's numbers


def over(given: Flags, remembered: Flags, reset: Collection[str], known: Collection[str]) -> Flags:
    """With what is `remembered` for each flag that is neither `given` nor `reset`."""
    if unknown := set(reset) - set(known):
        raise PairpickError(f"There is no setting {min(unknown)!r} to reset; give a flag's name.")
    dropped = {*reset, *(_RIVALS.get(name) for name in (*given, *reset))}
    for model, its_own in (("camera_model", "camera_params"), ("model", "weights")):
        if model in dropped or model in given:
            dropped.add(its_own)
    return {name: value for name, value in remembered.items() if name not in dropped} | given


def options_of(kind: type[T], flags: Flags) -> T:
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: flags[name] for name in names if flags.get(name) is not None})


def spelled(flags: Flags) -> list[str]:
    """As on a command line."""
    words = []
    for name, value in flags.items():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        for item in value if isinstance(value, list) else [value]:
            words += [flag] if isinstance(item, bool) else [flag, str(item)]
    return words
