import os
import shutil
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from commands import ok, refused, snapshot
from pictures import copy_of, likeness
from PIL import Image
from videos import save_video, wall_frames

import pairpick
from pairpick.photos import exif
from pairpick.photos.decoding import read_tags
from pairpick.photos.query_inputs import with_frames
from pairpick.photos.video.telemetry import position_at, read_track
from pairpick.sfm.project.inputs import gather_photos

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


def first_frame(tmp_path, frames, **options):
    pairpick.extract_frames(save_video(tmp_path / "a.mp4", frames, **options), tmp_path / "out")
    return np.asarray(Image.open(min((tmp_path / "out").glob("*.jpg"))), float)


def coded_as(**settings):
    return lambda stream: [setattr(stream.codec_context, *item) for item in settings.items()]


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_display_matrix_that_mirrors(tmp_path, axis, rotation):
    def tag(stream):
        stream.set_display_rotation(rotation, hflip=axis == 1, vflip=axis == 0)

    stored = np.rot90(np.flip(PAN[0], axis), -rotation // 90)
    assert likeness(np.uint8(first_frame(tmp_path, [stored] * 2, tag=tag)), PAN[0]) > 0.99


def test_pixels_are_made_square(tmp_path):
    frame = first_frame(tmp_path, PAN[:2], tag=coded_as(sample_aspect_ratio=Fraction(3, 2)))
    assert frame.shape == (240, 480, 3)


def test_an_interlaced_frame_comes_from_one_field(tmp_path):
    combed = PAN[0].copy()
    combed[1::2] = PAN[3][1::2]

    def tag(stream):
        stream.codec_context.options |= {"x264-params": "tff=1"}

    frame = first_frame(tmp_path, [combed] * 2, tag=tag)
    nearest = min(np.abs(frame - field).mean() for field in (PAN[0], PAN[3]))
    assert nearest < np.abs(combed - PAN[0].astype(float)).mean() * 0.7


@pytest.mark.parametrize(("width", "red"), [(640, (81, 90, 240)), (1280, (63, 102, 240))])
def test_untagged_video_has_the_colours_of_its_size(tmp_path, width, red):
    """`red` is in BT.601 and in BT.709."""
    planes = np.repeat(np.uint8(red), (240, 60, 60))[:, None].repeat(width, 1)
    planes[:100, :320] = PAN[0][:100, :, 1]  # or it would be blank
    assert first_frame(tmp_path, [planes] * 2)[200, 400] == pytest.approx((255, 0, 0), abs=5)


@pytest.mark.parametrize(
    ("transfer", "red"), [(16, (136, 83, 56)), (18, (167, 47, 24))], ids=["PQ", "HLG"]
)
@pytest.mark.slow
def test_hdr_is_tone_mapped(tmp_path, transfer, red):
    """`red` is about the signal of a screen's pure red. Taken as it comes, it is brown."""
    picture = PAN[0] // 2
    picture[:60, :60] = red
    tag = coded_as(color_trc=transfer, color_primaries=9, colorspace=9)
    frame = first_frame(tmp_path, [picture] * 2, pixels="yuv420p10le", tag=tag)
    assert frame[30, 30, 1] / frame[30, 30, 0] < 0.8 * red[1] / red[0]
    assert likeness(np.uint8(frame), picture) > 0.9


def test_a_gopros_chapters_are_one_recording(tmp_path):
    parts = {"GX020042": PAN[30:], "GX010042": PAN[:30], "GX010043": PAN[:10]}
    inputs = {n: str(save_video(tmp_path / f"{n}.MP4", frames)) for n, frames in parts.items()}
    images, (first, other) = gather_photos(inputs, tmp_path / "out", lambda *_: None)
    assert (first.read, other.read) == (60, 10)
    last = first.names[-1]
    assert likeness(Image.open(images / "GX010042" / last), PAN[int(last[:6])]) > 0.99


def test_a_video_among_photos_is_named_unless_it_is_a_live_photos(pan, tmp_path):
    images = copy_of(pan.images, tmp_path / "in", 3)
    shutil.copy(save_video(images / "walk.mp4", PAN[:2]), images / "f00.MOV")
    assert "Passed over 1 video" in (said := ok("pairs", images, "-o", tmp_path / "p").err)
    assert "walk.mp4" in said and "MOV" not in said


def test_a_file_cut_in_its_last_second_is_not_whole(tmp_path):
    video = save_video(tmp_path / "a.mp4", wall_frames(range(0, 750, 5)), movflags="faststart")
    with av.open(video) as container:
        ends = [packet.pos + packet.size for packet in container.demux() if packet.size]
    os.truncate(video, ends[140])
    assert "after 5.6 of 6.0 s" in refused("frames", video, "-o", tmp_path / "cut")


def test_subtitles_in_radians_or_without_altitude(tmp_path):
    line = "[latitude: 0.785398] [longitude: -2.094395] [altitude: 0.000]"
    (tmp_path / "a.srt").write_text(f"1\n00:00:00,000 --> 00:00:01,000\n{line}\n")
    place = position_at(read_track(tmp_path / "a.srt"), 0)
    assert place == pytest.approx((45, -120, np.nan), abs=1e-4, nan_ok=True)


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
@pytest.mark.slow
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_ordinary_subtitles_in_any_encoding_are_passed_over(tmp_path, encoding):
    video = save_video(tmp_path / "v.mp4", wall_frames(range(0, 200, 20)))
    video.with_suffix(".srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nÇa va\n", encoding)
    assert "GPS" not in ok("frames", video, "-o", tmp_path / "out").err


def frames_asked(path):
    return with_frames([(path.name, path)], lambda *_: None)


@pytest.mark.parametrize("starts", [(0, 0), (60_000, 0), (0, 60_000)])
@pytest.mark.slow
def test_the_clock_goes_on_through_joined_clips(tmp_path, recwarn, starts):
    clips = (
        save_video(tmp_path / "clip.ts", PAN, times=range(start, start + 2400, 40)).read_bytes()
        for start in starts
    )
    (joined := tmp_path / "joined.mts").write_bytes(b"".join(clips))
    seconds = [frame.seconds for _, frame in frames_asked(joined)]
    assert seconds == pytest.approx([n / 25 for n in numbers(joined, tmp_path / "out")])
    assert seconds[-1] > 4 and not recwarn


@pytest.mark.parametrize(
    ("suffix", "renamed"), [(".ts", ".ts"), (".mpg", ".mpg"), (".mp4", ".insv")]
)
def test_what_frames_reads_is_a_video_to_a_query(tmp_path, suffix, renamed):
    video = save_video(tmp_path / f"a{suffix}", PAN[:20]).rename(tmp_path / f"a{renamed}")
    assert len(frames_asked(video)) == len(numbers(video, tmp_path / "out")) > 1
