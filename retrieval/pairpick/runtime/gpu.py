"""Try FAISS on the GPU in a process of its own: with too old a driver, it ends the process."""

import subprocess
import sys
from functools import cache

from pairpick.core.errors import warn

PROBE_SECONDS = 120  # the first use may compile FAISS's kernels for the card
_PROBE = "from pairpick_index.gpu import probe; probe()"
NO_GPU_BUILD = 3  # the probe's exit status where FAISS was built for the CPU alone


@cache
def faiss_runs_on_gpu() -> bool:
    """Ask only once torch has run on CUDA."""
    command = [sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; {_PROBE}"]
    try:
        done = subprocess.run(command, capture_output=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        warn("FAISS can't use the GPU (it does not answer), so the search runs without it.")
        return False
    if done.returncode not in (0, NO_GPU_BUILD):
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1][-200:] if lines else f"exit status {done.returncode}"
        warn(f"FAISS can't use the GPU ({cause}), so the search runs without it.")
    return done.returncode == 0
