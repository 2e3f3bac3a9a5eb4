import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pictures import as_stored, encoded, exif_with
from PIL import Image

import pairpick

NOTHING_LEFT = """
import sys, cv2, numpy, psutil, threadpoolctl
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
import pairpick
threadpoolctl.threadpool_limits(2, "blas"), cv2.setNumThreads(2)
ours = {pool["filepath"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
def state():
    pools = {p["num_threads"] for p in threadpoolctl.threadpool_info() if p["filepath"] in ours}
    return pools, cv2.getNumThreads(), Image.MAX_IMAGE_PIXELS, psutil.Process().children()
before = state()
with pairpick.open_index(sys.argv[1]) as index, ThreadPoolExecutor(4) as threads:
    assert all(threads.map(index.query, [sys.argv[2]] * 4))
    pairpick.info(sys.argv[1])
assert state() == before, state()
"""


def test_every_form_of_a_photo_gives_the_same_answer_from_any_thread(pan):
    path = pan.images / "f05.jpg"
    photo, data = Image.open(path).copy(), path.read_bytes()
    sideways = encoded(as_stored(photo, 6), quality=98, exif=exif_with(6))
    forms = [path, str(path), data, io.BytesIO(data), photo, np.asarray(photo)]
    with pairpick.open_index(pan.index) as index, ThreadPoolExecutor(4) as threads:
        answers = threads.map(index.query, [*forms, Image.open(io.BytesIO(sideways))])
        for first, *others in answers:
            assert first.image == "f05.jpg"
            assert {match.image for match in others[:2]} == {"f04.jpg", "f06.jpg"}
        batch = index.query([data, pan.images / "f09.jpg", np.asarray(photo)], k=1)
        assert sorted(match[:2] for match in batch) == [
            ("#0", "f05.jpg"),
            ("#2", "f05.jpg"),
            ("f09.jpg", "f09.jpg"),
        ]
        assert index.query([]) == []
        with pytest.raises(pairpick.PairpickError, match="no photo"):
            index.query(7)
    with pytest.raises(pairpick.PairpickError, match="closed"):
        index.query(path)


def test_no_helper_or_setting_outlives_a_closed_index(pan):
    command = [sys.executable, "-c", NOTHING_LEFT, pan.index, pan.images / "f05.jpg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_paths_on_stdin_are_answered_at_once_and_a_bad_one_ends_nothing(pan):
    command = [sys.executable, "-m", "pairpick", "query", pan.index, "-", "--json", "-k", "1"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as server:
        for name, expected in (
            ("f02.jpg", ["f02.jpg"]),
            ("gone.jpg", []),
            ("f07.jpg", ["f07.jpg"]),
        ):
            print(pan.images / name, file=server.stdin, flush=True)
            lines = iter(server.stdout.readline, "\n")
            assert [json.loads(line)["image"] for line in lines] == expected
        assert "gone.jpg does not exist" in server.communicate()[1]
