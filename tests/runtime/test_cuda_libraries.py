"""What a GPU needs, as far as a machine without one can show it."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_paths import AGREEMENT, embedding
from packaging.requirements import Requirement
from pictures import mural

import pairpick
from pairpick.core.records import DESCRIPTION_VERSION
from pairpick.embedding import runner
from pairpick.embedding.networks import find_network
from pairpick.geometry.linear import unit

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
NEEDS = [
    r for r in map(Requirement, PROJECT["dependencies"]) if not r.marker or r.marker.evaluate()
]
PROVIDER = Path(runner.runtime().__file__).parent / "capi/libonnxruntime_providers_cuda.so"
CUDA_FAILURE = (
    "[ONNXRuntimeError] : 1 : FAIL : /src/cuda_call.cc:123 std::conditional_t<THRW, void, Status> "
    f"CudaCall(ERRTYPE, const char*) [with ERRTYPE = cudaError; {'bool THRW = true; ' * 12}] "
    "CUDA failure 35: CUDA driver version is insufficient ; GPU=0 ; hostname=h ; file=/src/a.cc"
)


@pytest.mark.skipif(not PROVIDER.exists(), reason="needs onnxruntime-gpu on Linux")
def test_every_library_that_the_cuda_provider_links_is_installed_and_found():
    code = (
        "import os; from pairpick.embedding.runner import load_cuda_libraries as load; load();"
        "os.write(2, open('/proc/self/maps', 'rb').read())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    linked = subprocess.check_output(["ldd", PROVIDER], text=True)
    needed = set(re.findall(r"(libcu\S+) =>", linked)) - {"libcuda.so.1"}  # that is the driver's
    assert len(needed) >= 3 and done.stdout == ""
    assert needed <= set(re.findall(r"/nvidia/\S*/(\S+)", done.stderr))
    [own] = (need for need in NEEDS if need.name == "onnxruntime-gpu")
    brought = " ".join(line for line in metadata.requires(own.name) if '"cuda"' in line)
    assert own.extras == {"cuda"} and "curand" in brought


@pytest.mark.parametrize(
    ("name", "too_old"), [("pycolmap", "4.2.0"), ("torch", "2.10.0"), ("ml-dtypes", "0.1")]
)
@pytest.mark.skipif(sys.platform != "linux", reason="these floors are for Linux")
def test_a_release_that_lacks_what_we_call_is_ruled_out(name, too_old):
    assert any(too_old not in need.specifier for need in NEEDS if need.name == name)


@pytest.fixture
def gpu(monkeypatch):
    """ONNX Runtime as on a GPU. Its sessions run on the CPU until they are given a `failure`."""
    real, state = runner.runtime(), SimpleNamespace(providers=None, failure=None)
    start = real.InferenceSession

    class Session(start):
        def __init__(self, graph, options, providers, **more):
            super().__init__(graph, options, [runner.CPU], **more)
            self.on_gpu = providers != [runner.CPU]
            state.providers = providers if self.on_gpu else state.providers

        def get_providers(self):
            return [runner.CUDA] if self.on_gpu else [runner.CPU]

        def run(self, *arguments):
            if self.on_gpu and state.failure:
                raise RuntimeError(state.failure)
            return super().run(*arguments)

    monkeypatch.setattr(runner, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(real, "get_available_providers", lambda: [runner.CUDA, runner.CPU])
    monkeypatch.setattr(real, "preload_dlls", lambda: print("Failed to load"), raising=False)
    monkeypatch.setattr(real, "InferenceSession", Session)
    runner.runner_for.cache_clear()
    yield state
    runner.runner_for.cache_clear()


def test_a_gpu_starts_quietly_without_tf32_and_hands_over_when_it_is_full(gpu, capsys):
    started = runner.runner_for(find_network("resnet18").as_in(DESCRIPTION_VERSION), "cuda")
    assert capsys.readouterr().out == "" and gpu.providers[0] == (runner.CUDA, {"use_tf32": "0"})
    photos = [np.asarray(mural(seed, 227, 227)) for seed in range(2)]
    expected = started.run(photos)["embedding"]
    gpu.failure = CUDA_FAILURE
    with pytest.raises(pairpick.PairpickError, match="driver version is insufficient"):
        started.run(photos)
    gpu.failure = "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer"
    with pytest.warns(pairpick.PairpickWarning, match="goes on with the CPU"):
        np.testing.assert_allclose(started.run(photos)["embedding"], expected, atol=0.01)


def test_the_gpu_scripts_check_of_embeddings_fails_on_the_wrong_photos():
    model = find_network("resnet18").as_in(DESCRIPTION_VERSION)
    photos = [np.asarray(mural(seed)) for seed in range(6)]
    _, on_cpu, _, agreeing = embedding(model, "embedding", photos, "cpu")
    vectors = unit(on_cpu() + 1)  # as alike as the photos of one scene are
    assert agreeing(vectors, vectors) >= AGREEMENT > agreeing(vectors, np.roll(vectors, 1, 0))
