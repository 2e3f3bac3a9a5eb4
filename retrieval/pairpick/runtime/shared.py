"""Process-wide settings and resources that last only while some call, on any thread, needs them."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator, ExitStack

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
