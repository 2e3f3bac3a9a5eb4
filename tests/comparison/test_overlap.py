import json

import numpy as np
import pytest
import torch
from commands import ok, refused
from databases import extracted, match
from hypothesis import given, strategies as st
from pictures import as_stored, exif_with, mural, save
from PIL import Image
from torchvision import ops

from pairpick.evaluation.boxes import score_boxes
from pairpick.evaluation.giou import box_loss, giou, iou
from pairpick.photos.boxes import window_overlaps
from pairpick.training.heads.warps import SQUARE

CORNER, SIDE = st.integers(-50, 50), st.integers(1, 50)
BOXES = st.builds(lambda x, y, w, h: box(x, y, x + w, y + h), CORNER, CORNER, SIDE, SIDE)


def box(*corners):
    return torch.tensor([corners], dtype=torch.float64)


def overlap(*arguments):
    return json.loads(ok("overlap", *arguments, "--json").out)


@pytest.mark.parametrize(
    ("other", "expected_iou", "expected_giou"),
    [
        ((0, 0, 2, 2), 1, 1),
        ((1, 1, 3, 3), 1 / 7, 1 / 7 - 2 / 9),
        ((3, 3, 1, 1), 1 / 7, 1 / 7 - 2 / 9),  # flipped
        ((1, 3, 3, 1), 1 / 7, 1 / 7 - 2 / 9),
        ((0, 0, 1, 1), 1 / 4, 1 / 4),
        ((2, 0, 4, 2), 0, 0),
        ((8, 0, 10, 2), 0, -12 / 20),
        ((4, 4, 4, 4), 0, -12 / 16),  # empty
    ],
)
def test_worked_values(other, expected_iou, expected_giou):
    assert iou(box(*other), box(0, 0, 2, 2)).item() == pytest.approx(expected_iou)
    assert giou(box(*other), box(0, 0, 2, 2)).item() == pytest.approx(expected_giou)
    assert box_loss("giou", box(*other), box(0, 0, 2, 2)).item() == pytest.approx(1 - expected_giou)


@given(BOXES, BOXES, st.floats(0.01, 100))
def test_the_properties_of_giou(a, b, scale):
    value = giou(a, b).item()
    assert -1 < value <= iou(a, b).item() + 1e-12 <= 1 + 1e-9
    assert iou(a, b).item() == pytest.approx(ops.box_iou(a, b).item())
    scored = score_boxes(a.numpy()[None], b.numpy()[None])
    assert scored["mean_giou"] == pytest.approx(value, abs=1e-6)
    for same in (giou(b, a), giou(scale * a, scale * b), giou(a[:, [2, 1, 0, 3]], b)):
        assert same.item() == pytest.approx(value, abs=1e-6)


def test_only_giou_has_a_gradient_on_disjoint_boxes():
    predicted = box(8, 0, 10, 2).requires_grad_()
    by_iou, by_giou = (
        torch.autograd.grad(box_loss(kind, predicted, box(0, 0, 2, 2)), predicted)[0][0]
        for kind in ("iou", "giou")
    )
    assert not by_iou.any()
    assert (by_giou[0] + by_giou[2]).item() == pytest.approx(8 * 2 / 20**2)  # so it moves left


@pytest.mark.parametrize("kind", ["giou", "iou", "mse"])
def test_two_empty_boxes_have_a_finite_loss_and_gradient(kind):
    empty = box(1, 1, 1, 1).requires_grad_()
    (loss := box_loss(kind, empty, empty.detach())).backward()
    assert loss.isfinite() and empty.grad.isfinite().all()


def test_a_missed_overlap_scores_the_worst():
    true = np.tile([0.0, 0, 1, 1], (2, 2, 1))
    predicted = np.array([[[0, 0, 1, 0.6], [0, 0, 1, 1]], np.full((2, 4), np.nan)])
    assert list(score_boxes(predicted, true).values()) == pytest.approx(
        [2, 1, 0.4, -0.1, 0.5, 0.25]
    )


def test_the_exact_boxes_of_two_windows():
    boxes = window_overlaps(SQUARE / 2, SQUARE / 4 + np.float32([0.375, 0.125]))
    np.testing.assert_allclose(boxes, [[0.75, 0.25, 1, 0.75], [0, 0, 0.5, 1]], atol=1e-6)
    assert window_overlaps(SQUARE / 4, SQUARE / 4 + 0.5) is None


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_in_the_stored_frame(tmp_path, orientation):
    wide, window = mural(0, 400, 300), (40, 30, 240, 180)
    marked = Image.new("L", wide.size)
    marked.paste(255, window)
    a = save(as_stored(wide, orientation), tmp_path / "a.jpg", exif=exif_with(orientation))
    found = overlap(a, save(wide.crop(window).resize((600, 450)), tmp_path / "b.jpg"))
    assert found["box_a"] == pytest.approx(as_stored(marked, orientation).getbbox(), abs=3)
    assert found["box_b"] == pytest.approx([0, 0, 600, 450], abs=3)
    assert found["scale"] == pytest.approx(3, rel=0.02)
    turn = {1: 0, 3: 180, 6: 90, 8: 270}.get(orientation, found["turn"])
    assert abs((found["turn"] - turn + 180) % 360 - 180) < 1


def test_a_turn_without_a_tag_and_no_overlap(tmp_path):
    a = save(mural(0), tmp_path / "a.jpg")
    b = save(mural(0).rotate(-30, Image.BICUBIC), tmp_path / "b.jpg")
    assert overlap(a, b, "--draw", tmp_path / "both.png")["turn"] == pytest.approx(30, abs=1)
    assert (np.asarray(Image.open(tmp_path / "both.png")) == (255, 212, 0)).all(2).sum() > 5000
    for other in (mural(1), Image.new("RGB", (5, 5))):
        found = overlap(a, save(other, tmp_path / "c.jpg"))
        assert found == dict.fromkeys(["box_a", "box_b", "scale", "turn"])
    assert "cannot be read" in refused("overlap", a, tmp_path / "missing.jpg")


def test_export_carries_the_boxes(pan, tmp_path):
    export = "export", pan.index, "-o", tmp_path / "pairs.json", "--overlap"
    assert "--format json" in refused(*export)
    ok(*export, "--format", "json")
    for pair in json.loads((tmp_path / "pairs.json").read_text()):
        shift = 80 * (int(pair["image_b"][1:3]) - int(pair["image_a"][1:3]))
        if shift <= 160:
            assert pair["box_a"] == pytest.approx([shift, 0, 320, 240], abs=3)
            assert pair["box_b"] == pytest.approx([0, 0, 320 - shift, 240], abs=3)
        elif shift >= 320:
            assert pair["box_a"] is pair["box_b"] is None


def measured(pan, labels, folder):
    ok("evaluate", pan.index, "--truth", labels, "-o", folder / "plots")
    return json.loads((folder / "plots" / "metrics.json").read_text())["overlap"]


def test_evaluate_measures_boxes_against_the_truth(pan, tmp_path):
    (labels := tmp_path / "boxes.txt").write_text(
        "f00.jpg f01.jpg 99 80 0 320 240 0 0 240 240\n"  # exact
        "f03.jpg f02.jpg 99 0 0 240 144 80 0 320 144\n"  # 0.6 of it, named backwards
        "f00.jpg f11.jpg 99 0 0 50 50 0 0 50 50\n"  # none to find
        "f04.jpg f05.jpg 20\n"
    )
    expected = {"pairs": 3, "missed": 1, "mean_iou": 1.6 / 3, "mean_giou": 0.6 / 3}
    expected |= {"share_iou_50": 2 / 3, "share_iou_75": 1 / 3}
    assert measured(pan, labels, tmp_path) == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_true_boxes_from_colmap_measure_an_index_and_train_a_head(pan, tmp_path):
    labels, head = tmp_path / "boxes.txt", tmp_path / "head.safetensors"
    match(database := extracted(pan.images, tmp_path / "db"), pan.labels)
    ok("labels", "--source", "colmap", "--project", database, "--boxes", "-o", labels)
    rows = [line.split() for line in labels.read_text().splitlines()]
    assert all(len(row) == (11 if int(row[2]) >= 50 else 3) for row in rows)
    neighbours = [row[3:] for row in rows if int(row[1][1:3]) == int(row[0][1:3]) + 1]
    usual = np.median(np.array(neighbours, float), axis=0)  # an inlier may be a stray
    assert usual == pytest.approx([80, 0, 320, 240, 0, 0, 240, 240], abs=20)
    boxes = measured(pan, labels, tmp_path)
    assert boxes["pairs"] == sum(len(row) == 11 for row in rows)
    assert 0.5 < boxes["mean_giou"] <= boxes["mean_iou"]

    flags = "--labels", labels, "--pairs", 60, "--epochs", 40
    assert " 0 real" not in ok("train-overlap", pan.images, "-o", head, *flags).err
    found = overlap(pan.images / "f02.jpg", pan.images / "f04.jpg", "--head", head)
    assert iou(box(*found["box_a"]), box(160, 0, 320, 240)) > 0.6  # the whole photo has 0.5
    assert iou(box(*found["box_b"]), box(0, 0, 160, 240)) > 0.6
    build = "build-index", pan.images, "-o", tmp_path / "index", "--model", head
    assert "overlap head" in refused(*build)
