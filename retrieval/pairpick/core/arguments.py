"""Hold what a program passes in against its annotation, so that a mistake is named at the door."""

import collections.abc
import numbers
from dataclasses import fields
from os import PathLike
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from pairpick.core.errors import PairpickError

# What passes for each type, and its name. numpy's numbers are numbers, and 0 and 1 are flags.
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (numbers.Integral, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    PathLike: (PathLike, "a path"),
    NoneType: (NoneType, "None"),
    collections.abc.Callable: (collections.abc.Callable, "a function"),
    collections.abc.Sequence: ((), "a list of those"),
}


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value. For a sequence, an iterator is read out, and one item stands for a list of one."""
    choices = _choices(annotation)
    items = next(
        (get_args(c)[0] for c in choices if get_origin(c) is collections.abc.Sequence), None
    )
    if any(_is(value, choice) for choice in choices):
        return value
    if items is not None and any(_is(value, choice) for choice in _choices(items)):
        return (value,)
    if (
        items is not None
        and isinstance(value, collections.abc.Iterable)
        and not isinstance(value, str | bytes)
    ):
        listed = [checked(name, item, items) for item in value]
        return value if isinstance(value, list | tuple) else listed
    wanted = _choices(items) + choices if items is not None else choices
    words = dict.fromkeys(_kind(choice)[1] for choice in wanted if choice is not NoneType)
    raise PairpickError(f"`{name}` is {value!r:.60}; give {' or '.join(words)}.")


def check_fields(options: Any) -> None:
    for field in fields(options):
        value = checked(field.name, getattr(options, field.name), field.type)
        object.__setattr__(options, field.name, value)


def _choices(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def _kind(annotation: Any) -> tuple[Any, str]:
    origin = get_origin(annotation) or annotation
    return _KINDS.get(origin) or (origin, f"a {origin.__name__}")


def _is(value: Any, annotation: Any) -> bool:
    return isinstance(value, _kind(annotation)[0]) or (
        annotation is bool and type(value).__name__ in ("bool", "NoneType")
    )
