import json
import subprocess
import sys

import pycolmap
import pytest
from commands import exported, ok, pairs_in, unordered
from databases import extracted, match, tried
from pictures import as_stored, likeness
from PIL import Image
from scipy.spatial.transform import Rotation

import pairpick
from pairpick.photos.decoding import decode_file

pytestmark = pytest.mark.slow


def test_each_orientation_sample_stands_upright(data):
    reference = Image.open(data / "photos/orientation/landscape_1.jpg").convert("RGB")
    for number in range(1, 9):
        pixels = decode_file(data / f"photos/orientation/landscape_{number}.jpg", 320 * 240).pixels
        turns = [likeness(as_stored(Image.fromarray(pixels), n), reference) for n in range(1, 9)]
        assert turns[0] > max(turns[1:])


def test_every_cameras_file_is_indexed(data, tmp_path):
    info = pairpick.build_index(data / "photos/cameras", tmp_path / "index")
    assert (info.images, info.skipped) == (len(list(data.glob("photos/cameras/*"))), [])


def test_a_drone_survey_beats_the_vocabulary_trees_yield(data, tmp_path):
    scene = data / "scenes" / "lewis"
    ok("pairs", scene / "images", "-o", tmp_path / "pairs.txt", "-k", 5)
    judge = [sys.executable, data / "score-pairs", scene, tmp_path / "pairs.txt"]
    scores = json.loads(subprocess.check_output(judge))
    assert scores["yield"] > 0.9 and scores["strong"] > 0.95 and scores["linked"] >= 0.98


def test_from_the_castles_photos_to_a_whole_model(data, tmp_path):
    images, database = data / "scenes/castle/images", tmp_path / "db"
    ok("build-index", images, "-o", tmp_path / "index")
    extracted(images, database)
    pairs = exported(tmp_path / "index", tmp_path / "pairs.txt", "--project", database)
    match(database, tmp_path / "pairs.txt")
    assert tried(database).keys() == unordered(pairs) and len(pairs) <= 0.6 * 435
    options = pycolmap.IncrementalPipelineOptions(random_seed=0, extract_colors=False)
    models = pycolmap.incremental_mapping(database, images, tmp_path / "sparse", options)
    assert max(model.num_reg_images() for model in models.values()) == 30

    model = "--source", "colmap", "--project", tmp_path / "sparse" / "0", "--boxes"
    ok("labels", *model, "-o", tmp_path / "labels.txt")
    truth = unordered(pairs_in(images.parent / "verified.txt"))
    found = unordered(pairs_in(tmp_path / "labels.txt"))
    assert len(found & truth) > 0.8 * len(found) > 150


def test_a_phones_portrait_video_stands_upright(data, tmp_path):
    frames = pairpick.extract_frames(data / "video/phone-portrait.mp4", tmp_path / "frames")
    width, height = Image.open(tmp_path / "frames" / frames.names[0]).size
    assert height > width and not frames.cut and 1 < len(frames.names) < frames.read / 3


def test_the_demo_goes_on_to_a_model():
    assert "Registered: 48 of 48 photos, from 1 camera" in ok("demo").err


def scored_by(data, judge, capture, model):
    return json.loads(subprocess.check_output([sys.executable, data / judge, capture, model]))


def test_a_flight_over_grass_is_whole_and_in_metres(data, tmp_path):
    result = pairpick.reconstruct(data / "captures/brighton/images", tmp_path / "out")
    scores = scored_by(data, "score-capture", data / "captures/brighton", tmp_path / "out/sparse/0")
    assert (result.left_out, result.verdict, result.frame.kind) == ([], "good", "gps")
    assert scores["points"] > 3000 and result.frame.gps_error < 1.2 * scores["gps_m"] < 0.6


def test_panoramas_of_a_room_are_whole_and_right(data, tmp_path):
    result = pairpick.reconstruct(data / "captures/flat/images", tmp_path / "out")
    scores = scored_by(data, "score-model", data / "captures/flat", tmp_path / "out/sparse/0")
    assert (result.left_out, result.verdict) == ([], "good") and "panoramas" in result.cameras[0]
    assert scores["right"] >= 0.95 and scores["auc"] >= 0.85


def test_the_list_joins_no_two_sides_of_a_symmetric_cup(data):
    [scene] = data.glob("*/cup")
    rows = map(str.split, (scene / "poses.txt").read_text().splitlines())
    turns = {r[0]: Rotation.from_quat(list(map(float, r[1:5])), scalar_first=True) for r in rows}
    pairs = pairpick.find_pairs(scene / "images")
    apart = [(turns[pair.image_a] * turns[pair.image_b].inv()).magnitude() for pair in pairs]
    assert len(apart) > 400 and max(apart) < 2  # radians
