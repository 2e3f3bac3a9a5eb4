"""Hold what a program passes in against its annotation, so that a mistake is named at the door."""

from collections.abc import Iterable
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np
from typeguard import CollectionCheckStrategy, TypeCheckError, check_type

from pairpick.core.errors import PairpickError


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value. For a sequence, an iterator is read out, and one item stands for a list of one."""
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
