"""Where a one-step command keeps its index."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_cache_path


def default_index(images: Path, output: Path) -> Path:
    """Beside the output, unless that is among the photos or the output is no ordinary file."""
    beside = output.absolute().parent.resolve() / f"{output.name}.pairpick"
    streamed = output.absolute().is_relative_to("/dev") or (
        output.exists() and not output.is_file()
    )
    if not streamed and not beside.is_relative_to(images.resolve()):
        return beside
    digest = hashlib.sha256(os.fsencode(images.resolve())).hexdigest()[:16]
    return user_cache_path("pairpick") / "indexes" / digest
