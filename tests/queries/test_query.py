import json

import pycolmap
import pytest
from commands import ok, pairs_in, refused, snapshot
from pictures import copy_of, mural, save
from PIL import Image

import pairpick


@pytest.fixture(scope="module")
def site(pan, tmp_path_factory):
    """db/ is indexed. query/ has two frames left out of it, and a photo of another place."""
    root = tmp_path_factory.mktemp("site")
    copy_of(pan.images, root / "db")
    save(mural(77), root / "query" / "elsewhere.jpg")
    for name in ("f04.jpg", "f05.jpg"):
        (root / "db" / name).rename(root / "query" / name)
    ok("build-index", root, "-o", index := tmp_path_factory.mktemp("index"), "--include", "db")
    return root, index


def test_json_lines_come_best_first(pan):
    out = ok("query", pan.index, pan.images / "f05.jpg", "-k", 3, "--json").out
    rows = list(map(json.loads, out.splitlines()))
    assert list(rows[0])[:7] == ["query", "image", "score", "chance", "verified", "mirrored", "box"]
    assert rows[0]["image"] == "f05.jpg" and {r["image"] for r in rows[1:]} == {
        "f04.jpg",
        "f06.jpg",
    }
    assert rows[0]["score"] > rows[1]["score"] >= rows[2]["score"]


def test_without_photos_the_table_has_each_photos_partners(pan):
    header, *rows = map(str.split, ok("query", pan.index, "-k", 1).out.splitlines())
    assert header == ["query", "image", "score", "chance", "verified"] and len(rows) == 12
    assert all(frozenset(row[:2]) in pan.truth for row in rows)


def test_localisation_pairs_are_query_first(site, tmp_path):
    (root, index), before = site, snapshot(site[1])
    flags = "--format", "hloc", "-o", tmp_path / "p", "-k", 1, "--min-chance", 0.9
    result = ok("query", index, root / "query", *flags)
    assert pairs_in(tmp_path / "p") == [
        ("query/f04.jpg", "db/f03.jpg"),
        ("query/f05.jpg", "db/f06.jpg"),
    ]
    assert "unmatched query/elsewhere.jpg" in result.err
    assert snapshot(index) == before


def test_a_turned_close_up_is_found(courtyard, tmp_path):
    names = [f"view_{number:03}.jpg" for number in range(8)]
    for name in names:
        photo = Image.open(courtyard.images / name).crop((120, 40, 520, 440))
        save(photo.rotate(90, expand=True), tmp_path / name)
    found = pairpick.query(courtyard.index, tmp_path, k=1)
    assert len(found) == 8
    assert all(m.query == m.image or frozenset(m[:2]) in courtyard.truth for m in found)


def test_indexed_queries_are_never_paired_with_each_other(pan, tmp_path):
    queries = ["f04.jpg", "f05.jpg"]
    ok("query", pan.index, *(pan.images / name for name in queries), "-o", tmp_path / "p")
    first, second = map(set, zip(*pairs_in(tmp_path / "p"), strict=True))
    assert first == set(queries) and not first & second


def test_only_registered_keeps_to_a_models_photos(site, tmp_path):
    (tmp_path / "cameras.txt").write_text("1 SIMPLE_PINHOLE 320 240 300 160 120\n")
    (tmp_path / "images.txt").write_text(
        "1 1 0 0 0 0 0 0 1 db/f02.jpg\n\n2 1 0 0 0 1 0 0 1 db/f07.jpg\n\n"
    )
    (tmp_path / "points3D.txt").touch()
    (tmp_path / "sparse" / "0").mkdir(parents=True)
    pycolmap.Reconstruction(tmp_path).write(tmp_path / "sparse" / "0")
    query = "query", site[1], site[0] / "query", "-o", tmp_path / "p", "--only-registered"
    ok(*query, tmp_path / "sparse")
    assert {b for _, b in pairs_in(tmp_path / "p")} == {"db/f02.jpg", "db/f07.jpg"}
    assert "not one COLMAP model" in refused(*query, site[0])


def test_a_query_that_cannot_be_read(pan, tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(pairpick.PairpickError, match="empty"):
        pairpick.query(pan.index, tmp_path / "empty.jpg")


def test_the_sheet_has_a_row_a_query_and_never_replaces_a_photo(site, tmp_path):
    query = "query", site[1], site[0] / "query", "-k", 4, "--sheet"
    for _ in range(2):
        ok(*query, tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").size == (10 + 5 * 170, 10 + 3 * 198)
    assert "may be a photo" in refused(*query, save(mural(0), tmp_path / "photo.png"))


def test_a_query_gets_the_same_answers_in_any_company(pan, tmp_path):
    sources = sorted(pan.images.iterdir())[::3]
    photos = [save(Image.open(p).crop((20, 20, 320, 240)), tmp_path / p.name) for p in sources]
    with pairpick.open_index(pan.index) as index:
        alone = [match for photo in photos for match in index.query(photo)]
        assert len(alone) > len(photos) and index.query(photos) == alone


def test_without_photos_the_line_and_the_flags_hold_too(site, tmp_path):
    ok("build-index", site[0], "-o", tmp_path / "index")
    lines = ok("query", tmp_path / "index", "--json", "--status").out.splitlines()
    rows = list(map(json.loads, lines))
    assert min(row["chance"] for row in rows if "chance" in row) >= 0.7
    assert [r["query"] for r in rows if r.get("status") == "unmatched"] == ["query/elsewhere.jpg"]
    assert "for query photos" in refused("query", tmp_path / "index", "--box", "0,0,50,50")
