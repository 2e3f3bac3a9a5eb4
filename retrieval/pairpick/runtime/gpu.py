"""Which GPU there is, asked without loading torch or FAISS into this process."""

import ctypes
import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from pairpick.core.errors import warn
from pairpick.runtime.helper import torch_helper

PROBE_SECONDS = 120  # the first use may compile FAISS's kernels for the card
_PROBE = "from pairpick_index.gpu import probe; probe()"
NO_GPU_BUILD = 3  # the probe's exit status where FAISS was built for the CPU alone


def has_nvidia_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return False


def find_device(device: str) -> str:
    """What "auto" stands for. torch takes seconds to ask, so only where there may be a GPU."""
    apple = (sys.platform, platform.machine()) == ("darwin", "arm64")
    possible = device != "cpu" and (apple or has_nvidia_driver() or os.path.exists("/dev/kfd"))
    if (possible and find_spec("torch")) or device not in ("auto", "cpu"):
        return torch_helper().call(_ask_torch, device)
    return "cpu"


def _ask_torch(device: str) -> str:
    from pairpick.runtime.devices import choose_device

    return choose_device(device)


@cache
def faiss_runs_on_gpu() -> bool:
    """Ask only once torch has run on CUDA. With too old a driver FAISS ends its process."""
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
