"""Quantises a default network's graph to 8 bits, once per machine, in a helper process."""

import logging
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnx

from pairpick.embedding.graphs import graph_of
from pairpick.embedding.networks import SIDE, Network, as_input
from pairpick_index import Array

# Synthetic pictures calibrate each layer's range, so that the graph depends on no user's photos.
# LEAVES is the number of shapes in each.
CALIBRATION_PICTURES, LEAVES = 8, 1500


def _dead_leaves(seed: int) -> Array:
    """Draws a dead-leaves picture: overlapping shapes, with edges and contrasts like a photo's."""
    random, picture = np.random.default_rng(seed), np.zeros((SIDE, SIDE, 3), np.uint8)
    for size in np.sort(2 / np.sqrt(random.uniform(1e-4, 1, LEAVES)))[::-1]:
        colour = np.clip(random.uniform(0, 255) + random.normal(0, 25, 3), 0, 255).tolist()
        corners = random.uniform(0, SIDE, 2) + random.normal(0, size, (4, 2))
        cv2.fillPoly(picture, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    return picture


def quantised(network: Network) -> bytes:
    from onnxruntime import quantization

    inputs = ({"photo": as_input([_dead_leaves(n)])} for n in range(CALIBRATION_PICTURES))

    class Pictures(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Array] | None:
            return next(inputs, None)

    # The quantiser warns that the graph should be simplified, but it is simple already.
    logging.disable(logging.WARNING)
    # Weights get only 7 bits, so that their sums overflow on no processor.
    weights = {"per_channel": True, "reduce_range": True}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph_of(network), source)
        if network.staged:
            quantization.quantize_static(
                source,
                target,
                Pictures(),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                activation_type=quantization.QuantType.QUInt8,
                **weights,
            )
        else:  # a transformer's ranges differ too much from photo to photo to be set beforehand
            quantization.quantize_dynamic(source, target, ["MatMul"], **weights)
        return target.read_bytes()
