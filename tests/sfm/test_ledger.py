import os
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

from hypothesis import given, strategies as st

from pairpick.runtime.ledger import Ledger

NAMES = st.sampled_from(["a", "b.txt", "d/a", "d/e/f", "b.txt/g"])
OURS = st.sets(NAMES.filter(lambda name: name != "b.txt/g"))
RUNS = st.tuples(OURS, st.sampled_from(["ends", "fails", *range(12)]))


class Killed(BaseException):
    pass


def contents(folder):
    visible = (p for p in folder.rglob("*") if ".pairpick" not in str(p) and p.is_file())
    return {p.relative_to(folder).as_posix(): p.read_text() for p in visible}


def dying_after(steps, step):
    def counted(*arguments):
        if (steps := left.pop()) == 0:
            left.append(0)
            raise Killed
        left.append(steps - 1)
        return step(*arguments)

    left = [steps]
    return counted


@given(st.lists(NAMES | RUNS, max_size=8))
def test_no_file_of_the_users_is_lost_and_ours_are_of_one_run(events):
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        folder, theirs, ours = Path(scratch), {}, set()
        for number, event in enumerate(events):
            if isinstance(event, str):
                with suppress(OSError):  # a file is in the way
                    (folder / event).parent.mkdir(parents=True, exist_ok=True)
                    replaced = contents(folder).get(event)
                    (folder / event).write_text(text := f"theirs {number}")
                    theirs = {*theirs, text} - {replaced}
                    ours -= {replaced}
                continue
            names, fate = event
            new = {f"ours {number} {name}" for name in names}
            move = dying_after(fate, os.rename) if isinstance(fate, int) else os.rename
            with (
                suppress(Killed, KeyError),
                mock.patch("os.rename", move),
                Ledger(folder, "test").staging() as stage,
            ):
                for name in names:
                    (stage / name).parent.mkdir(parents=True, exist_ok=True)
                    (stage / name).write_text(f"ours {number} {name}")
                if fate == "fails":
                    raise KeyError
            Ledger(folder, "test").recover()
            ours = ours if fate == "fails" else new
            assert set(contents(folder).values()) == {*theirs, *ours}
