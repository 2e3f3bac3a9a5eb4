"""Checkpoints: safetensors files that say what network they hold."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pairpick.core.errors import PairpickError
from pairpick.runtime.outputs import write_bytes

FORMAT_VERSION = 1
_KEY = "pairpick"
_MAKERS = {"embedding": "train", "overlap head": "train-overlap", "training state": "train"}


def write_checkpoint(path: Path, kind: str, tensors: dict[str, Tensor], **facts: Any) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **facts})
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(dense, {_KEY: header}))


def read_checkpoint(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    remedy = f"give one from `pairpick {_MAKERS[kind]}`"
    if not path.is_file():
        raise PairpickError(f"There is no checkpoint {path}; {remedy}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()[_KEY])
            if facts["format_version"] > FORMAT_VERSION:
                raise PairpickError(
                    f"The checkpoint {path} has format version {facts['format_version']}, newer "
                    f"than this pairpick's {FORMAT_VERSION}; upgrade pairpick."
                )
            if facts["kind"] != kind:
                raise PairpickError(f"{path} is a checkpoint for the {facts['kind']}; {remedy}.")
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, facts
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
        hint = " Plain weights go with --weights." if kind == "embedding" else ""
        raise PairpickError(
            f"{path} is damaged, or not a pairpick checkpoint; {remedy}.{hint}"
        ) from error


def is_checkpoint(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False
