"""Which device torch runs on, and in what precision."""

import warnings
from functools import cache

import torch

from pairpick.core.errors import PairpickError, warn


def choose_device(device: str) -> str:
    if device == "cpu":
        return device
    # torch says why it finds no GPU, such as too old a driver, only in a warning.
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    found = [name for name in present if present[name] and device in ("auto", name)]
    fault = _fault(found[0]) if found else "".join(str(w.message) for w in heard[:1])
    if found and not fault:
        return found[0]
    problem = f"torch can't use the GPU ({fault.partition('. Please')[0]})"
    if device != "auto":
        problem = problem if fault else f"torch finds no {device} GPU on this machine"
        raise PairpickError(f"{problem}; use --device cpu.")
    if fault:
        warn(f"{problem}, so the CPU does the work.")
    return "cpu"


@cache
def _fault(device: str) -> str:
    """Runs a tiny convolution on the device, and returns why it failed, or "" if it worked.

    A card may be found and yet be too old for the kernels that this torch was built with.
    """
    try:
        ones = torch.ones(1, 1, 4, 4, device=device)
        torch.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:
        if "no kernel image" in str(error):
            major, minor = torch.cuda.get_device_capability()
            return f"its compute capability, {major}.{minor}, is not one that this torch supports"
        return str(error).strip().partition("\n")[0]
    return ""


def fast_precision(device: str) -> torch.dtype:
    """Half precision where the hardware has it; emulated, it would be slower."""
    if device != "cpu":
        return torch.float16
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32
