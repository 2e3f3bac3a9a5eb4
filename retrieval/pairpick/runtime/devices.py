"""Which device torch runs on, and in what precision."""

from collections.abc import Callable
from functools import cache

import torch

from pairpick.core.errors import PairpickError, warn


def choose_device(device: str) -> str:
    available: dict[str, Callable[[], bool]]
    available = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
    if device == "auto":
        found = next((name for name, present in available.items() if present()), "cpu")
        if found != "cpu" and (fault := _fault(found)):
            warn(f"torch can't use the GPU ({fault}), so the CPU does the work.")
            return "cpu"
        return found
    if device != "cpu" and not available[device]():
        raise PairpickError(f"torch finds no {device} GPU on this machine; use --device cpu.")
    if device != "cpu" and (fault := _fault(device)):
        raise PairpickError(f"torch can't use the GPU ({fault}); use --device cpu.")
    return device


@cache
def _fault(device: str) -> str:
    """A card may be found and yet be too old for the kernels that this torch was built with."""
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
