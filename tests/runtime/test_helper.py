import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from pairpick import PairpickError
from pairpick.core.errors import require_positive
from pairpick.runtime.helper import Helper, tell_parent

ORPHAN = """
import os, time
from pairpick.runtime.helper import Helper
helper = Helper("a test")
print(helper.call(os.getpid), flush=True)
helper.call(time.sleep, 600)
"""


def test_results_errors_and_progress_come_back():
    heard = []
    with Helper("a test", lambda *step: heard.append(step)) as helper:
        assert helper.submit(os.getpid).result() == helper.call(os.getpid) != os.getpid()
        helper.call(tell_parent, "Counting", 1, 2)
        with pytest.raises(PairpickError, match="k is 0"):
            helper.call(require_positive, "k", 0)
        with pytest.raises(PairpickError, match="ZeroDivisionError"):
            helper.call(divmod, 1, 0)
        with pytest.raises(PairpickError, match="runs a test crashed with status 1"):
            helper.call(os._exit, 1)
        assert helper.call(divmod, 7, 2) == (3, 1)
    assert heard == [("Counting", 1, 2)]


def test_a_busy_helper_ends_with_its_killed_parent():
    with subprocess.Popen([sys.executable, "-c", ORPHAN], stdout=subprocess.PIPE) as parent:
        helper = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.2)
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if helper.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        pytest.fail("the helper still runs")
