"""Which device torch runs on, and in what precision."""

from collections.abc import Callable

import torch

from pairpick.core.errors import PairpickError


def choose_device(device: str) -> str:
    available: dict[str, Callable[[], bool]]
    available = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
    if device == "auto":
        return next((name for name, present in available.items() if present()), "cpu")
    if device != "cpu" and not available[device]():
        raise PairpickError(f"torch finds no {device} GPU on this machine; use --device cpu.")
    return device


def fast_precision(device: str) -> torch.dtype:
    """Half precision where the hardware has it; emulated, it would be slower."""
    if device != "cpu":
        return torch.float16
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32
