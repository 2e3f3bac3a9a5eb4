"""How much of each main command more cores can't speed up, by the data's own `serial-share`.

That needs a machine that is otherwise idle.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from places import PLACES, index_of
from scenes import DATA, mixed_folder, print_table


def measure(*arguments: object) -> list[object]:
    command = [sys.executable, str(DATA / "serial-share"), *map(str, arguments)]
    # That script calls py-spy, which the dev extra installs beside this Python.
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    found = json.loads(subprocess.check_output(command, env=os.environ | path).splitlines()[-1])
    return [arguments[0], *(found[key] for key in ("cpu", "wall", "gil", "alone", "share"))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        commands = (
            ("pairs", mixed_folder(), "-o", Path(folder, "pairs.txt")),
            ("build-index", mixed_folder(), "-o", Path(folder, "index")),
            ("query", index_of("gardens"), PLACES / "gardens/queries"),
        )
        header = ["Command", "CPU (s)", "Wall (s)", "GIL held (s)", "One core alone (s)", "Share"]
        print_table(header, (measure(*command) for command in commands))
