"""A second Python process, as a `concurrent.futures` executor, for torch, COLMAP and workers.

torch, FAISS and pycolmap each bundle an OpenMP runtime, and on macOS two crash in one process. A
separate process also lets photos decode while torch imports, and leaves the caller's settings
alone.

`ProcessPoolExecutor` won't do: it runs a caller's script again unless that has a `__main__` guard,
refuses to start inside a Dask or `multiprocessing` worker, and outlives a killed parent. loky,
which joblib uses, mends only the first of these.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import IO, Any, ParamSpec, TypeVar

import numpy as np

from pairpick.core.errors import PairpickError, PairpickWarning, not_loaded, warn
from pairpick.core.results import Progress, silent
from pairpick.runtime.shared import shared

P = ParamSpec("P")
T = TypeVar("T")

# -P keeps files in the current folder from standing in for libraries.
_COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
_answers: IO[bytes] | None = None  # inside a helper, the pipe to its parent
_answering = threading.Lock()


def keep_freed_memory() -> None:
    """Freeing one large block makes glibc keep later ones for reuse.

    Otherwise each SIFT pyramid and feature map is mapped afresh, and page faults take about
    a third of the time.
    """
    np.empty(30 << 20, np.uint8)


class Helper(Executor):
    """Runs one function at a time in a child process.

    The process starts at the first call, and again after it has died. Functions are pickled by
    reference, so the parent imports their module too. A function that needs torch must therefore
    import it in its body.
    """

    def __init__(
        self, runs: str, progress: Progress = silent, environment: Mapping[str, str] = {}
    ) -> None:
        """`runs` names the work in errors. `progress` gets the child's `tell_parent` calls."""
        self._runs, self._progress, self._environment = runs, progress, environment
        self._process: subprocess.Popen[bytes] | None = None
        self._parent = os.getpid()
        self._lock = threading.Lock()

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs the function and waits for it on this thread, so that Ctrl-C stops the work."""
        with self._lock:
            try:
                failed, value = self._exchange(partial(function, *args, **kwargs))
            except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
                cause = self._cause_of_end()
                self.shutdown()
                raise PairpickError(
                    f"The process that runs {self._runs} {cause} and run again."
                ) from error
            except BaseException:
                # An interrupt may have cut a message short, which leaves the pipe out of step.
                self.shutdown()
                raise
        if failed:
            raise value
        return value

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(self.call(function, *args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def _cause_of_end(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if self._process and (status := self._process.wait(5)) != -9:
                return f"crashed with status {status}; see that the disk is not full,"
        return "was killed, most often for lack of memory; free some"

    def _exchange(self, task: Callable[[], Any]) -> tuple[bool, Any]:
        if (process := self._process) is None:
            own = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **self._environment}
            process = self._process = subprocess.Popen(
                _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | own
            )
        assert process.stdin and process.stdout
        _send(process.stdin, task)
        while (message := pickle.load(process.stdout))[0] in ("progress", "warning"):
            self._progress(*message[1]) if message[0] == "progress" else warn(message[1])
        return message[0] == "error", message[1]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the process at once, whatever it is doing."""
        process, self._process = self._process, None
        if process is not None and self._parent == os.getpid():
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(OSError):  # a request was cut short
                    pipe.close()


@cache
def _torch_helper(process: int) -> Helper:
    atexit.register((helper := Helper("the network")).shutdown)
    return helper


def torch_helper() -> Helper:
    """The helper that keeps torch loaded between calls. A forked process gets its own."""
    return _torch_helper(os.getpid())


@shared
@contextmanager
def torch_kept() -> Iterator[None]:
    """Shuts the torch helper down when the last user leaves, since it holds a gigabyte."""
    try:
        yield
    finally:
        torch_helper().shutdown()


def tell_parent(stage: str, done: int, total: int) -> None:
    """The `Progress` of a function that runs in a helper."""
    _answer("progress", (stage, done, total))


def _send(pipe: IO[bytes], message: object) -> None:
    # These pickles only ever pass between a process and its own child; none is read from a file.
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _answer(kind: str, value: object) -> None:
    if _answers is not None:
        with _answering, suppress(BrokenPipeError):
            _send(_answers, (kind, value))


def _serve() -> None:
    global _answers
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    keep_freed_memory()
    _answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the pipe
    # On Windows, loading a library that has Fortran in it looks at standard input, and hangs while
    # another thread reads from it. So requests are read from a duplicate of the descriptor.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tasks: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes when the parent dies, which ends this process even in mid-task."""
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:
            os._exit(0)

    def pass_on(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if category is PairpickWarning:
            _answer("warning", str(message))

    warnings.showwarning = pass_on
    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            _answer("result", tasks.get()())
        except (PairpickError, MemoryError, OSError) as error:
            _answer("error", error)
        except ImportError as error:
            _answer("error", not_loaded(error))
        except Exception as error:
            # The error is sent as text, since unpickling its own class may need torch.
            failure = PairpickError(
                f"A helper process failed with {type(error).__name__}: {str(error).strip()[:300]}. "
                "Check what it names, and run again."
            )
            failure.add_note(traceback.format_exc())
            _answer("error", failure)
