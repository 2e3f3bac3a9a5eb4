import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from pictures import as_stored, encoded, exif_with, gps_tags, likeness, mural, save
from PIL import Image
from PIL.TiffImagePlugin import IFDRational
from pyproj import Transformer

from pairpick.photos import exif
from pairpick.photos.context import in_space, metres_apart, nearest_known
from pairpick.photos.decoding import decode, decode_file, read_tags
from pairpick.photos.features import DECODED_AREA as AREA
from pairpick.sfm.models import sensor_tags

TIME = "2021:03:04 05:06:07"
PHOTO = mural(0, 64, 48)


def tags_of(**options):
    return decode(encoded(PHOTO, exif=exif_with(**options)), ".jpg", AREA).tags


def test_position_and_time_are_read():
    tags = tags_of(gps={1: "S", 2: (33.0, 30.0, 36.0), 3: "W", 4: (70.0, 15.0, 0.0)}, time=TIME)
    assert exif.position(tags) == pytest.approx((-33.51, -70.25))
    assert exif.capture_time(tags) == 1614834367


@pytest.mark.parametrize(
    "gps",
    [
        gps_tags(0, 0),
        gps_tags(10, 10) | {2: (IFDRational(0, 0),) * 3},
        {2: (10.0, 0.0, 0.0), 4: (10.0, 0.0, 0.0)},
        gps_tags(10, 10) | {1: "\0"},
        gps_tags(91, 10),
    ],
)
def test_a_doubtful_position_is_unknown_and_costs_no_other_tag(gps):
    tags = tags_of(gps=gps, time=TIME)
    assert np.isnan(exif.position(tags)).all()
    assert exif.capture_time(tags) == 1614834367


def test_a_broken_time_or_orientation_leaves_the_position():
    tags = tags_of(gps=gps_tags(0, 10), time="0000:00:00 00:00:00", orientation=77)
    assert math.isnan(exif.capture_time(tags))
    assert exif.position(tags) == (0, 10)


@given(st.lists(st.tuples(st.integers(6, 150), st.integers(0, 255)), max_size=6))
def test_damaged_exif_never_drops_the_photo(changes):
    block = bytearray(exif_with(1, gps_tags(10, 10), TIME).tobytes())
    for place, value in changes:
        block[place] = value
    photo = decode(encoded(PHOTO, exif=bytes(block)), ".jpg", AREA)
    assert sorted(photo.pixels.shape) == [3, 48, 64]
    assert not abs(exif.position(photo.tags)[0]) > 90
    assert isinstance(exif.capture_time(photo.tags), float)


def test_a_cut_exif_block_keeps_its_orientation(tmp_path):
    block = exif_with(6, gps_tags(10, 10), TIME).tobytes()[:70]
    path = save(as_stored(PHOTO, 6), tmp_path / "cut.jpg", exif=block)
    assert likeness(decode_file(path, AREA).pixels, PHOTO) > 0.95


def test_distances_cross_the_date_line():
    positions = np.array([[0, 179.9995], [0, -179.9995], [0, 179.99], [np.nan, np.nan]])
    assert metres_apart(positions, [0], [1]) == pytest.approx(111.32, abs=0.01)
    points = in_space(positions)
    assert nearest_known(points, points, 2)[:, 1].tolist() == [1, 0, 0, -1]


def test_cr3_and_raf_keep_their_position_and_time():
    def box(name, tags):
        (directory := Image.Exif()).update(tags)
        data = directory.tobytes().removeprefix(b"Exif\0\0")
        return (8 + len(data)).to_bytes(4) + name + data

    moment, place = "2001:09:09 01:46:40", gps_tags(-33.5, 18.25)
    jpeg = encoded(mural(0, 32, 32), exif=exif_with(gps=place, time=moment))
    raf = b"FUJIFILM".ljust(84) + (92).to_bytes(4) + len(jpeg).to_bytes(4) + jpeg
    cr3 = b"\0\0\0\x0cftypcrx " + box(b"CMT2", {36867: moment}) + box(b"CMT4", place)
    for tags in map(exif.tags_of_raw, (raf, cr3)):
        assert exif.position(tags) == (-33.5, 18.25) and exif.capture_time(tags) == 1e9


def with_xmp(make="DJI", **values):
    attributes = " ".join(f'c:{name}="{value}"' for name, value in values.items())
    return {"Make": make, "XMLPacket": f'<x xmlns:c="camera"><y {attributes}/></x>'.encode()}


def test_a_drones_stated_error_and_angles():
    assert sensor_tags.gps_error(with_xmp(RtkStdLon="0.012", RtkStdLat="+0.02")) == 0.02
    assert sensor_tags.gps_error(with_xmp(GPSXYAccuracy="1258/1000")) == 1.258
    banked = sensor_tags.down(with_xmp("Parrot", Pitch="0/1", Roll="3000/100"))
    assert banked == pytest.approx([0.5, 0, 0.75**0.5])
    assert sensor_tags.down(with_xmp("senseFly", Pitch="0", Roll="-30")) == pytest.approx(banked)


@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
@pytest.mark.parametrize(
    "values",
    [
        {
            "GPSLatitude": "33,30.6S",
            "GPSLongitude": "70,15,0W",
            "GPSAltitude": "25/2",
            "GPSAltitudeRef": 1,
        },
        {"GpsLatitude": "-33.51", "GpsLongtitude": "-70.25", "AbsoluteAltitude": "-12.5"},
    ],
)
def test_a_geotag_in_xmp_alone_is_read_and_exifs_goes_first(tmp_path, suffix, values):
    packet = with_xmp(**values)["XMLPacket"]
    tags = read_tags(save(PHOTO, tmp_path / f"a{suffix}", xmp=packet))
    assert (*exif.position(tags), exif.altitude(tags)) == pytest.approx((-33.51, -70.25, -12.5))
    both = save(PHOTO, tmp_path / f"b{suffix}", xmp=packet, exif=exif_with(gps=gps_tags(1, 2)))
    assert exif.position(read_tags(both)) == (1, 2)


def test_the_place_shown_is_not_where_the_camera_stood():
    place = with_xmp(GPSLatitude="1,0N", GPSLongitude="2,0E")["XMLPacket"]
    packet = b"<i:LocationShown>%s</i:LocationShown>" % place
    assert np.isnan(exif.position({"XMLPacket": packet})).all()


@pytest.mark.parametrize(("reference", "metres"), [(0, 30), (1, -30), (2, 30), (3, -30)])
def test_each_altitude_reference(reference, metres):
    assert exif.altitude(tags_of(gps={5: bytes([reference]), 6: 30.0})) == metres


def test_a_void_fix_is_no_position():
    active, void = (tags_of(gps=gps_tags(1, 2) | {6: 30.0, 9: status}) for status in "AV")
    assert exif.position(active) == (1, 2)
    assert np.isnan([*exif.position(void), exif.altitude(void)]).all()


@pytest.mark.parametrize(
    ("zone", "band", "epsg"), [(17, "T", 32617), (54, "S", 32654), (56, "J", 32756)]
)
def test_a_name_holds_a_position_in_utm(tmp_path, zone, band, epsg):
    path = save(PHOTO, tmp_path / f"@0584392.84@4477153.57@{zone}@{band}@@@pano@.jpg")
    truth = Transformer.from_crs(epsg, 4326).transform(584392.84, 4477153.57)
    assert exif.position(read_tags(path)) == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("name", ["@1@2@61@T@.jpg", "@1@2@17@I@.jpg", "@1@2@@@.jpg", "a@2x.jpg"])
def test_other_names_leave_the_geotag_as_it_is(tmp_path, name):
    path = save(PHOTO, tmp_path / name, exif=exif_with(gps=gps_tags(1, 2)))
    assert exif.position(read_tags(path)) == (1, 2)
