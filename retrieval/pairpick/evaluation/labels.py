"""Label files: `name name strength`, and optionally the pair's two overlap boxes."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairpick.atomic import require_output, write_lines
from pairpick.errors import PairpickError
from pairpick.pair_lists import Row, read_pairs
from pairpick.pairing.edges import encode
from pairpick_index import Array

Label = tuple[str, str, Sequence[float]]  # two names; the strength, then any boxes
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # a spreadsheet's #N/A or #REF! is none


@dataclass(frozen=True)
class Labels:
    """The matching pairs. Every other pair, listed with strength 0 or not at all, is a negative."""

    codes: Array  # sorted
    strengths: Array
    boxes: Array  # (pairs, 2, 4) x0, y0, x1, y1 as stored, the lower-numbered photo's first; or NaN


def require_labels_path(path: Path, project: Path | None) -> None:
    require_output(path, [project, *(project.glob("**/*") if project else ())])


def write_labels(path: Path, labels: Iterable[Label]) -> None:
    def line(a: str, b: str, numbers: Sequence[float]) -> str:
        names = [f'"{n.replace(chr(34), 2 * chr(34))}"' if '"' in n else n for n in (a, b)]
        separator = "\t" if re.search(r'[\s"]', a + b) else " "
        return separator.join([*names, *(f"{round(number, 4):.10g}" for number in numbers)])

    write_lines(path, (line(*label) for label in labels))


def read_labels(path: Path, names: Sequence[str]) -> Labels:
    strongest: dict[int, list[float]] = {}
    for row in read_pairs(path, names):
        strength, *box = _numbers(row, path)
        code = int(encode(np.array(row.a), np.array(row.b)))
        if row.a != row.b and strength > strongest.get(code, [0])[0]:
            strongest[code] = [strength, *(box if row.a < row.b else box[4:] + box[:4])]
    if not strongest:
        raise PairpickError(
            f"{path} has no matching pair, so its labels are of one class only; list some pairs "
            "with a strength above 0."
        )
    if 2 * len(strongest) == len(names) * (len(names) - 1):
        raise PairpickError(
            f"{path} lists every pair as matching, so its labels are of one class only; "
            "add photos that don't overlap."
        )
    codes = sorted(strongest)
    table = np.array([strongest[code] for code in codes])
    return Labels(np.array(codes, np.int64), table[:, 0], table[:, 1:].reshape(-1, 2, 4))


def _numbers(row: Row, path: Path) -> list[float]:
    """The strength and eight box coordinates, with defaults for those left out."""
    cells = row.rest[: 9 if len(row.rest) >= 9 and not _COMMENT.match(row.rest[1]) else 1]
    try:
        # A comma left inside a cell is a decimal comma, or groups thousands: above 0 either way.
        numbers = [float(cell.replace(",", ".")) for cell in cells if not _COMMENT.match(cell)]
        if numbers and not numbers[0] >= 0:
            raise ValueError
    except ValueError as error:
        raise PairpickError(
            f"{path}, line {row.line}: {' '.join(cells)!r} is not a strength; write a number, "
            "0 for a pair that doesn't match, or nothing."
        ) from error
    return numbers + [1, *[math.nan] * 8][len(numbers) :]
