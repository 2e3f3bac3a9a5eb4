"""A second Python process, for the work that needs torch.

torch and FAISS each bundle an OpenMP runtime, and on macOS the two crash in one process. Apart,
they also let photos decode while torch imports, and leave a caller's torch settings alone.
Messages are JSON and safetensors over pipes. The helper ends when its pipe closes, so it
never outlives a killed parent.
"""

import atexit
import importlib
import json
import os
import signal
import struct
import subprocess
import sys
import threading
from typing import IO, Any

import numpy as np
import safetensors.numpy

from pairpick.core.errors import PairpickError
from pairpick_index import Array

Message = dict[str, Any]  # each value is an array, or else JSON
_SIZES = struct.Struct("<QQ")


def keep_freed_memory() -> None:
    """Freeing one large block makes glibc keep later ones for reuse.

    Otherwise each SIFT pyramid and feature map is mapped afresh, and page faults take about
    a third of the time.
    """
    np.empty(30 << 20, np.uint8)


def _send(stream: IO[bytes], message: Message) -> None:
    arrays: dict[str, Array] = {
        key: np.ascontiguousarray(value)
        for key, value in message.items()
        if isinstance(value, np.ndarray)
    }
    head = json.dumps({key: message[key] for key in message.keys() - arrays.keys()}).encode()
    body = safetensors.numpy.save(arrays)
    stream.writelines([_SIZES.pack(len(head), len(body)), head, body])
    stream.flush()


def _receive(stream: IO[bytes]) -> Message:
    def exactly(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    head, body = _SIZES.unpack(exactly(_SIZES.size))
    return json.loads(exactly(head)) | safetensors.numpy.load(exactly(body))


class Helper:
    """Starts at the first call, and again after a failure or a fork."""

    def __init__(self, runs: str) -> None:
        self._runs = runs
        self._process: subprocess.Popen[bytes] | None = None
        self._parent = os.getpid()
        self._lock = threading.Lock()

    def call(self, function: str, **arguments: Any) -> Message:
        """Run `module:function` there, with keyword arguments; it returns a Message."""
        with self._lock:
            if self._process is None or self._parent != os.getpid():
                # -P keeps files in the current folder from standing in for libraries.
                command = [sys.executable, "-P", "-m", __name__]
                paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | paths
                )
                self._parent = os.getpid()
            assert self._process.stdin and self._process.stdout
            try:
                _send(self._process.stdin, {"function": function, **arguments})
                answer = _receive(self._process.stdout)
            except (EOFError, BrokenPipeError) as error:
                self.close()
                raise PairpickError(
                    f"The process that runs {self._runs} stopped, most often for lack of memory; "
                    "free some and run again."
                ) from error
            except BaseException:  # interrupted in mid-message: the pipe is out of step
                self.close()
                raise
        if "error" in answer:
            raise PairpickError(answer["error"])
        return answer

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None and self._parent == os.getpid():
            process.kill()
            process.communicate()


torch_helper = Helper("the network")
atexit.register(torch_helper.close)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    keep_freed_memory()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the pipe
    try:
        while True:
            request = _receive(sys.stdin.buffer)
            module, name = request.pop("function").split(":")
            try:
                answer = getattr(importlib.import_module(module), name)(**request)
            except PairpickError as error:
                answer = {"error": str(error)}
            _send(answers, answer)
    except (EOFError, BrokenPipeError):
        os._exit(0)


if __name__ == "__main__":
    _serve()
