import json
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from commands import in_new_process, ok, refused
from pictures import as_stored, encoded, exif_with, likeness, mural, save, save_dng
from PIL import Image

import pairpick
from pairpick.photos.decoding import MAX_BYTES, Unreadable, decode, decode_file

AREA = 320 * 240


def deep(image, low, high):
    return (low + np.asarray(image) / 255 * (high - low)).astype(np.uint16)


def with_alpha(image):
    image = image.convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 20, 20))
    return image


WRITERS = {
    "upper.JPEG": lambda image, path: image.save(path),
    "progressive.jpg": lambda image, path: image.save(path, progressive=True),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path),
    "stereo.JPG": lambda i, p: i.save(p, "MPO", save_all=True, append_images=[mural(99)]),
    "really_png.jpg": lambda image, path: image.save(path, "PNG"),
    "palette.png": lambda image, path: image.quantize().save(path),
    "alpha.Png": lambda image, path: with_alpha(image).save(path),
    "grey16.png": lambda i, p: cv2.imwrite(str(p), deep(i.convert("L"), 0, 65535)),
    "colour16.png": lambda i, p: cv2.imwrite(str(p), deep(i, 0, 65535)[..., ::-1]),
    "colour16.tif": lambda i, p: tifffile.imwrite(p, deep(i, 0, 65535)),
    "twelve.tif": lambda i, p: tifffile.imwrite(p, deep(i, 0, 4095)),
    "big_endian.tif": lambda i, p: tifffile.imwrite(p, deep(i, 0, 4095), byteorder=">"),
    "thermal.TIFF": lambda i, p: tifffile.imwrite(p, deep(i.convert("L"), 29000, 29400)),
    "float.tif": lambda i, p: tifffile.imwrite(p, np.float32(i.convert("L")) / 10 - 5),
    "lossy.webp": lambda image, path: image.save(path),
    "phone.HEIC": lambda image, path: image.save(path, "HEIF"),
    "raw.DNG": save_dng,
}


@pytest.mark.slow
def test_every_format_finds_its_own_jpeg_first(tmp_path):
    (tmp_path / "queries").mkdir()
    for seed, (name, write) in enumerate(WRITERS.items()):
        save(image := mural(seed), tmp_path / "images" / f"{name}.jpg")
        write(image, tmp_path / "queries" / name)
        pixels = decode_file(tmp_path / "queries" / name, AREA).pixels
        assert pixels.shape == (240, 320, 3), name
        assert likeness(pixels, image) > 0.9 and pixels.std() > 20, name
    pairpick.build_index(tmp_path / "images", tmp_path / "index")
    matches = pairpick.query(tmp_path / "index", tmp_path / "queries", k=1)
    assert {m.query: m.image for m in matches} == {name: f"{name}.jpg" for name in WRITERS}


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".dng", ".16.tif"])
def test_each_file_is_turned_upright_once(tmp_path, suffix, orientation):
    upright, path = mural(0, 160, 120), tmp_path / f"photo{suffix}"
    stored = as_stored(upright, orientation)
    if suffix == ".dng":
        save_dng(stored, path, orientation)
    elif suffix == ".16.tif":
        tifffile.imwrite(path, deep(stored, 0, 4095), extratags=[(274, "H", 1, orientation)])
    else:
        stored.save(path, exif=exif_with(orientation).tobytes())
    photo = decode_file(path, AREA)
    assert photo.pixels.shape == (120, 160, 3)
    assert likeness(photo.pixels, upright) > 0.9
    assert photo.size == (upright if suffix == ".heic" else stored).size


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_more(progressive):
    data = encoded(mural(0), progressive=progressive)
    assert (decode(data[:-2], ".jpg", AREA).pixels == decode(data, ".jpg", AREA).pixels).all()
    for share in (0.01, 0.3, 0.6):
        with pytest.raises(Unreadable):
            decode(data[: int(share * len(data))], ".jpg", AREA)


def test_unreadable_files_are_skipped_and_named(tmp_path):
    images, index = tmp_path / "images", tmp_path / "index"
    good = save(mural(0), images / "good.jpg").read_bytes()
    bad = {"empty.jpg": b"", "cut.jpg": good[:3000], "text.png": b"hello", "junk.nef": b"x" * 99}
    for name, data in (bad | dict.fromkeys(["._good.jpg", ".DS_Store", "good.xmp"], b"x")).items():
        (images / name).write_bytes(data)
    (images / "dangling.jpg").symlink_to("nowhere")
    assert "skipped cut.jpg" in ok("build-index", images, "-o", index).err
    info = json.loads(ok("info", index, "--json").out)
    assert info["images"] == 1
    assert {entry["name"] for entry in info["skipped"]} == {*bad, "dangling.jpg"}
    assert "'empty.jpg'" in refused("build-index", images, "-o", index, "--strict")


def png_header(width, height):
    def chunk(kind, body):
        checksum = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + checksum

    size = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + size + chunk(b"IDAT", zlib.compress(bytes(99)))


def test_limits_hold_under_a_memory_cap(tmp_path):
    images = tmp_path / "images"
    save(mural(0).convert("L").resize((16320, 12240), Image.NEAREST), images / "200mp.jpg")
    (images / "large.png").write_bytes(png_header(20_000, 15_000))
    (images / "vast.png").write_bytes(png_header(90_000, 90_000))
    with (images / "long.tif").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    # RLIMIT_DATA counts allocations. RLIMIT_AS would count CUDA's libraries, which are mapped.
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))"
    result = in_new_process("build-index", images, "-o", tmp_path / "index", before=cap)
    assert result.status == 0, result.err
    reasons = {entry.name: entry.reason for entry in pairpick.info(tmp_path / "index").skipped}
    assert reasons.keys() == {"large.png", "vast.png", "long.tif"}
    assert "210 megapixels" in reasons["large.png"] == reasons["vast.png"]
    assert "1 GB" in reasons["long.tif"]


@pytest.mark.parametrize(("planes", "kind"), [("separate", "u2"), ("contig", "f4")])
def test_planar_and_float_colour_tiffs_keep_their_picture(tmp_path, planes, kind):
    values = (np.asarray(mural(0)) * (16.0 if kind == "u2" else 1 / 255)).astype(kind)
    values = np.moveaxis(values, 2, 0) if planes == "separate" else values
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", planarconfig=planes)
    pixels = decode_file(tmp_path / "a.tif", 320 * 240).pixels
    assert np.corrcoef(pixels.ravel(), np.ravel(mural(0)))[0, 1] > 0.99


@pytest.mark.parametrize(("kind", "fill"), [("f4", -9999), ("f4", -3.4e38), ("f4", 1e6), ("u2", 0)])
def test_a_margin_without_data_decodes_as_one_of_nans(tmp_path, kind, fill):
    def decoded(kind, fill):
        values = 7000 + np.asarray(mural(0).convert("L")).astype(kind)
        values[:, :8] = fill
        tifffile.imwrite(tmp_path / "a.tif", values)
        return decode_file(tmp_path / "a.tif", 320 * 240).pixels

    np.testing.assert_array_equal(decoded(kind, fill), decoded("f4", np.nan))
    assert decoded(kind, fill)[:, 8:].std() > 30
