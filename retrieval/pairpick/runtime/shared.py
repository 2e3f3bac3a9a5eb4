"""Process-wide settings and resources that last only while some call, on any thread, needs them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Setting = Callable[[], AbstractContextManager[None]]


def shared(setting: Setting) -> Setting:
    """Makes a context manager reference-counted: the first user enters it, the last exits it.

    If each thread undid its own change, the last would restore a value that an earlier one had set,
    and not the original.
    """
    lock, stack, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if users == 0:
                stack.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                if (users := users - 1) == 0:
                    stack.close()

    return use
