"""Commands for the user to run next, spelled so that they run as printed on this machine."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache

VERSION_SECONDS = 20  # a COLMAP built with CUDA loads large libraries even to say its version


def quoted(word: object) -> str:
    return subprocess.list2cmdline([str(word)]) if os.name == "nt" else shlex.quote(str(word))


def own_command(*words: object) -> str:
    """pairpick may be in an environment that is not activated."""
    program = ["pairpick"] if shutil.which("pairpick") else [sys.executable, "-m", "pairpick"]
    return " ".join(map(quoted, [*program, *words]))


def colmap_cpu_flags() -> tuple[str, str] | None:
    """What the COLMAP on the PATH needs for extraction and for matching; None if there is none."""
    program = shutil.which("colmap")
    return None if program is None else _cpu_flags(program)


@cache
def _cpu_flags(program: str) -> tuple[str, str]:
    banner = ""
    with suppress(OSError, subprocess.SubprocessError):
        run = subprocess.run([program, "help"], capture_output=True, timeout=VERSION_SECONDS)
        banner = run.stdout.decode(errors="replace")
    if "with CUDA" in banner and shutil.which("nvidia-smi"):
        return "", ""
    version = re.search(r"COLMAP (\d+)\.(\d+)", banner)
    # Without these, COLMAP wants a GPU or a display.
    group = "Sift" if version and (int(version[1]), int(version[2])) < (3, 13) else "Feature"
    return f" --{group}Extraction.use_gpu 0", f" --{group}Matching.use_gpu 0"
