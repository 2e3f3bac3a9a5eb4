"""Builds the commands that the user is told to run next, so that they work as printed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

VERSION_SECONDS = 20  # a COLMAP built with CUDA loads large libraries even to say its version


def quoted(word: object) -> str:
    return subprocess.list2cmdline([str(word)]) if os.name == "nt" else shlex.quote(str(word))


def own_command(*words: object, page_folder: Path | None = None) -> str:
    """Formats a pairpick command for printing. Each path among `words` must be a `Path`.

    In a terminal, pairpick may be in an environment that is not activated, and is then run through
    its interpreter. A report in `page_folder` may be shared, so its commands are relative to that
    folder, and reveal no absolute paths.
    """
    if page_folder:
        words = tuple(seen_from(page_folder, w) if isinstance(w, Path) else w for w in words)
    # A path that starts with a dash would be taken for a flag.
    words = tuple(f"./{w}" if isinstance(w, Path) and str(w)[0] == "-" else w for w in words)
    on_path = page_folder or shutil.which("pairpick")
    program = ["pairpick"] if on_path else [sys.executable, "-m", "pairpick"]
    return " ".join(map(quoted, [*program, *words]))


def seen_from(page_folder: Path, path: Path) -> str:
    """Returns `path` from `page_folder`, or a placeholder if that could reveal a user's name."""
    start, path = page_folder.resolve(), path.resolve()
    with suppress(ValueError):  # it is on another drive
        fork = Path(os.path.commonpath([start, path]))
        through_home = path.is_relative_to(Path.home()) and not fork.is_relative_to(Path.home())
        # Folders near the top of a disk, such as /home/NAME and /media/NAME, are named for people.
        from_the_top = len(fork.parts) < 3 and len(path.relative_to(fork).parts) > 1
        if not (through_home or from_the_top):
            relative = os.path.relpath(path, start)
            return f"./{relative}" if relative[0] == "-" else relative
    return f"PATH/TO/{path.name}"


def colmap_cpu_flags() -> tuple[str, str] | None:
    """Returns the flags that keep COLMAP's extraction and matching on the CPU.

    Both are empty if the COLMAP on the PATH can use a GPU. Returns None if there is no COLMAP.
    """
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
    # Without these flags, COLMAP needs a GPU or a display.
    group = "Sift" if version and (int(version[1]), int(version[2])) < (3, 13) else "Feature"
    return f" --{group}Extraction.use_gpu 0", f" --{group}Matching.use_gpu 0"
