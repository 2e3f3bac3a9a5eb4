"""Runs any network's graph in ONNX Runtime, on a GPU where there is one."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from pairpick.core.errors import PairpickError, warn
from pairpick.embedding.networks import OWN_GRAPH, SIDE, Network, as_input, recall_network
from pairpick.runtime.gpu import has_nvidia_driver
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import write_bytes
from pairpick_index import Array

GRAPH_VERSION = 2  # raise it with any change to the 8-bit graphs, so that caches are made again
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 would be quicker, but moves a vector five times as far from the CPU's.
CUDA_OPTIONS = {"use_tf32": "0"}
_CONTRACT = "it must take (batch, 3, height, width) floats, and give (batch, width)"
_OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|ALLOC_FAILED", re.IGNORECASE)
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\[with .*?\]|; GPU=.*", re.DOTALL)


def runtime() -> Any:
    """Imports ONNX Runtime with its telemetry off, which has to be set before the import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


class Runner:
    """A session for one network, which several threads may use at once.

    It catches Exception, since ONNX Runtime's errors share no narrower class.
    """

    def __init__(self, network: Network, session: Any, device: str) -> None:
        self.network, self._session, self.device = network, session, device
        self._outputs = [output.name for output in session.get_outputs()]
        if "embedding" not in self._outputs:
            self._outputs[0] = "embedding"
        self._input = session.get_inputs()[0]
        # A user's graph may leave its sides open, or fix its batch at one photo.
        batch, _, height, width = self._input.shape
        self.size = (
            (width if isinstance(width, int) else SIDE),
            (height if isinstance(height, int) else SIDE),
        )
        self._width = 0  # the width of its embeddings, once it has given some
        # On the CPU each photo is run alone, so that its outputs don't depend on the rest of the
        # batch.
        self._alone = device == "cpu" or batch == 1

    def run(self, photos: Sequence[Array]) -> dict[str, Array]:
        """Runs upright (height, width, 3) uint8 pictures of `size`, for one output row each."""
        return self.feed(as_input(photos))

    def feed(self, photos: Array) -> dict[str, Array]:
        """Does what `run` does, for pictures that have been through `as_input`."""
        if len(photos) == 1 or not self._alone:
            try:
                found = self._session.run(None, {self._input.name: photos})
                return self._checked(dict(zip(self._outputs, found, strict=True)), len(photos))
            except PairpickError:
                raise
            except Exception as error:
                # A larger batch may have run the GPU out of memory, so it is tried again in halves.
                if len(photos) == 1:
                    return self._on_the_cpu(error).feed(photos)
        parts = self.feed(photos[: len(photos) // 2]), self.feed(photos[len(photos) // 2 :])
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _on_the_cpu(self, error: Exception) -> "Runner":
        """Switches to the CPU if the GPU has no room even for one photo, and otherwise raises.

        That happens when another program has taken its memory.
        """
        if self.device == "cpu" or not _OUT_OF_MEMORY.search(str(error)):
            raise _failure(self.network, error) from error
        warn("The GPU's memory has run out, so the network goes on with the CPU.")
        spare = runner_for(self.network, "cpu")
        self._session, self.device, self._alone = spare._session, "cpu", True
        return self

    def _checked(self, arrays: dict[str, Array], count: int) -> dict[str, Array]:
        vectors = arrays["embedding"].astype(np.float32).reshape(count, -1)
        if not np.isfinite(vectors).all():
            raise PairpickError(
                f"The weights in {self.network.files[0]} overflow; use other weights."
            )
        self._width = self._width or vectors.shape[1]
        if vectors.shape[1] != self._width:
            cause = f"it gave {self._width} values for one photo and {vectors.shape[1]} for another"
            raise _failure(self.network, ValueError(cause))
        if self.network.name == OWN_GRAPH:
            return {"embedding": vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)}
        return arrays


def _failure(network: Network, error: Exception) -> PairpickError:
    remedy = _CONTRACT if network.name == OWN_GRAPH else "try --device cpu"
    # The message starts with codes, paths and C++ signatures, and names its cause near the end.
    cause = " ".join(_NOISE.sub("", str(error)).split())[-200:]
    return PairpickError(f"The network in {network.files[0]} can't be run ({cause}); {remedy}.")


@lru_cache(maxsize=3)
def runner_for(network: Network, device: str) -> Runner:
    """Returns the network's runner. `device` is the value of --device, and may be "auto"."""
    if network.trunk:
        return runner_for(network.trunk, device)
    # A cluster's worker has its own cache, where the weights have another path.
    if network.published and not Path(network.files[0]).exists():
        network = replace(network, files=recall_network(network.name, ()).files)
    if device == "cuda" or (device == "auto" and has_nvidia_driver()):
        try:
            return _on_gpu(network)
        except PairpickError as error:
            if device == "cuda":
                raise
            # A CPU-only build of ONNX Runtime is no reason to warn.
            if CUDA in runtime().get_available_providers():
                warn(f"{str(error).rpartition(';')[0]}, so the network runs on the CPU.")
    return _started(network, [CPU])


def load_cuda_libraries() -> None:
    """Loads the CUDA libraries from NVIDIA's packages, with standard output silenced.

    ONNX Runtime prints each one that it misses, which would end up in a piped pair list.
    """
    with redirect_stdout(io.StringIO()):
        runtime().preload_dlls()


def _on_gpu(network: Network) -> Runner:
    if CUDA not in runtime().get_available_providers() or not has_nvidia_driver():
        raise PairpickError("ONNX Runtime finds no cuda GPU on this machine; use --device cpu.")
    runtime().set_default_logger_severity(4)
    load_cuda_libraries()
    # The staged ResNet stays quantised, which a GPU emulates in floats, because fc7 magnifies any
    # difference from the CPU's embeddings. Other networks run unquantised.
    runner = _started(
        network if network.staged else replace(network, eight_bit=False),
        [(CUDA, CUDA_OPTIONS), CPU],
    )
    if runner.device != "cuda":
        raise PairpickError(
            "ONNX Runtime can't start CUDA, which needs driver 580; use --device cpu."
        )
    # A trial run fails here if the card is too old for this build of ONNX Runtime.
    runner.run([np.zeros((*runner.size[::-1], 3), np.uint8)])
    return runner


def _started(network: Network, providers: list[Any]) -> Runner:
    options = runtime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def started(graph: bytes | str) -> Runner:
        try:
            session = runtime().InferenceSession(graph, options, providers, enable_fallback=False)
            runner = Runner(network, session, "cuda" if CUDA in session.get_providers() else "cpu")
        except Exception as error:
            raise _failure(network, error) from error
        return _tried(runner) if network.name == OWN_GRAPH else runner

    if network.name == OWN_GRAPH:
        return started(network.files[0])
    if not network.eight_bit:
        from pairpick.embedding.graphs import graph_of

        return started(graph_of(network).SerializeToString())
    return started(_eight_bit_graph(network))


def _eight_bit_graph(network: Network) -> bytes:
    """Returns the quantised graph from the cache, or else makes and caches it.

    A cached file is used only if it matches the digest in its name.
    """

    def path_of(graph: bytes) -> Path:
        return folder / f"{kind}-{hashlib.sha256(graph).hexdigest()[:16]}.onnx"

    folder, kind = user_cache_path("pairpick"), f"{network.id.replace(':', '-')}-{GRAPH_VERSION}"
    for path in folder.glob(f"{kind}-*.onnx"):
        with suppress(OSError):
            if path == path_of(graph := path.read_bytes()):
                return graph
    with Helper("the network's export") as helper:
        graph = helper.call(_quantised, network)
    with suppress(PairpickError):  # without a cache, each run takes seconds more
        write_bytes(path_of(graph), graph)
    return graph


def _tried(runner: Runner) -> Runner:
    """Checks that a user's network gives different vectors for two synthetic pictures."""
    noise = np.random.default_rng(0).integers(0, 256, (*runner.size[::-1], 3), np.uint8)
    first, second = runner.run([noise, noise // np.array([1, 2, 8], np.uint8)])["embedding"]
    if np.array_equal(first, second):
        raise _failure(runner.network, ValueError("it gives the same vector for every photo"))
    return runner


def _quantised(network: Network) -> bytes:
    from pairpick.embedding.quantising import quantised

    return quantised(network)
