"""Checks the arguments of the public functions against their annotations, before any work."""

from collections.abc import Iterable
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np
from typeguard import CollectionCheckStrategy, TypeCheckError, check_type

from pairpick.core.errors import PairpickError


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` if it fits `annotation`, and raises PairpickError otherwise.

    An iterator is read into a list. Where a sequence is wanted, a single string or path stands for
    a sequence of one.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | PathLike) and str(annotation).startswith("collections.abc.Sequence"):
        value = (value,)
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes | list | tuple):
        value = list(value)
    try:
        every = CollectionCheckStrategy.ALL_ITEMS
        return check_type(value, annotation, collection_check_strategy=every)
    except TypeCheckError as error:
        wanted = getattr(annotation, "__name__", "") if type(annotation) is type else annotation
        raise PairpickError(f"`{name}` is {value!r:.60}; give {wanted}.") from error


def check_fields(options: Any) -> None:
    for field in fields(options):
        value = checked(field.name, getattr(options, field.name), field.type)
        object.__setattr__(options, field.name, value)
