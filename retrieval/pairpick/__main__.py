"""The program `pairpick`. It takes care of Ctrl-C before anything slow is imported."""

import os
import signal
import sys
import threading

GRACE_SECONDS = 2.0  # to tidy up in; every file is written so that a kill loses nothing


def _leave() -> None:
    os.write(2, b"Error: Interrupted. Finished work is kept; run the command again to go on.\n")
    os._exit(130)


def _interrupt(*_: object) -> None:
    """Libraries swallow a KeyboardInterrupt now and then, so a timer sees it through."""
    timer = threading.Timer(GRACE_SECONDS, _leave)
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGINT, lambda *_: _leave())
    # Each copy of OpenBLAS keeps its idle threads spinning for 2 ** this many cycles.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    try:
        from pairpick import cli
    except (ImportError, MemoryError, OSError, SystemError) as error:
        from pairpick.core.errors import not_loaded

        sys.exit(f"Error: {not_loaded(error)}")

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        if event.exc_type is not KeyboardInterrupt:
            sys.__unraisablehook__(event)

    sys.unraisablehook = unraisable
    try:
        signal.signal(signal.SIGINT, _interrupt)
        cli.main()
    except KeyboardInterrupt:
        _leave()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


if __name__ == "__main__":
    main()
