import struct

import numpy as np
import pycolmap
import pytest
from commands import ok, refused
from databases import rows
from pictures import as_stored, copy_of, encoded, exif_with, mural, save
from PIL import ExifTags, Image

import pairpick
from pairpick.photos import exif
from pairpick.photos.decoding import read_tags
from pairpick.photos.reading import PhotoFile
from pairpick.sfm.matching.cameras import camera_keys, is_panorama
from pairpick.sfm.matching.matcher import find_in_file
from pairpick.sfm.models import sensor_tags
from pairpick.store.catalog import read_index


def sharing(images, index, mode="auto"):
    """How many photos each camera has."""
    pairpick.build_index(images, index)
    opened = read_index(index)
    keys = camera_keys(opened, [read_tags(images / name) for name in opened.photos.names], mode)
    return sorted(np.unique(keys, return_counts=True)[1].tolist())


def test_frames_without_exif_share_a_camera_unless_their_sizes_differ(pan, courtyard, tmp_path):
    assert sharing(pan.images, tmp_path / "index") == [12]
    index, untagged = read_index(courtyard.index), [{}] * 48  # its names are shuffled
    assert len(set(camera_keys(index, untagged, "auto"))) == 1
    index.photos.facts["size"][:, 0] += np.arange(48) % 6  # as photos from the internet
    assert len(set(camera_keys(index, untagged, "auto"))) == 48


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("auto", [1, 1, 1, 3]), ("single", [1, 5]), ("folder", [1, 2, 3]), ("photo", [1] * 6)],
)
def test_camera_lens_focal_length_and_size_tell_cameras_apart(pan, tmp_path, mode, expected):
    kinds = [
        ("A", 5, 320),
        ("A", 5, 320),
        ("A", 9, 320),
        ("A", 5, 320),
        ("B", 5, 320),
        ("A", 5, 300),
    ]
    for number, (model, focal, width) in enumerate(kinds):
        tags = Image.Exif()
        tags[ExifTags.Base.Model] = model
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLength] = focal
        photo = Image.open(pan.images / f"f{number:02}.jpg").crop((0, 0, width, 240))
        save(photo, tmp_path / "images" / str(number // 3) / f"{number}.jpg", exif=tags)
    assert sharing(tmp_path / "images", tmp_path / "index", mode) == expected


def test_match_keeps_one_camera_when_photos_are_added(pan, tmp_path):
    images, given = copy_of(pan.images, tmp_path / "images", 4), [300, 310, 160, 120]
    flags = "--camera-model", "pinhole", "--camera-params", "300, 310, 160, 120", "--max-pairs", 3
    for count in (4, 6):
        ok("match", copy_of(pan.images, images, count), "--project", tmp_path / "db", *flags)
    [(_, model, width, height, params, known)] = rows(tmp_path / "db", "cameras")
    assert (model, width, height, known) == (1, 320, 240, 1)
    assert np.frombuffer(params).tolist() == given and len(rows(tmp_path / "db", "images")) == 6


def test_a_photo_shrunk_with_its_exif_kept_starts_at_its_own_focal_length():
    shot = {"FocalLength": 5.0, "FocalPlaneXResolution": 17791.5, "FocalPlaneResolutionUnit": 2}
    shot |= {"ExifImageWidth": 4608, "ExifImageHeight": 3456}
    assert exif.focal_pixels(shot, (4608, 3456)) == pytest.approx(3502, abs=1)
    assert exif.focal_pixels(shot, (750, 1000)) == pytest.approx(760, abs=1)


def test_a_panorama_is_known_by_its_tag_or_by_edges_that_join():
    strip = np.asarray(mural(3, 160, 80))
    joined = np.hstack([strip[:, :80], strip[:, 79::-1]])
    tagged = {"XMLPacket": b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>"}
    for pixels, tags, size, expected in (
        (joined, {}, (4000, 2000), True),
        (strip, {}, (4000, 2000), False),
        (strip, tagged, (4000, 2000), True),
        (joined, tagged, (4000, 1500), False),
        (np.pad(strip[:, 20:-20], ((0, 0), (20, 20), (0, 0))), {}, (4000, 2000), False),
    ):
        assert is_panorama(size, tags, encoded(Image.fromarray(pixels), quality=70)) == expected


def test_a_gimbal_and_a_phone_say_where_down_is():
    drone = {"XMLPacket": b'<d dji:GimbalPitchDegree="-30.0" dji:FlightPitchDegree="9"/>\0'}
    np.testing.assert_allclose(sensor_tags.down(drone), [0, 0.866, 0.5], atol=1e-3)
    entry = struct.pack(">HHHII", 1, 8, 10, 3, 32) + bytes(4)
    note = b"Apple iOS\0\0\1MM" + entry + struct.pack(">6i", 0, 1, -4, 5, -3, 5)
    np.testing.assert_allclose(
        sensor_tags.down({"MakerNote": note, "Orientation": 6}), [0, 0.8, 0.6]
    )
    assert np.isnan(sensor_tags.down({"MakerNote": note[:30]})).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_keypoints_have_the_angles_of_the_pixels_as_stored(tmp_path, orientation):
    stored = as_stored(mural(1), orientation)
    plain, tagged = (
        find_in_file(
            PhotoFile(save(stored, tmp_path / f"{n}.png", exif=exif_with(n))), 200
        ).features
        for n in (1, orientation)
    )
    nearest = (tagged.descriptors.astype(int) @ plain.descriptors.T.astype(int)).argmax(1)
    turns = np.exp(1j * (tagged.keypoints[:, 3] - plain.keypoints[nearest, 3]))
    assert np.median(np.abs(np.angle(turns))) < 0.1


def test_a_held_camera_keeps_its_lens_and_a_free_one_does_not(small, tmp_path):
    command = "reconstruct", small / "images", "-o", tmp_path / "out", "--max-features", 500
    assert "--camera-params" in refused(*command, "--hold-camera")
    lens = "--camera-model", "SIMPLE_RADIAL", "--camera-params", "281,160,120,0.001"
    for flags in (lens, ("--hold-camera",)):
        ok(*command, *flags)
        [camera] = pycolmap.Reconstruction(tmp_path / "out/sparse/0").cameras.values()
        assert (camera.params.tolist() == [281, 160, 120, 0.001]) == ("--hold-camera" in flags)
