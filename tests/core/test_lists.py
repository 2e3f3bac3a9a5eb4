import csv
import io
import warnings

import pytest
from commands import exported, ok, pairs_in, refused, unordered
from hypothesis import given, strategies as st
from pictures import strip

from pairpick import PairpickError, PairpickWarning
from pairpick.core.lists import read_image_list, read_pairs
from pairpick.evaluation.labels import read_labels

NAMES = ["0000.jpg", "0005.jpg", "0006.jpg", "day 1/é.jpg", "a,b.JPG", "Twin.jpg", "twin.jpg"]
PAIRS = st.lists(st.lists(st.integers(0, 6), min_size=2, max_size=2), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("lists") / "list.txt"

    def save(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return save


def pairs_of(path):
    return [row.photos for row in read_pairs(path, NAMES)]


@pytest.mark.filterwarnings("ignore::pairpick.PairpickWarning")
@given(
    PAIRS,
    st.sampled_from(" \t,;"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.tuples(*[st.booleans()] * 3),
)
def test_a_table_reads_back_however_it_was_saved(saved, pairs, mark, end, quoting, extras):
    (header, numbered, marked), text = extras, io.StringIO()
    writer = csv.writer(text, delimiter=mark, lineterminator=end, quoting=quoting)
    writer.writerows([["left", "right"]] * header)
    writer.writerows([n] * numbered + [NAMES[a], NAMES[b]] for n, (a, b) in enumerate(pairs))
    assert pairs_of(saved("\ufeff" * marked + text.getvalue())) == pairs


@given(st.lists(st.sampled_from([*NAMES, *" ,;\t\"'#↔", "0005", "keep", "x.jpg"]), max_size=6))
def test_a_line_is_read_or_named_or_a_comment(saved, parts):
    line = "".join(parts)
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            found = pairs_of(saved(f"{line}\n0000.jpg 0005.jpg"))
        except PairpickError as error:
            assert "line 1" in str(error)
            return
    assert len(found) == 2 or said or line.strip(',;" \t')[:1] in ("", "#")


@pytest.mark.parametrize(
    "line",
    [
        "'0005.jpg' '0006.jpg'",
        "“0005.jpg” “0006.jpg”",
        "`0005.jpg` `0006.jpg`",
        "0005.jpg ↔ 0006.jpg",
        "0005.JPG 0006.Jpg",
        "7,0005.jpg,0006.jpg",
        "0005.jpg 0006.jpg # the front",
    ],
)
def test_a_first_line_is_no_header(saved, line):
    assert pairs_of(saved(f"{line}\n0000.jpg 0005.jpg\n")) == [[1, 2], [0, 1]]


@pytest.mark.parametrize(
    "line", ["0005 0006", "0005.jpg", "TWIN.jpg 0005.jpg", "**0005.jpg** **0006.jpg**"]
)
def test_what_might_be_data_is_never_passed_over(saved, line):
    with pytest.raises(PairpickError, match="line 1"):
        pairs_of(saved(f"{line}\n0000.jpg 0005.jpg\n"))


def test_headers_of_joined_lists_are_passed_over_aloud(saved):
    with pytest.warns(PairpickWarning, match="passed over 'a,b', 'a,b'"):
        found = pairs_of(saved(2 * "\ufeffa,b\n0000.jpg,0005.jpg\n"))
    assert found == [[0, 1]] * 2


def test_an_image_list_may_have_comments_but_no_verdicts(saved, tmp_path):
    assert read_image_list(saved("0000.jpg # front\n'0006.jpg'"), NAMES, tmp_path) == [0, 2]
    with pytest.raises(PairpickError, match="'keep' after the name"):
        read_image_list(saved("0000.jpg,keep\n0006.jpg"), NAMES, tmp_path)


def test_our_own_csv_is_a_list_again(tmp_path):
    ok("build-index", strip(tmp_path / "in", ["-a.jpg", "=b.jpg", "c.jpg"]), "-o", tmp_path / "i")
    ok("export", tmp_path / "i", "--format", "csv", "-o", tmp_path / "all.csv", "--max-pairs", 2)
    assert len(exported(tmp_path / "i", tmp_path / "p", "--deny", tmp_path / "all.csv")) == 1


def test_only_new_forgives_case_and_keeps_the_true_groups(pan, saved, tmp_path):
    first = exported(pan.index, tmp_path / "first", "--max-pairs", 4)
    flags = "--only-new", saved((tmp_path / "first").read_text().upper()), "--max-pairs", 6
    whole = ok("export", pan.index, "-o", tmp_path / "p", *flags[2:]).err
    rest = ok("export", pan.index, "-o", tmp_path / "p", *flags).err
    assert len(unordered(pairs_in(tmp_path / "p")) - unordered(first)) == 2
    before, after = (said.split("Groups")[1].split("Next")[0] for said in (whole, rest))
    assert before == after and "Groups: 1 (12" not in rest
    flags = "-o", tmp_path / "p", "--deny", saved("f00.jpg f01.jpg", "utf-16")
    assert "UTF-16" in refused("export", pan.index, *flags)


def test_a_strength_before_the_names_is_not_taken_for_a_row_number(tmp_path):
    names, path = ["a.jpg", "b.jpg", "c.jpg"], tmp_path / "labels.csv"
    path.write_text("0,a.jpg,b.jpg\n1,a.jpg,c.jpg\n")
    assert len(read_labels(path, names).codes) == 2
    path.write_text("45,a.jpg,b.jpg\n0,a.jpg,c.jpg\n")
    with pytest.raises(PairpickError, match="line 2: the 0 before the names may be a strength"):
        read_labels(path, names)
