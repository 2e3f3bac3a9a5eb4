"""Each model as an ONNX graph, straight from its weights: torch's exporter would need torch.

Every graph takes `photo`, (batch, 3, side, side) upright RGB from 0 to 1. It gives `embedding`,
(batch, width), and DINOv2's gives `patches` too, (batch, 256, 384).
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoints import read_checkpoint
from pairpick.embedding.networks import (
    CHECKPOINT,
    DEVIATION,
    MEAN,
    NETWORKS,
    SIDE,
    STAGES,
    TRAINABLE,
    Network,
)
from pairpick.embedding.weights import Weights, weight, weights_of
from pairpick_index import Array

# For each ResNet: the number of blocks in each stage, and the kernel sizes within a block.
_RESNETS = {"resnet18": ((2, 2, 2, 2), (3, 3)), "resnet50": ((3, 4, 6, 3), (1, 3, 1))}
# Each convolution's name, outputs, kernel, stride, padding and groups; and the two dense layers.
_ALEXNETS = {
    "alexnet": (
        [
            ("features.0", 64, 11, 4, 2, 1),
            ("features.3", 192, 5, 1, 2, 1),
            ("features.6", 384, 3, 1, 1, 1),
            ("features.8", 256, 3, 1, 1, 1),
            ("features.10", 256, 3, 1, 1, 1),
        ],
        ("classifier.1", "classifier.4"),
    ),
    "caffenet": (
        [
            ("conv1", 96, 11, 4, 0, 1),
            ("conv2", 256, 5, 1, 2, 2),
            ("conv3", 384, 3, 1, 1, 1),
            ("conv4", 384, 3, 1, 1, 2),
            ("conv5", 256, 3, 1, 1, 2),
        ],
        ("fc6", "fc7"),
    ),
}
_WIDTH, _HEADS, _DEPTH, _PATCH, _GRID, _TRAINED_GRID = 384, 6, 12, 14, 16, 37  # of DINOv2-small


class _Graph:
    """Builds an ONNX graph, in which values are referred to by name.

    Weights are looked up by their names in the published files, with `prefix` in front.
    """

    def __init__(self, weights: Weights, path: str, network: str, prefix: str = "") -> None:
        self._source, self.prefix = (weights, path, network), prefix
        self._nodes, self._constants = list[Any](), list[Any]()

    def weight(self, key: str, *shape: int) -> Array:
        weights, path, network = self._source
        return weight(weights, self.prefix + key, shape, path, network)

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. Any input but a string is a constant."""
        name, names = f"{kind}{len(self._nodes)}", []
        for place, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}.{place}")
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(
                    np.float32 if array.dtype.kind == "f" else np.int64, copy=False
                )
                self._constants.append(numpy_helper.from_array(array, names[-1]))
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def dense(self, values: str, name: str, inputs: int, outputs: int, gain: Any = 1) -> str:
        matrix, bias = self.layer(name, outputs, inputs)
        return self.add("Add", self.add("MatMul", values, matrix.T * gain), bias * gain)

    def layer(self, name: str, *shape: int) -> tuple[Array, Array]:
        return self.weight(f"{name}.weight", *shape), self.weight(f"{name}.bias", shape[0])

    def unit(self, vectors: str) -> str:
        return self.add("Div", vectors, self.add("Max", self.add("ReduceL2", vectors, [1]), 1e-12))

    def reversed(self, values: str, axis: int) -> str:
        return self.add("Slice", values, [-1], [-(2**31)], [axis], [-1])

    def finished(self, side: int, **outputs: tuple[str, int]) -> onnx.ModelProto:
        """Returns the model. Each of `outputs` is a value's name and its number of axes."""
        kind, described = onnx.TensorProto.FLOAT, helper.make_tensor_value_info
        self._nodes += (helper.make_node("Identity", [v], [n]) for n, (v, _) in outputs.items())
        ends = [described(name, kind, [None] * axes) for name, (_, axes) in outputs.items()]
        photo = described("photo", kind, ["batch", 3, side, side])
        graph = helper.make_graph(self._nodes, "pairpick", [photo], ends, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def graph_of(network: Network) -> onnx.ModelProto:
    """Returns the network's float32 graph, before any quantisation."""
    if network.name == CHECKPOINT:
        return _trained(network.files[0])
    graph = _Graph(weights_of(network), network.files[0], network.name)
    if network.spec.family == "dinov2":
        tokens = _dinov2(graph, _standardised(graph, "photo"))
        first, rest = (
            graph.add("Gather", tokens, 0, axis=1),
            graph.add("Slice", tokens, [1], [999], [1]),
        )
        return graph.finished(network.side, embedding=(graph.unit(first), 2), patches=(rest, 3))
    vectors = _trunk(graph, network.name, "photo", STAGES if network.staged else ())[0]
    return graph.finished(network.side, embedding=(graph.unit(vectors), 2))


def _trained(path: str) -> onnx.ModelProto:
    """Builds a trained checkpoint's graph, which averages fc7 over rotations of the photo."""
    weights, layout = read_checkpoint(Path(path), "embedding")
    if layout.get("trunk") not in TRAINABLE or layout.get("turns") not in (1, 2, 4):
        raise PairpickError(f"{path} holds a network that this pairpick lacks; upgrade it.")
    name, turns, resnet = layout["trunk"], layout["turns"], layout["trunk"] in _RESNETS
    graph, views = _Graph(weights, path, name, "trunk.resnet." if resnet else "trunk."), ["photo"]
    for _ in range(4 - 4 // turns):
        views.append(graph.reversed(graph.add("Transpose", views[-1], perm=[0, 1, 3, 2]), 2))
    photos = graph.add("Concat", *views[:: 4 // turns], axis=0)
    vectors, width = _trunk(graph, name, photos, (2, 3, 4) if layout.get("stages") else ())
    if resnet:
        graph.prefix, inputs, width = "trunk.", width, width if layout.get("stages") else 4096
        vectors = graph.dense(vectors, "fc7", inputs, width)
    vectors = graph.add(
        "ReduceMean", graph.add("Reshape", vectors, [turns, -1, width]), [0], keepdims=0
    )
    return graph.finished(
        SIDE, embedding=(graph.unit(vectors) if layout.get("unit") else vectors, 2)
    )


def _standardised(graph: _Graph, photos: str) -> str:
    mean, deviation = np.reshape([MEAN, DEVIATION], (2, 3, 1, 1))
    return graph.add("Div", graph.add("Sub", photos, mean), deviation)


def _trunk(graph: _Graph, name: str, photos: str, stages: tuple[int, ...]) -> tuple[str, int]:
    """Adds the backbone. Returns its output, one vector for each photo, and that vector's width."""
    if name in _RESNETS:
        return _resnet(graph, name, _standardised(graph, photos), stages)
    return _alexnet(graph, NETWORKS[name].family, photos), 4096


def _resnet(graph: _Graph, name: str, maps: str, stages: tuple[int, ...]) -> tuple[str, int]:
    """Adds a ResNet, and returns its pooled output and that output's width.

    Without `stages`, the last stage is average-pooled. With them, each of those stages is
    GeM-pooled and normalised, and the results are concatenated.
    """

    def convolved(maps: str, conv: str, norm: str, sizes: tuple[int, ...], stride: int) -> str:
        """Adds a convolution with its batch norm folded in.

        `sizes` are its output channels, input channels and kernel size.
        """
        gain, bias = graph.layer(norm, sizes[0])
        gain = gain / np.sqrt(graph.weight(f"{norm}.running_var", sizes[0]) + 1e-5)
        bias = bias - gain * graph.weight(f"{norm}.running_mean", sizes[0])
        kernel = graph.weight(f"{conv}.weight", *sizes, sizes[2]) * gain[:, None, None, None]
        return graph.add("Conv", maps, kernel, bias, strides=[stride] * 2, pads=[sizes[2] // 2] * 4)

    (counts, kernels), width, pooled = _RESNETS[name], 64, list[tuple[str, int]]()
    maps = graph.add("Relu", convolved(maps, "conv1", "bn1", (64, 3, 7), 2))
    maps = graph.add("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate(counts[: max(stages, default=4)], 1):
        for block in range(count):
            at, inner, stride = f"layer{stage}.{block}", maps, 2 if stage > 1 and not block else 1
            widths = [width, *[32 << stage] * len(kernels)]
            widths[-1] *= 4 if len(kernels) == 3 else 1
            for n, kernel in enumerate(kernels, 1):
                sizes, step = (
                    (widths[n], widths[n - 1], kernel),
                    stride ** (n == kernels.index(3) + 1),
                )
                inner = convolved(inner, f"{at}.conv{n}", f"{at}.bn{n}", sizes, step)
                inner = graph.add("Relu", inner) if n < len(kernels) else inner
            if stride > 1 or width != widths[-1]:
                names = f"{at}.downsample.0", f"{at}.downsample.1"
                maps = convolved(maps, *names, (widths[-1], width, 1), stride)
            maps, width = graph.add("Relu", graph.add("Add", inner, maps)), widths[-1]
        if stage in stages:
            cubes = graph.add("Mul", graph.add("Mul", maps, maps), maps)
            mean = graph.add("ReduceMean", cubes, [2, 3], keepdims=0)
            pooled.append((graph.unit(graph.add("Pow", mean, 1 / 3)), width))
    if not stages:
        return graph.add("ReduceMean", maps, [2, 3], keepdims=0), width
    parts, sides = zip(*pooled, strict=True)
    return graph.add("Concat", *parts, axis=1), sum(sides)


def _alexnet(graph: _Graph, family: str, photos: str) -> str:
    """Adds AlexNet up to fc7's ReLU. CaffeNet takes BGR from 0 to 255, less a mean picture."""
    (convolutions, dense), caffe, width = _ALEXNETS[family], family == "caffenet", 3
    if caffe:
        bgr = graph.add("Mul", graph.reversed(photos, 1), 255.0)
        maps = graph.add("Sub", bgr, graph.weight("input.mean", 3, SIDE, SIDE))
    else:
        maps = _standardised(graph, photos)
    for n, (name, outputs, kernel, stride, padding, groups) in enumerate(convolutions, 1):
        layer, width = graph.layer(name, outputs, width // groups, kernel, kernel), outputs
        maps = graph.add(
            "Conv", maps, *layer, strides=[stride] * 2, pads=[padding] * 4, group=groups
        )
        maps = graph.add("Relu", maps)
        if n in (1, 2, 5):
            maps = graph.add("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2])
        if n in (1, 2) and caffe:
            maps = graph.add("LRN", maps, size=5, alpha=1e-4, beta=0.75)
    fc6 = graph.add("Relu", graph.dense(graph.add("Flatten", maps), dense[0], 256 * 6 * 6, 4096))
    return graph.add("Relu", graph.dense(fc6, dense[1], 4096, 4096))


def _dinov2(graph: _Graph, photos: str) -> str:
    """Adds DINOv2, and returns its tokens: the class token, then the patches row by row.

    The patch grid covers the first 224 pixels of each side.
    """

    def normed(tokens: str, name: str) -> str:
        return graph.add("LayerNormalization", tokens, *graph.layer(name, _WIDTH), epsilon=1e-6)

    def heads(tokens: str, name: str, order: list[int], gain: float = 1) -> str:
        values = graph.dense(tokens, name, _WIDTH, _WIDTH, gain)
        return graph.add("Transpose", graph.add("Reshape", values, [0, 0, _HEADS, -1]), perm=order)

    layer = graph.layer("embeddings.patch_embeddings.projection", _WIDTH, 3, _PATCH, _PATCH)
    maps = graph.add("Reshape", graph.add("Conv", photos, *layer, strides=[_PATCH] * 2), [0, 0, -1])
    tokens = graph.add("Pad", graph.add("Transpose", maps, perm=[0, 2, 1]), [0, 1, 0, 0, 0, 0])
    places = graph.weight("embeddings.position_embeddings", 1, _TRAINED_GRID**2 + 1, _WIDTH)[0]
    grids = places[1:].T.reshape(_WIDTH, _TRAINED_GRID, _TRAINED_GRID)
    grids = np.array([cv2.resize(g, (_GRID, _GRID), interpolation=cv2.INTER_CUBIC) for g in grids])
    first = places[:1] + graph.weight("embeddings.cls_token", 1, 1, _WIDTH)[0]
    tokens = graph.add("Add", tokens, np.r_[first, grids.reshape(_WIDTH, -1).T])
    for at in (f"encoder.layer.{n}" for n in range(_DEPTH)):
        gains = [graph.weight(f"{at}.layer_scale{n}.lambda1", _WIDTH) for n in (1, 2)]
        inner, own = normed(tokens, f"{at}.norm1"), f"{at}.attention.attention"
        query = heads(inner, f"{own}.query", [0, 2, 1, 3], (_WIDTH / _HEADS) ** -0.5)
        likeness = graph.add("MatMul", query, heads(inner, f"{own}.key", [0, 2, 3, 1]))
        values = heads(inner, f"{own}.value", [0, 2, 1, 3])
        inner = graph.add("MatMul", graph.add("Softmax", likeness), values)
        inner = graph.add("Reshape", graph.add("Transpose", inner, perm=[0, 2, 1, 3]), [0, 0, -1])
        inner = graph.dense(inner, f"{at}.attention.output.dense", _WIDTH, _WIDTH, gains[0])
        tokens = graph.add("Add", tokens, inner)
        inner = graph.dense(normed(tokens, f"{at}.norm2"), f"{at}.mlp.fc1", _WIDTH, 4 * _WIDTH)
        inner = graph.dense(graph.add("Gelu", inner), f"{at}.mlp.fc2", 4 * _WIDTH, _WIDTH, gains[1])
        tokens = graph.add("Add", tokens, inner)
    return normed(tokens, "layernorm")
