import io
import shutil
import subprocess
import sys

import h5py
import pytest
from commands import attempt, ok, one_line, refused, snapshot
from hypothesis import given, strategies as st
from pictures import encoded, mural, strip

from pairpick import PairpickError
from pairpick.runtime import overwriting
from pairpick.runtime.outputs import write_lines


def hdf5_of_others():
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file["a.jpg/keypoints"] = [1, 2]
    return stream.getvalue()


PRECIOUS = [
    b"SQLite format 3\0",
    b'{"views": []}',
    b'\xef\xbb\xbf\n{\n "a_b.jpg": "a b.jpg"}',
    encoded(mural(0, 32, 32)),
    hdf5_of_others(),
]
KINDS = [overwriting.TEXT, overwriting.DESCRIPTORS, overwriting.PICTURE, overwriting.CHECKPOINT]


@given(
    st.sampled_from(PRECIOUS),
    st.sampled_from(KINDS),
    st.sampled_from(["", ".txt", ".png", ".h5", ".html", ".safetensors"]),
    st.booleans(),
)
def test_no_kind_of_output_replaces_other_data(tmp_path_factory, data, kind, suffix, linked):
    (path := tmp_path_factory.mktemp("rule") / f"file{suffix}").write_bytes(data)
    (link := path.with_stem("link")).symlink_to(path)
    with pytest.raises(PairpickError):
        overwriting.require_output(link if linked else path, kind)


@given(st.integers(0, 0o77), st.booleans())
def test_a_list_keeps_its_mode_or_is_kept(tmp_path_factory, others, writable):
    (path := tmp_path_factory.mktemp("mode") / "list").write_text("old\n")
    path.chmod(mode := 0o600 | others if writable else 0o400 | others & 0o55)
    if writable:
        overwriting.require_output(path)
        write_lines(path, ["new"])
        assert (path.read_text(), path.stat().st_mode & 0o777) == ("new\n", mode)
    else:
        with pytest.raises(PairpickError, match="write-protected"):
            overwriting.require_output(path)


def test_every_command_keeps_to_the_rule(pan, tmp_path):
    other = shutil.copytree(pan.index, tmp_path / "other")
    (tmp_path / "features.h5").write_bytes(hdf5_of_others())
    before = snapshot(tmp_path)
    for *command, flag in (
        ("export", pan.index, "-o"),
        ("export", pan.index, "--format", "hloc-descriptors", "-o"),
        ("pairs", pan.images, "-o"),
        ("report", pan.index, "-o"),
        ("groups", pan.index, "-o"),
        ("query", pan.index, pan.images, "-o"),
        ("query", pan.index, "--sheet"),
        ("labels", pan.images, "-o"),
        ("save-model", pan.index, "-o"),
        ("evaluate", pan.index, "--truth", pan.labels, "-o"),
        ("reconstruct", pan.images, "-o"),
        ("match", pan.images, "--project"),
    ):
        for target in (other / "pairpick-manifest.json", tmp_path / "features.h5"):
            refused(*command, flag, target)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_stdout_is_added_to_and_never_replaced(pan, tmp_path, name):
    (log := tmp_path / "log").write_text("earlier\n")
    command = [sys.executable, "-m", "pairpick", "export", pan.index, "-o", name, "-k", "1"]
    with log.open("ab") as stream:
        subprocess.run(command, stdout=stream, cwd=tmp_path, check=True)
    assert log.read_text().startswith("earlier\nf") and log.read_text().count("\n") == 13
    assert list(tmp_path.iterdir()) == [log]


def test_a_suffix_that_suggests_another_format_gets_a_warning(pan, tmp_path):
    assert "add --format json" in ok("export", pan.index, "-o", tmp_path / "x.json").err


def test_an_unrelated_folder_does_not_empty_an_index(pan, tmp_path):
    index, other = shutil.copytree(pan.index, tmp_path / "index"), tmp_path / "other"
    result = attempt("build-index", strip(other, ["f00.jpg", "f01.jpg"], seed=50), "-o", index)
    assert "would drop" in one_line(result) and snapshot(index) == snapshot(pan.index)
