"""The examples in the user docs are the promise: each that pairpick alone can run is run."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import ok
from pictures import strip
from PIL import Image
from videos import save_video

import pairpick

ROOT = Path(os.environ.get("PAIRPICK_TEST_DOCS", Path(__file__).parents[2]))
NEEDS_MORE = re.compile(r"\[|\b[A-Z]{4,}\b|--project|records_data")  # a synopsis, or another's file


def examples(page):
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S):
        if language == "python" and "pairpick." in block:
            yield block
        for line in re.findall(r"^pairpick (.*)", block, re.M):
            words = shlex.split(line, comments=True)
            if not NEEDS_MORE.search(" ".join(words)) and "--scheduler" not in words:
                yield words


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if [*examples(page)]
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "images", "heap", "other", "drone"):
        shutil.copytree(small / "images", folder)
    for folder in ("new", "night"):
        shutil.copytree(small / "more", folder)
    for name in ("new.jpg", "a.jpg"):
        shutil.copy(small / "more/2.jpg", name)
    shutil.copytree(small / "out/sparse", "sparse")
    if "labels" in page.read_text():  # which need some photos that don't overlap
        strip(Path("photos"), ["wall-0.jpg", "wall-1.jpg"], seed=100)
    frames = [np.asarray(Image.open(path)) for path in sorted((small / "images").iterdir())]
    save_video(Path("walk.mp4"), frames)
    for example in examples(page):
        if isinstance(example, str):
            if 'open_index("index")' in example and not Path("index").exists():
                ok("build-index", "photos", "-o", "index")
            exec(example, {"pairpick": pairpick, "frame": frames[0]})
            continue
        if "walk.mp4" in example:  # another way to begin
            shutil.rmtree("model", ignore_errors=True)
        elif "model/" in example and not Path("model").exists():
            ok("reconstruct", "photos", "-o", "model")
        if example[0] == "build-index":
            shutil.rmtree("index", ignore_errors=True)
        elif "index/" in example and not Path("index").exists():
            ok("build-index", "photos", "-o", "index")
        ok(*example)
