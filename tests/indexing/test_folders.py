import os
import shutil
from unicodedata import normalize

import numpy as np
import pytest
from commands import exported, ok, refused
from pictures import copy_of, mural, save, strip
from PIL import Image

import pairpick
from pairpick.photos.finding import choose_photos, find_among, narrow
from pairpick.store.catalog import read_index


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_names_come_in_natural_order_folder_by_folder(tmp_path):
    names = ["f9.jpg", "f10.JPG", "a/DJI_0001.JPG", "b2/DJI_0001.JPG", "b10/DJI_0001.JPG"]
    touch(tmp_path, *names, "._f9.jpg", "f9.xmp", ".thumbnails/f9.jpg", "@eaDir/f9.jpg")
    assert choose_photos(tmp_path) == (names, [])


def test_raw_beside_its_jpeg_counts_once(tmp_path):
    touch(tmp_path, "a.CR2", "a.jpg", "b.NEF", "other/a.CR2")
    assert choose_photos(tmp_path)[0] == ["a.jpg", "b.NEF", "other/a.CR2"]


def test_link_loops_end(tmp_path):
    images = touch(tmp_path / "images", "real/a.jpg")
    touch(tmp_path, "elsewhere/b.jpg")
    for link, target in {"real/up": "..", "above": "..", "alias": "real", "me": "me"}.items():
        (images / link).symlink_to(target)
    (images / "linked").symlink_to("../elsewhere")
    assert choose_photos(images)[0] == ["linked/b.jpg", "real/a.jpg"]


def test_include_and_exclude(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/2.png", "b/1.JPG", "b/masks/1.jpg")
    assert narrow(find_among([tmp_path]), ["*.jpg"], ["masks"])[0] == ["a/1.jpg", "b/1.JPG"]
    assert "leaves no photo" in refused("pairs", tmp_path, "-o", "unused", "--include", "c")


@pytest.mark.parametrize(
    "text", ["a/1 x.jpg\né.jpg", '\ufeffname\r\n"a\\1 x.jpg"\r\n\r\n./e\u0301.jpg \r\n# b.jpg\r\n']
)
def test_an_image_list_as_people_save_it(tmp_path, text):
    images = touch(tmp_path / "images", "a/1 x.jpg", "é.jpg", "b.jpg")
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert narrow(find_among([images]), image_list=tmp_path / "list.txt")[0] == [
        "é.jpg",
        "a/1 x.jpg",
    ]


def test_an_image_list_with_a_wrong_name_is_refused(pan, tmp_path):
    (tmp_path / "list.txt").write_text("f00.jpg\nf99.jpg\n")
    flags = "-o", tmp_path / "index", "--image-list", tmp_path / "list.txt"
    assert "'f99.jpg'" in refused("build-index", pan.images, *flags)


def test_names_keep_their_spelling_on_disk(tmp_path):
    names = [normalize("NFC", "é1.jpg"), normalize("NFD", "é2.jpg"), "写真/a.jpg", "b/a.jpg"]
    names.append(os.fsdecode(b"latin\xe9.jpg"))
    ok("pairs", strip(tmp_path / "images", names), "-o", tmp_path / "pairs.txt")
    assert set((tmp_path / "pairs.txt").read_bytes().split()) == set(map(os.fsencode, names))


@pytest.mark.slow
def test_blanks_duplicates_and_a_pause_use_up_no_partners(courtyard, tmp_path):
    images = copy_of(courtyard.images, tmp_path / "images")
    random, paused = np.random.default_rng(0), np.asarray(Image.open(images / "view_001.jpg"))
    shutil.copy(images / "view_000.jpg", images / "x_copy_of_it.jpg")
    for number in range(12):
        noise = random.normal(0, 2, paused.shape)
        for name, pixels in (("x_paused_", paused), ("x_blank", 20 * number)):
            noisy = np.clip(pixels + noise, 0, 255).astype(np.uint8)
            save(Image.fromarray(noisy), images / f"{name}{number}.jpg")
    index = shutil.copytree(courtyard.index, tmp_path / "index")
    assert "Blank frames: 12" in ok("build-index", images, "-o", index).err
    copies = {"x_copy_of_it.jpg": "view_000.jpg"} | {
        f"x_paused_{n}.jpg": "view_001.jpg" for n in range(12)
    }
    assert pairpick.info(index).duplicates == copies
    pairs = exported(index, tmp_path / "pairs.txt", "--max-pairs", 200 + len(copies))
    assert {b: a for a, b in pairs if b.startswith("x_")} == copies
    clean = exported(courtyard.index, tmp_path / "clean.txt", "--max-pairs", 200)
    own = {pair for pair in pairs if not pair[1].startswith("x_")}
    assert len(own) == 200 and len(own - set(clean)) <= 2  # rounding orders the last near ties


def test_masks_hide_a_watermark(tmp_path):
    mask = Image.new("L", (320, 240), 255)
    mask.paste(0, (0, 0, 160, 240))
    for seed in range(3):
        photo = mural(seed)
        photo.paste(mural(50, 150, 240))
        save(photo, tmp_path / "images" / f"{seed}.jpg")
        save(mask, tmp_path / "masks" / f"{seed}.jpg.png")
    build = "build-index", tmp_path / "images", "-o", tmp_path / "index"
    assert "Groups: 1" in ok(*build).err
    assert "Groups: 0" in ok(*build, "--masks", tmp_path / "masks").err
    for _, features in read_index(tmp_path / "index").photos.features(np.arange(3)):
        assert features.keypoints[:, 0].min() > 120
    assert "no mask for any photo" in refused(*build, "--masks", tmp_path)


@pytest.mark.parametrize("flag", ["--rerank", "--no-rerank"])
@pytest.mark.parametrize("size", [(1, 1), (320, 240), (3000, 2)])
def test_nothing_but_blanks_still_gives_a_result(tmp_path, flag, size):
    for level in range(3):
        save(Image.new("L", size, level), tmp_path / "images" / f"{level}.png")
    flags = "-o", tmp_path / "pairs.txt", "--report", tmp_path / "report.html", flag
    assert "Blank frames: 3" in ok("pairs", tmp_path / "images", *flags).err
    assert pairpick.query(tmp_path / "pairs.txt.pairpick", tmp_path / "images") == []
    ok("labels", tmp_path / "images", "-o", tmp_path / "labels.txt")
    assert (tmp_path / "labels.txt").read_text() == ""
