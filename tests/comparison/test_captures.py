"""Look-alikes, content fixed in the frame, and frames from one spot."""

import json

import numpy as np
import pytest
from commands import exported, ok, pairs_in, unordered
from databases import rows, verified
from pictures import copy_of, mural, render, save, strip
from PIL import Image, ImageFilter

import pairpick
from pairpick.colmap.database import open_database
from pairpick.sfm.backend.tried_pairs import read_tried_pairs

FRAMES, STEP = 26, 80


def apart(pair):
    return abs(int(min(pair)[:2]) - int(max(pair)[:2]))


@pytest.fixture(scope="module")
def twins(once):
    """A pan along a wall on which one poster hangs twice."""

    def build(folder):
        wall = Image.fromarray(np.hstack([mural(seed, 640, 240) for seed in range(4)]))
        for left in (320, 1700):
            wall.paste(mural(9, 260, 240), (left, 0))
        for n in range(FRAMES):
            frame = wall.crop((STEP * n, 0, STEP * n + 320, 240))
            save(frame, folder / "images" / f"{n:02}.jpg", quality=92)
        ok("build-index", folder / "images", "-o", folder / "index")

    return once("twins", build)[0]


def test_look_alikes_stay_out_of_the_list_and_have_their_own_role(twins, tmp_path):
    assert max(map(apart, exported(twins / "index", tmp_path / "p", "-k", 2))) <= 4
    assert max(map(apart, exported(twins / "index", tmp_path / "p", "--keep-look-alikes"))) > 10
    result = ok("export", twins / "index", "-o", tmp_path / "p", "--format", "json", "-k", 20)
    suspects = [
        (pair["image_a"], pair["image_b"])
        for pair in json.loads((tmp_path / "p").read_text())
        if pair["reason"].startswith("look-alike")
    ]
    assert len(suspects) >= 10 and min(map(apart, suspects)) > 10
    assert f"Suspected look-alikes, left out: {len(suspects)}" in result.err


def test_match_sets_look_alikes_aside_and_restore_puts_them_back(twins, tmp_path):
    database, index = tmp_path / "db", twins / "index"
    lens = "--camera-params", "200,160,120,0"  # under a longer one, the pan would pass for a turn
    command = "match", twins / "images", "--project", database, "--index", index, *lens
    ok(*command, "--keep-look-alikes", "--max-pairs", 150)
    whole, stored = verified(database), rows(database, "two_view_geometries")
    # Not those that share only a strip of the border, which COLMAP itself calls a watermark.
    names = [f"{n:02}.jpg" for n in range(FRAMES)]
    with open_database(database) as opened:
        usable = zip(*read_tried_pairs(opened, names, database).verified, strict=True)
    false = {frozenset((names[a], names[b])) for a, b in usable if b - a > 10}
    listed = "-o", tmp_path / "more", "--look-alikes", tmp_path / "suspects"
    ok("repair", index, "--project", database, *listed)
    assert unordered(pairs_in(tmp_path / "suspects")) == false and len(false) >= 10
    assert "set aside until" in ok(*command, "--max-pairs", len(stored)).err
    assert verified(database) == whole - false
    assert pairpick.restore(database) == len(false)
    assert rows(database, "two_view_geometries") == stored


def test_a_true_loop_is_no_look_alike(courtyard, tmp_path):
    assert pairpick.export_pairs(courtyard.index, tmp_path / "p").look_alikes == []


@pytest.mark.slow
def test_an_overlay_is_masked_so_that_two_scenes_stay_two(tmp_path):
    images = strip(tmp_path / "in", [f"a{n:02}.jpg" for n in range(11)], 100, step=STEP)
    for path in strip(images, [f"b{n:02}.jpg" for n in range(11)], 200, step=STEP).iterdir():
        photo = Image.open(path).copy()
        photo.paste(mural(9, 320, 70), (0, 170))
        save(photo, path, quality=92)
    command = "pairs", images, "-o", tmp_path / "p"
    said = ok(*command, "--write-masks", tmp_path / "masks").err
    assert "masked in 22 photos" in said and "Groups: 2 (11, 11 photos)" in said
    mask = np.asarray(Image.open(tmp_path / "masks" / "a00.jpg.png"))
    assert mask.shape == (240, 320) and mask[:150].mean() > 250 and mask[175:].mean() < 60
    assert "Groups: 1 (22 photos)" in ok(*command, "--keep-fixed").err


def test_a_few_views_of_level_facades_have_no_overlay(data, tmp_path):
    images = copy_of(data / "scenes/castle/images", tmp_path / "in", 8)
    assert pairpick.build_index(images, tmp_path / "index").with_fixed_content == 0


def test_a_camera_that_pauses_keeps_its_scene(tmp_path):
    images, random = (
        strip(tmp_path / "in", [f"{n}.jpg" for n in range(8)]),
        np.random.default_rng(0),
    )
    paused = np.asarray(Image.open(images / "7.jpg"))
    for number in range(8, 30):  # someone walks through the picture
        frame = paused.copy()
        frame[60:200, 10 * number - 70 :][:, :25] = random.integers(0, 255, 3)
        save(Image.fromarray(frame), images / f"{number}.jpg")
    built = pairpick.build_index(images, tmp_path / "index")
    assert built.with_fixed_content == 0 and built.verdict.groups == [30]


def burst(photo):
    return [photo.rotate(n).crop((8 + 3 * n, 8, 300 + 3 * n, 232)) for n in range(4)]


def brackets(photo):
    return [photo.point(lambda v, gain=gain: min(255, v * gain)) for gain in (1, 0.4, 2.2)]


def bands(photo):
    red, green, blue = np.moveaxis(np.asarray(photo, float), 2, 0)
    mixes = green, 300 - 0.4 * (red + blue + green), red
    shifted = (mix[2 * n : 234 + 2 * n, 2 * n : 314 + 2 * n] for n, mix in enumerate(mixes))
    return [Image.fromarray(np.uint8(band.clip(0, 255))) for band in shifted]


@pytest.mark.parametrize("frames_of", [burst, brackets, bands])
@pytest.mark.slow
def test_frames_from_one_spot_are_tied_with_the_fewest_pairs(pan, tmp_path, frames_of):
    for spot, path in enumerate(sorted(pan.images.iterdir())):
        for number, frame in enumerate(frames := frames_of(Image.open(path))):
            save(frame, tmp_path / "in" / f"{spot:02}_{number}.jpg", quality=95)
    verdict = pairpick.write_pairs(tmp_path / "in", tmp_path / "p")
    gaps = list(map(apart, pairs_in(tmp_path / "p")))
    assert verdict.groups == [12 * len(frames)]
    fewest = 12 * (len(frames) - 1)
    assert fewest == gaps.count(0) <= len(gaps) / 2


def test_faint_edges_hide_no_burst_and_make_none_of_a_walk(tmp_path):
    """As on bare ground, the previews' noise is a large part of the edges."""

    def faint(photo):
        return photo.convert("L").point(lambda v: 110 + 0.2 * v)

    for number, frame in enumerate(burst(faint(mural(5)).filter(ImageFilter.GaussianBlur(1.5)))):
        save(frame, tmp_path / f"in/burst/{number}.jpg", quality=95)
    for number, photo in enumerate(render(3, step=0.2)[1]):
        save(faint(Image.fromarray(photo)), tmp_path / f"in/walk/{number}.jpg", quality=95)
    ok("build-index", tmp_path / "in", "-o", tmp_path / "index", "--model", "resnet18")
    tied = pairpick.info(tmp_path / "index").same_spot
    assert [name.partition("/")[0] for name in tied] == 3 * ["burst"]
