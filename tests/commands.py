"""Run the command line as a user would, and read what it wrote."""

import hashlib
import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from pairpick.cli import display, run

# On a busy machine, a timed progress line would come before the one line of an error.
display.LOG_SECONDS = float("inf")
_RUN = """
from pairpick.cli import display
from pairpick.cli import run
display.LOG_SECONDS = float("inf")
status = run(sys.argv[1:])
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


def attempt(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = run(list(map(str, arguments)))
    return Result(status, out.getvalue(), err.getvalue())


def ok(*arguments):
    result = attempt(*arguments)
    assert result.status == 0, result.err
    return result


def one_line(result):
    assert result.status != 0
    assert result.err.startswith("Error: ") and result.err.count("\n") == 1, result.err
    return result.err


def refused(*arguments):
    return one_line(attempt(*arguments))


def in_new_process(*arguments, before="", after="", **environment):
    """`before` and `after` are Python statements that run around the command."""
    code = f"import sys\n{before}\n{_RUN}"
    command = [sys.executable, "-c", f"{code}\n{after}\nsys.exit(status)", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return Result(done.returncode, done.stdout, done.stderr)


def pairs_in(path):
    return [tuple(line.split(" ")[:2]) for line in path.read_text().splitlines()]


def unordered(pairs):
    return {frozenset(pair[:2]) for pair in pairs}


def exported(index, path, *flags):
    ok("export", index, "-o", path, *flags)
    return pairs_in(path)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).digest() for p in files}


def scored(index, folder):
    ok("export", index, "--format", "csv", "-o", folder / "scored.csv")
    return (folder / "scored.csv").read_text()
