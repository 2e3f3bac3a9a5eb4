"""The default network, in ONNX Runtime, which starts in a tenth of torch's time.

It runs on the CPU even beside a GPU. fc7 magnifies the difference between 8-bit and float
arithmetic, so an index whose vectors came from both would search badly.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from pairpick.core.errors import PairpickError
from pairpick.embedding.models import DEVIATION, MEAN, Model
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import write_bytes
from pairpick_index import Array

INPUT = "photo"
GRAPH_VERSION = 1  # raise it with any change to quantising.py, so that caches are made again


def runtime() -> Any:
    """The module. Unless told otherwise before its import, it reports its use to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def standardised(pixels: Array) -> Array:
    """(side, side, 3) uint8 as (1, 3, side, side) float32."""
    mean, deviation = 255 * np.array([MEAN, DEVIATION], np.float32)[..., None, None]
    return (np.ascontiguousarray(pixels.transpose(2, 0, 1))[None] - mean) / deviation


def _quantised(weights: str) -> bytes:
    from pairpick.embedding.quantising import quantised

    return quantised(weights)


@cache
def session(model: Model) -> Any:
    options = runtime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    path = user_cache_path("pairpick") / f"{model.id.replace(':', '-')}-{GRAPH_VERSION}.onnx"
    with suppress(Exception):  # it is missing or damaged; the library's errors share no class
        return runtime().InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    with Helper("the network's export") as helper:
        graph = helper.call(_quantised, model.files[0])
    with suppress(PairpickError):  # without a cache, each run takes two seconds more
        write_bytes(path, graph)
    return runtime().InferenceSession(graph, options, ["CPUExecutionProvider"])


def embed(model: Model, inputs: Sequence[Array], threads: int) -> Array:
    """A photo at a time, so that its embedding is the same in any company."""
    network = session(model)

    def run(pixels: Array) -> Array:
        stages = network.run(None, {INPUT: standardised(pixels)})
        pooled = [np.cbrt((maps * maps * maps).mean((0, 2, 3))) for maps in stages]
        units = np.concatenate([part / max(np.linalg.norm(part), 1e-12) for part in pooled])
        return units / np.float32(len(pooled) ** 0.5)

    with ThreadPoolExecutor(threads) as pool:
        return np.stack(list(pool.map(run, inputs)))
