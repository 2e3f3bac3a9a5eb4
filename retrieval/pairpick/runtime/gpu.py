"""Finds out which GPU is available, without loading torch into this process."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from importlib.util import find_spec

from pairpick.runtime.helper import torch_helper


def has_nvidia_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    return False


def find_device(device: str) -> str:
    """Resolves `device`, which may be "auto", to the device that torch will use.

    Asking torch takes seconds, so for "auto" it is asked only where there may be a GPU.
    """
    apple = (sys.platform, platform.machine()) == ("darwin", "arm64")
    possible = device != "cpu" and (apple or has_nvidia_driver() or os.path.exists("/dev/kfd"))
    if (possible and find_spec("torch")) or device not in ("auto", "cpu"):
        return torch_helper().call(_ask_torch, device)
    return "cpu"


def _ask_torch(device: str) -> str:
    from pairpick.runtime.devices import choose_device

    return choose_device(device)
