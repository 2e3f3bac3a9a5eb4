"""What every public function does on the way in and on the way out."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from pairpick.core.arguments import checked
from pairpick.core.errors import not_loaded
from pairpick.runtime.helper import torch_kept

P = ParamSpec("P")
T = TypeVar("T")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Refuses arguments of the wrong type by name, and leaves no helper process behind."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = checked(name, value, signature.parameters[name].annotation)
        try:
            with torch_kept():
                return function(*bound.args, **bound.kwargs)
        except ImportError as error:  # as the small install lacks torch
            raise not_loaded(error) from error

    return call
