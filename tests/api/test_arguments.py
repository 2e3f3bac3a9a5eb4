import shutil

import pytest
from commands import ok
from pictures import strip

import pairpick
from pairpick import BuildOptions, PairOptions, PairpickError


def test_a_generator_of_lists_is_not_lost(pan, tmp_path):
    options = PairOptions(deny=(path for path in [pan.labels]))
    assert pairpick.export_pairs(pan.index, tmp_path / "p", pairs=options).pairs == 66 - 30


def test_an_empty_batch_is_warned_of(pan):
    with pytest.warns(pairpick.PairpickWarning, match="`photos` is empty"):
        assert pairpick.query(pan.index, []) == pairpick.query(pan.index)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("k", lambda: PairOptions(k="5")),
        ("deny", lambda: PairOptions(deny=[("a.jpg", "b.jpg")])),
        ("exclude", lambda: BuildOptions(exclude=3)),
        ("index", lambda: pairpick.info(None)),
        ("options", lambda: pairpick.export_pairs("i", "o", PairOptions())),
        ("progress", lambda: pairpick.reconstruct("i", "o", progress=True)),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(name, call):
    with pytest.raises(PairpickError, match=f"`{name}` is"):
        call()


def test_several_folders_and_files_are_named_below_the_folder_that_holds_them(tmp_path):
    root = strip(tmp_path / "all", ["a/0.jpg", "a/1.jpg", "b/2.jpg", "c/3.jpg", "c/4.jpg"])
    pairs = pairpick.find_pairs([root / "a", root / "b", root / "c/3.jpg"])
    assert {name for p in pairs for name in p[:2]} == {"a/0.jpg", "a/1.jpg", "b/2.jpg", "c/3.jpg"}
    assert pairs[0].chance > 0.9


def test_an_index_that_is_up_to_date_needs_no_lock(pan, tmp_path):
    index = shutil.copytree(pan.index, tmp_path / "index")
    (index / "pairpick.lock").unlink(missing_ok=True)
    (index / "pairpick.lock").mkdir()  # can't be locked, even by root
    assert "66 of 66" in ok("pairs", pan.images, "--index", index, "-o", tmp_path / "p").err
