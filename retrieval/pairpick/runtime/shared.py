"""Process-wide settings and resources that last only while some call, on any thread, needs them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from functools import partial

from threadpoolctl import OpenBLASController, ThreadpoolController

Setting = Callable[[], AbstractContextManager[None]]


class SharedSetting(ContextDecorator):
    """The first thread to enter makes the setting, and the last to leave undoes it.

    If each undid its own, the last would put back what an earlier one had set.
    """

    def __init__(self, setting: Setting) -> None:
        self._setting, self._users = setting, 0
        self._lock, self._stack = threading.Lock(), ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._stack.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._stack.close()


def shared(setting: Setting) -> Callable[[], SharedSetting]:
    own = SharedSetting(setting)
    return lambda: own


@contextmanager
def one_blas_thread(pools: ThreadpoolController) -> Iterator[None]:
    """Limits each BLAS among the `pools`, as part of a shared setting.

    threadpoolctl heeds only the thread that set OpenBLAS's last limit, but a shared setting may be
    undone by another. So that claim is dropped around each change.
    """
    drop_claim = partial(OpenBLASController.clear_controlling_thread, force=True)
    drop_claim()
    limits = pools.limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        drop_claim()
        limits.restore_original_limits()
        drop_claim()


@shared
@contextmanager
def one_numpy_thread() -> Iterator[None]:
    """Makes NumPy's results the same on any number of cores.

    The order in which its BLAS sums depends on its number of threads. FAISS has a BLAS of its own,
    which keeps its threads for the search.
    """
    pools = ThreadpoolController()
    own = [pool.filepath for pool in pools.lib_controllers if "faiss" not in pool.filepath]
    with one_blas_thread(pools.select(filepath=own)):
        yield
