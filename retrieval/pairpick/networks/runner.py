"""The one runner: any model's graph in ONNX Runtime, on a GPU where there is one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from pairpick.core.errors import PairpickError, warn
from pairpick.networks.models import OWN_GRAPH, SIDE, Model, as_input, recall_model
from pairpick.runtime.gpu import has_nvidia_driver
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import write_bytes
from pairpick_index import Array

GRAPH_VERSION = 2  # raise it with any change to the 8-bit graphs, so that caches are made again
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CONTRACT = "it must take (batch, 3, height, width) floats, and give (batch, width)"


def runtime() -> Any:
    """The module. Unless told otherwise before its import, it reports its use to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


class Runner:
    """Several threads may use it at once. ONNX Runtime's errors share no class but Exception."""

    def __init__(self, model: Model, session: Any, device: str) -> None:
        self.model, self._session, self.device = model, session, device
        self._outputs = [output.name for output in session.get_outputs()]
        if "embedding" not in self._outputs:
            self._outputs[0] = "embedding"
        self._input = session.get_inputs()[0]
        # A user's graph may leave its sides open, or fix its batch at one photo.
        batch, _, height, width = self._input.shape
        self.size = (width, height) if isinstance(width, int) else (SIDE, SIDE)
        # On the CPU a photo goes alone, so that its arrays are the same in any company.
        self._alone = device == "cpu" or batch == 1

    def run(self, photos: Sequence[Array]) -> dict[str, Array]:
        """From upright (height, width, 3) uint8 pictures of `size`, arrays with a row for each."""
        if len(photos) == 1 or not self._alone:
            try:
                found = self._session.run(None, {self._input.name: as_input(photos)})
                return self._checked(dict(zip(self._outputs, found, strict=True)), len(photos))
            except PairpickError:
                raise
            except Exception as error:
                if len(photos) == 1:  # else the GPU's memory may have run out
                    raise _failure(self.model, error) from error
        parts = self.run(photos[: len(photos) // 2]), self.run(photos[len(photos) // 2 :])
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _checked(self, arrays: dict[str, Array], count: int) -> dict[str, Array]:
        vectors = arrays["embedding"].astype(np.float32).reshape(count, -1)
        if not np.isfinite(vectors).all():
            raise PairpickError(
                f"The weights in {self.model.files[0]} overflow; use other weights."
            )
        if self.model.name == OWN_GRAPH:
            return {"embedding": vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)}
        return arrays


def _failure(model: Model, error: Exception) -> PairpickError:
    remedy = _CONTRACT if model.name == OWN_GRAPH else "try --device cpu"
    cause = " ".join(str(error).rpartition(" : ")[2].split())[:200]
    return PairpickError(f"The network in {model.files[0]} can't be run ({cause}); {remedy}.")


@lru_cache(maxsize=3)
def runner_for(model: Model, device: str) -> Runner:
    """`device` is as the flag has it."""
    if (
        model.published and not Path(model.files[0]).exists()
    ):  # a cluster's worker has its own cache
        model = replace(model, files=recall_model(model.name, ()).files)
    if device == "cuda" or (device == "auto" and has_nvidia_driver()):
        try:
            return _on_gpu(model)
        except PairpickError as error:
            if device == "cuda":
                raise
            if CUDA in runtime().get_available_providers():  # else only the CPU's was installed
                warn(f"{str(error).rpartition(';')[0]}, so the network runs on the CPU.")
    return _started(model, [CPU])


def _on_gpu(model: Model) -> Runner:
    if CUDA not in runtime().get_available_providers() or not has_nvidia_driver():
        raise PairpickError("ONNX Runtime finds no cuda GPU on this machine; use --device cpu.")
    runtime().set_default_logger_severity(4)
    runtime().preload_dlls()  # CUDA's libraries, from the packages that torch brings
    # The staged graph keeps its rounding, which a GPU does in floats: fc7 magnifies any difference.
    runner = _started(model if model.staged else replace(model, eight_bit=False), [CUDA, CPU])
    if runner.device != "cuda":
        raise PairpickError(
            "ONNX Runtime can't start CUDA, which needs driver 580; use --device cpu."
        )
    runner.run([np.zeros((*runner.size[::-1], 3), np.uint8)])  # the card may be too old for it
    return runner


def _started(model: Model, providers: list[str]) -> Runner:
    options = runtime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def started(graph: bytes | str) -> Runner:
        try:
            session = runtime().InferenceSession(graph, options, providers, enable_fallback=False)
            return Runner(model, session, "cuda" if CUDA in session.get_providers() else "cpu")
        except Exception as error:
            raise _failure(model, error) from error

    if model.name == OWN_GRAPH:
        return started(model.files[0])
    if not model.eight_bit:
        from pairpick.networks.graphs import graph_of

        return started(graph_of(model).SerializeToString())
    path = user_cache_path("pairpick") / f"{model.id.replace(':', '-')}-{GRAPH_VERSION}.onnx"
    with suppress(OSError, PairpickError):  # it is missing or damaged
        return started(path.read_bytes())
    with Helper("the network's export") as helper:
        graph = helper.call(_quantised, model)
    with suppress(PairpickError):  # without a cache, each run takes seconds more
        write_bytes(path, graph)
    return started(graph)


def _quantised(model: Model) -> bytes:
    from pairpick.networks.quantising import quantised

    return quantised(model)
