import os
import shutil

import cv2
import numpy as np
import pytest
from commands import ok, refused, snapshot
from pictures import likeness
from PIL import Image
from videos import save_video, wall_frames

import pairpick
from pairpick.photos import exif
from pairpick.photos.decoding import read_tags
from pairpick.photos.telemetry import position_at, read_track

PAN = wall_frames(range(0, 300, 5))


def numbers(video, folder):
    return [int(name[:6]) for name in pairpick.extract_frames(video, folder).names]


def test_a_pause_adds_no_frames_and_a_fast_pan_adds_more(tmp_path):
    shaky = [200 + n % 3 for n in range(50)]
    offsets = [*range(0, 200, 4), *shaky, *range(200, 800, 12)]
    chosen = numbers(save_video(tmp_path / "a.mp4", wall_frames(offsets)), tmp_path / "frames")
    slow, paused, fast = np.bincount(np.array(chosen) // 50)
    assert paused <= 1 and fast >= 2 * slow >= 8
    assert np.diff(np.array(offsets)[chosen]).max() < 320 / 4


def test_the_sharpest_frame_nearby_is_taken(tmp_path):
    pan = wall_frames(range(0, 300, 3))
    frames = [f if n % 4 == 1 else cv2.GaussianBlur(f, (0, 0), 1.5) for n, f in enumerate(pan)]
    chosen = numbers(save_video(tmp_path / "a.mp4", frames), tmp_path / "frames")
    assert len(chosen) >= 6 and all(number % 4 == 1 for number in chosen[:-1])


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "rotation"),
    [
        ("a.MP4", "libx264", "yuv420p", -90),
        ("a.mov", "libx265", "yuv420p10le", 90),
        ("a b.mkv", "libx265", "yuv420p", 0),
        ("a.mp4", "libx264", "yuv420p10le", 180),
    ],
)
def test_each_kind_of_file_gives_upright_frames(tmp_path, name, codec, pixels, rotation):
    stored = [np.rot90(frame, -rotation // 90) for frame in PAN]
    chosen = numbers(save_video(tmp_path / name, stored, codec, pixels, rotation), tmp_path / "out")
    assert len(chosen) >= 6
    for number in chosen:
        frame = Image.open(tmp_path / "out" / f"{number:06}.jpg")
        assert frame.size == (320, 240) and likeness(frame, PAN[number]) > 0.99


def test_positions_follow_each_frames_own_time(tmp_path):
    times = [20 * n if n < 30 else 100 * n - 2400 for n in range(60)]  # the frame rate drops
    video = save_video(tmp_path / "DJI_1.MP4", PAN, times=times)
    blocks = (
        f'{s + 1}\r\n00:00:0{s},000 --> 00:00:0{s + 1},000\r\n<font size="28">[iso : 100] '
        f"[latitude: -33.{s}] [longitude: 151.2] [rel_alt: 1.3 abs_alt: 80.5]</font>\r\n\r\n"
        for s in range(5)
    )
    (tmp_path / "DJI_1.SRT").write_text("".join(blocks), "utf-8-sig")
    for number in numbers(video, tmp_path / "out"):
        tags = read_tags(tmp_path / "out" / f"{number:06}.jpg")
        assert exif.position(tags) == pytest.approx((-33 - times[number] / 1e4, 151.2), abs=1e-6)
        assert exif.altitude(tags) == 80.5


@pytest.mark.parametrize(
    "line",
    [
        "[latitude : 47.5] [longtitude : -8.25] [altitude: 12.0]",
        "HOME(1.0,2.0) GPS(-8.25,47.5,19) BAROMETER:1.9",
        "F/2.8, SS 400, GPS (-8.25, 47.5, 15), D 6.7m",
        "GPS(47.5,-8.25,0.0M) BAROMETER:0.3M",
    ],
)
def test_each_drones_subtitles(tmp_path, line):
    no_fix = "1\n00:00:00,000 --> 00:00:01,000\nGPS(0,0,0)\n\n"
    (tmp_path / "a.srt").write_text(f"{no_fix}2\n00:00:01,000 --> 00:00:02,000\n{line}\n")
    track = read_track(tmp_path / "a.srt")
    assert position_at(track, 0.5)[:2] == (47.5, -8.25) and position_at(track, 60) is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_cut_file_gets_one_line_and_keeps_its_frames(tmp_path, name):
    indexed_first = {"movflags": "faststart"} if name == "a.mp4" else {}
    video = save_video(tmp_path / name, wall_frames(range(0, 1000, 5)), **indexed_first)
    whole = numbers(video, tmp_path / "whole")
    os.truncate(video, video.stat().st_size // 2)
    assert "cut or damaged after" in refused("frames", video, "-o", tmp_path / "cut")
    kept = sorted(int(path.stem) for path in (tmp_path / "cut").glob("*.jpg"))
    assert 5 < len(kept) < len(whole) and kept[:-1] == whole[: len(kept) - 1]


def test_what_is_no_video_and_folders_that_are_not_ours(pan, tmp_path):
    video, out = save_video(tmp_path / "a.mp4", PAN), tmp_path / "out"
    os.truncate(shutil.copy(video, tmp_path / "cut.mp4"), 5000)
    save_video(tmp_path / "blank.mp4", [np.zeros((64, 64, 3), np.uint8)] * 5)
    for cause, path in (
        ("was cut before", tmp_path / "cut.mp4"),
        ("not a video", pan.labels),
        ("does not exist", tmp_path / "missing.mp4"),
        ("blank frames", tmp_path / "blank.mp4"),
    ):
        assert cause in refused("frames", path, "-o", out) and not out.exists()
    assert "holds other files" in refused("frames", video, "-o", pan.images)
    ok("frames", video, "-o", out)
    before = snapshot(out)
    assert "of 60 frames chosen" in ok("frames", video, "-o", out).err and snapshot(out) == before
