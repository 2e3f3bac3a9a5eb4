"""What every public function does on the way in and on the way out."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pairpick.core.arguments import checked
from pairpick.core.errors import not_loaded
from pairpick.runtime.helper import torch_kept
from pairpick.runtime.inputs import reading_only
from pairpick.runtime.shared import one_numpy_thread

P = ParamSpec("P")
T = TypeVar("T")
# The arguments and options that name where to write. Every other path is an input.
OUTPUTS = {"output", "report", "sheet", "draw", "look_alikes", "safe_names", "write_masks"}


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Wraps a public function.

    The wrapper refuses arguments of the wrong type by name, stops the function from writing over
    its inputs, makes its sums the same on any number of cores, and leaves no helper process behind.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        inputs: list[Path] = []
        for name, value in bound.arguments.items():
            annotation = signature.parameters[name].annotation
            bound.arguments[name] = checked(name, value, annotation)
            inputs += _inputs_in(name, bound.arguments[name], annotation)
        try:
            with torch_kept(), reading_only(inputs), one_numpy_thread():
                return function(*bound.args, **bound.kwargs)
        except ImportError as error:  # as the small install lacks torch
            raise not_loaded(error) from error

    return call


def _inputs_in(name: str, value: Any, annotation: Any) -> Iterator[Path]:
    """The paths in an argument, or in the fields of an options class."""
    if is_dataclass(value):
        for field in fields(value):
            yield from _inputs_in(field.name, getattr(value, field.name), field.type)
    elif name not in OUTPUTS and PathLike.__name__ in str(annotation):
        given = value if isinstance(value, list | tuple) else [value]
        yield from (Path(path) for path in given if path is not None)
