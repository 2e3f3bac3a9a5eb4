"""The same input gives the same result, on one core or on all."""

import os
import re
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import pytest
import walk

from pairpick.core.names import MANIFEST
from pairpick.store.catalog import read_index

RUN_ALL = """
import os, sys
if sys.argv[2].endswith("one"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
from pathlib import Path
from commands import ok
from walk import LINES
from pairpick.runtime.helper import torch_kept
with torch_kept():
    for number, line in enumerate(LINES):
        out = Path(sys.argv[2], f"{number} {line.command}")
        said = ok(*line.arguments(Path(sys.argv[1]), out)).out
        (out / "stdout").write_text(said)
"""


def written(folder):
    """Each file's bytes, without what follows from the folder's name.

    An index is cut into shards by the clock, so its catalog's contents stand for it.
    """
    found = {}
    for path in filter(Path.is_file, folder.rglob("[!.]*")):
        name = path.relative_to(folder)
        if path.match("catalog-*.h5"):
            index = read_index(path.parent)
            parts = index.vectors(), index.evidence, index.fc7, *astuple(index.candidates)
            found[name.parent] = [part.tobytes() for part in parts]
        elif not (path.parent / MANIFEST).exists():
            data = path.read_bytes().replace(bytes(folder), b"")
            found[name] = re.sub(rb'"store": ?"\w+"', b"", data)
    return found


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose the cores")
def test_every_command_writes_the_same_on_one_core_and_on_all(once, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", RUN_ALL, walk.workspace(once), tmp_path / cores],
            env=environment | {"PYTHONHASHSEED": str(seed)},  # it sets the order of a set of names
        )
        for seed, cores in enumerate(("one", "all"))
    ]
    assert [run.wait() for run in runs] == [0, 0]
    one, every = written(tmp_path / "one"), written(tmp_path / "all")
    assert sorted(name for name in one | every if one.get(name) != every.get(name)) == []
