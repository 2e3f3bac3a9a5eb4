"""Write the staged ResNet-18 as an int8 ONNX graph. Runs once on a machine, in a helper."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper

from pairpick.embedding.engine import INPUT, runtime, standardised
from pairpick.embedding.models import SIDE, STAGES
from pairpick_index import Array

# Made-up pictures set the range of each layer, so that it depends on no user's photos.
CALIBRATION_PICTURES, LEAVES = 8, 1500
BLOCKS = 2  # in each stage


class _Graph:
    def __init__(self, weights: dict[str, Array]) -> None:
        self._weights, self.nodes, self.constants = weights, list[Any](), list[Any]()

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def convolve(self, maps: str, conv: str, norm: str, stride: int = 1) -> str:
        """With its batch norm folded in."""
        weights = self._weights
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{conv}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        self.constants += map(numpy_helper.from_array, (kernel, bias), (conv, norm))
        pads = [kernel.shape[2] // 2] * 4
        return self.add("Conv", maps, conv, norm, strides=[stride] * 2, pads=pads)

    def block(self, maps: str, name: str, stride: int) -> str:
        inner = self.add("Relu", self.convolve(maps, f"{name}.conv1", f"{name}.bn1", stride))
        if stride > 1:
            maps = self.convolve(maps, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        inner = self.convolve(inner, f"{name}.conv2", f"{name}.bn2")
        return self.add("Relu", self.add("Add", inner, maps))


def _float_model(weights: str) -> onnx.ModelProto:
    """Straight from the weights: torch's exporter would cost more than most runs."""
    graph, outputs = _Graph(safetensors.numpy.load_file(weights)), []
    maps = graph.add("Relu", graph.convolve(INPUT, "conv1", "bn1", 2))
    maps = graph.add("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, STAGES[-1] + 1):
        for block in range(BLOCKS):
            maps = graph.block(maps, f"layer{stage}.{block}", 2 if stage > 1 and not block else 1)
        outputs += [maps] * (stage in STAGES)
    kind = onnx.TensorProto.FLOAT
    ends = (
        [helper.make_tensor_value_info(INPUT, kind, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info(name, kind, [None] * 4) for name in outputs],
    )
    whole = helper.make_graph(graph.nodes, "resnet18", *ends, graph.constants)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _dead_leaves(seed: int) -> Array:
    """Shapes of all sizes that hide each other, whose edges and contrasts are like a photo's."""
    random, picture = np.random.default_rng(seed), np.zeros((SIDE, SIDE, 3), np.uint8)
    for size in np.sort(2 / np.sqrt(random.uniform(1e-4, 1, LEAVES)))[::-1]:
        colour = np.clip(random.uniform(0, 255) + random.normal(0, 25, 3), 0, 255).tolist()
        corners = random.uniform(0, SIDE, 2) + random.normal(0, size, (4, 2))
        cv2.fillPoly(picture, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    return picture


def quantised(weights: str) -> bytes:
    runtime()
    from onnxruntime import quantization

    inputs = ({INPUT: standardised(_dead_leaves(n))} for n in range(CALIBRATION_PICTURES))

    class Pictures(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Array] | None:
            return next(inputs, None)

    logging.disable(logging.WARNING)  # it advises simplifying a graph that is simple already
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(_float_model(weights), source := Path(folder, "float.onnx"))
        quantization.quantize_static(
            source,
            target := Path(folder, "int8.onnx"),
            Pictures(),
            per_channel=True,
            reduce_range=True,  # 7-bit weights, whose sums overflow on no processor
            activation_type=quantization.QuantType.QUInt8,
        )
        return target.read_bytes()
