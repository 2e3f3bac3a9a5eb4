"""Checkpoints: safetensors files whose metadata says what they hold."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from pairpick.core.errors import PairpickError
from pairpick.core.records import Pooling
from pairpick.runtime.outputs import write_bytes
from pairpick_index import Array

CHECKPOINT_VERSION, CHECKPOINT_KEY = 3, "pairpick"
# The kind of checkpoint that holds only the layers after the trunk (the backbone network). Format
# version 1 lacks it.
FITTED = "fc7"
_FORMER_WEIGHTS = np.array([2.5, 1.2, 1.3, 17.5, -9.5, -17.7, -2.6, 2.0, 1.2, -2.7])
_MAKERS = {"overlap head": "train-overlap"}


class Layers(NamedTuple):
    """What a fitted checkpoint puts after its trunk."""

    pooling: Pooling | None
    fc7: Array
    calibration: Array  # as in `Findings`


def write_checkpoint(path: Path, kind: str, tensors: dict[str, Array], **facts: Any) -> None:
    header = json.dumps({"format_version": CHECKPOINT_VERSION, "kind": kind, **facts})
    dense = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    write_bytes(path, safetensors.numpy.save(dense, {CHECKPOINT_KEY: header}))


def checkpoint_facts(path: Path) -> dict[str, Any]:
    """Returns a checkpoint's metadata, or an empty dict if the file is not a checkpoint."""
    with (
        suppress(safetensors.SafetensorError, ValueError, TypeError, KeyError),
        safetensors.safe_open(path, "np") as file,
    ):
        return dict(json.loads(file.metadata()[CHECKPOINT_KEY]))
    return {}


def read_checkpoint(path: Path, kind: str) -> tuple[dict[str, Array], dict[str, Any]]:
    remedy = f"give one from `pairpick {_MAKERS.get(kind, 'train')}`"
    if not path.is_file():
        raise PairpickError(f"There is no checkpoint {path}; {remedy}.")
    try:
        if (facts := checkpoint_facts(path))["format_version"] > CHECKPOINT_VERSION:
            raise PairpickError(
                f"The checkpoint {path} has format version {facts['format_version']}, newer than "
                f"this pairpick's {CHECKPOINT_VERSION}; upgrade pairpick."
            )
        if facts["kind"] != kind:
            raise PairpickError(f"{path} is a checkpoint for the {facts['kind']}; {remedy}.")
        return safetensors.numpy.load_file(path), facts
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
        hint = " Plain weights go with --weights." if kind == "embedding" else ""
        raise PairpickError(
            f"{path} is damaged, or not a pairpick checkpoint; {remedy}.{hint}"
        ) from error


def layer_tensors(layers: Layers) -> dict[str, Array]:
    pooling = layers.pooling._asdict() if layers.pooling else {}
    return {"fc7": layers.fc7, "calibration": layers.calibration} | {
        f"pooling.{name}": part for name, part in pooling.items()
    }


def read_layers(path: Path) -> Layers:
    tensors, facts = read_checkpoint(path, FITTED)
    names = [
        "fc7",
        "calibration",
        *(f"pooling.{name}" for name in Pooling._fields if facts["patches"]),
    ]
    if not all(np.isfinite(tensors.get(name, np.nan)).all() for name in names):
        raise PairpickError(f"The checkpoint {path} is damaged; train it again.")
    fc7, calibration, *pooling = map(tensors.__getitem__, names)
    if facts["format_version"] < 3:
        calibration = migrated_calibration(calibration)
    return Layers(Pooling(*pooling) if pooling else None, fc7, calibration)


def migrated_calibration(weights: Array) -> Array:
    """Converts the calibration of a version 2 checkpoint, or of a version 4 index.

    Those formats hold absolute regression weights, and the present one holds offsets from the
    defaults. What the labels added to each default weight goes to the most similar present measure.
    """
    if len(weights) != len(_FORMER_WEIGHTS):
        return np.empty(0)
    over_rivals, over_impostors, aligned, *kept, constant, over_others, check, check_constant = (
        weights - _FORMER_WEIGHTS
    )
    # The present measures lack the impostors' level in patches. It is about -1.5, so that term goes
    # into the constant.
    by_patches = over_rivals, aligned + over_impostors, *kept, 0, constant + 1.5 * over_impostors
    return np.array([*by_patches, over_others, check, check_constant])
