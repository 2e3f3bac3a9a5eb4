import csv
import json

import numpy as np
import pytest
from commands import ok, pairs_in, refused, unordered
from hypothesis import given, strategies as st
from PIL import Image
from scipy import sparse

from pairpick import PairpickError
from pairpick.core.edges import decode, encode
from pairpick.evaluation.bow import most_similar, weigh
from pairpick.evaluation.labels import read_labels, sample_pairs, write_labels

NAMES = ["a.jpg", "b.jpg", "c.jpg", "d e.jpg"]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    return np.transpose(decode(read_labels(tmp_path / "labels", NAMES).codes)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg b.jpg 20\nb.jpg c.jpg 31\na.jpg c.jpg 0\n",
        "\ufeffa.jpg\tb.jpg\t20\r\n\r\nc.jpg\tb.jpg\t31\r\n",
        "image_a,image_b,strength\na.jpg, b.jpg, 20\nb.jpg,c.jpg,31\n,,\n",
        'Survey 3\nfirst;second;n\n"a.jpg";"b.jpg";20,5\nb.jpg;c.jpg;31\na.jpg;c.jpg;0,0',
        "# no strengths\n./a.jpg   b.jpg\rb.jpg c.jpg\rb.jpg a.jpg\ra.jpg a.jpg",
    ],
)
def test_label_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg b.jpg\nx.jpg b.jpg", "line 2, has unknown names: 'x.jpg'"),
        ("a.jpg b.jpg 0", "one class only"),
        ("\n".join(f'"{a}" "{b}"' for a in NAMES for b in NAMES), "one class only"),
        ("a.jpg b.jpg yes", "not a strength"),
        ("a.jpg,b.jpg,#N/A", "not a strength"),
        ("a.jpg,b.jpg,#DIV/0!", "not a strength"),
        ("a.jpg b.jpg\nc.jpg", "line 2"),
    ],
)
def test_bad_label_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(PairpickError, match=cause):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(PairpickError, match="save it as UTF-8"):
        read(tmp_path, "a.jpg b.jpg", "utf-16")


def test_written_labels_read_back_with_their_boxes(tmp_path):
    write_labels(tmp_path / "labels", [("d e.jpg", "a.jpg", [60, 1, 2, 3, 4, 5, 6, 7, 8.5])])
    labels = read_labels(tmp_path / "labels", NAMES)
    assert labels.boxes.tolist() == [[[5, 6, 7, 8.5], [1, 2, 3, 4]]]


@given(st.sets(st.integers(0, 44), min_size=1, max_size=43), st.sampled_from([1.0, 1.5]))
def test_samples_keep_the_ratio_without_replacement(rows, ratio):
    positives = encode(*np.triu_indices(10, 1))[sorted(rows)]
    sample, again = (sample_pairs(positives, 10, ratio, np.random.default_rng(3)) for _ in "ab")
    codes = encode(sample.a, sample.b)
    assert (codes == encode(again.a, again.b)).all() and len(set(codes)) == len(codes)
    assert (sample.a < sample.b).all() and sample.b.max() < 10
    assert (np.isin(codes, positives) == sample.labels).all()
    negatives, kept = np.bincount(sample.labels)
    assert kept == min(len(rows), int((45 - len(rows)) / ratio)) and negatives == round(
        ratio * kept
    )


def test_tf_idf_and_the_shortlist():
    vectors = weigh(sparse.csr_array(np.float32([[1, 2, 0], [1, 1, 0], [1, 0, 5]])))
    first = np.array([np.log(4 / 3), 2 * np.log(2), 0])
    np.testing.assert_allclose(vectors.toarray()[0], first / np.linalg.norm(first), rtol=1e-6)
    assert np.transpose(decode(most_similar(vectors, 1)[0])).tolist() == [[0, 1], [1, 2]]


def test_bow_labels_need_only_photos(pan, tmp_path):
    labels = "labels", pan.images, "--source", "bow", "-o", tmp_path / "labels"
    ok(*labels)
    found = unordered(pairs_in(tmp_path / "labels"))
    assert found <= pan.truth and len(found) >= 0.75 * len(pan.truth)
    ok(*labels, "--top", 1, "--no-verify")
    assert 6 <= len(pairs_in(tmp_path / "labels")) <= 12


@pytest.mark.slow
def test_the_figures_follow_from_the_rows(courtyard, tmp_path):
    ok("build-index", courtyard.images, "-o", tmp_path / "plain", "--no-rerank")
    ok("evaluate", courtyard.index, tmp_path / "plain", "--truth", courtyard.labels, "-o", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    header, *rows = csv.reader((tmp_path / "scores.csv").read_text().splitlines())
    assert header == ["image_a", "image_b", "label", "distance"]
    assert all((frozenset(row[:2]) in courtyard.truth) == int(row[2]) for row in rows)
    labels, distances = np.array([row[2:] for row in rows], float).T
    assert metrics["positives"] == metrics["negatives"] == labels.sum() == len(courtyard.truth)
    wins = distances[labels == 1, None] < distances[labels == 0]
    assert metrics["roc_auc"] == pytest.approx(wins.mean(), abs=1e-4)
    hits = labels[distances.argsort()]
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    assert metrics["average_precision"] == pytest.approx(precision[hits == 1].mean(), abs=1e-4)
    assert metrics["pair_score"]["roc_auc"] > metrics["roc_auc"]
    assert metrics["before_fit"]["roc_auc"] == pytest.approx(
        metrics["indexes"][1]["roc_auc"], abs=2e-3
    )
    recalls = [point["recall"] for point in metrics["recall_by_budget"]]
    assert recalls == sorted(recalls) and recalls[0] == pytest.approx(48 / len(courtyard.truth))
    for name in ("roc", "pr", "histogram", "recall", "hardest"):
        assert np.asarray(Image.open(tmp_path / f"{name}.png")).std() > 10


def test_indexes_of_other_photos_cannot_be_compared(pan, courtyard, tmp_path):
    flags = "--truth", pan.labels, "-o", tmp_path
    assert "different photos" in refused("evaluate", pan.index, courtyard.index, *flags)
    assert "unknown names" in refused("evaluate", courtyard.index, *flags)
