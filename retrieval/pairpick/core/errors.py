"""The one error that bad input raises, and the wording that its messages share."""

import errno
import warnings
from collections.abc import Iterable


class PairpickError(Exception):
    """Something that the user can put right. The message is one line: the cause and the remedy."""

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles the error so that it is restored without calling its constructor.

        An error may come from a worker process, and a subclass's constructor may not take the
        message.
        """
        return _restored, (type(self), *self.args), vars(self)


def _restored(kind: type[PairpickError], *args: object) -> PairpickError:
    return kind.__new__(kind, *args)


class PairpickWarning(UserWarning):
    """Something that the user should know, though the work goes on. One line, as for an error."""


def warn(message: str) -> None:
    warnings.warn(message, PairpickWarning, stacklevel=2)


def not_loaded(error: BaseException) -> PairpickError:
    """Turns a failed import into an error that says what to do."""
    if not isinstance(error, ModuleNotFoundError):
        cause = str(error).strip().rpartition("\n")[2][-200:] or "out of memory"
        return PairpickError(
            f"A library could not be loaded ({cause}); allow more memory (see `ulimit -v`), or "
            "install pairpick again."
        )
    return PairpickError(
        f"This needs {error.name}, which is not installed; install pairpick in full, with "
        "`pip install .` in a new environment."
    )


def disk_remedy(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
        return "Free some space, or choose another path."
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        return "Check its permissions, or choose another path."
    return "Check the path."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], most: int = 10) -> str:
    """The first items, quoted so that odd characters show, and a count of the rest."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_choice(what: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise PairpickError(f"Unknown {what} {value!r}; choose one of {', '.join(choices)}.")


def require_positive(what: str, value: float | None) -> None:
    if value is not None and not value > 0:
        raise PairpickError(f"{what} is {value}; give a number above 0.")
