import numpy as np
from commands import exported, ok, pairs_in, refused, unordered
from hypothesis import given, strategies as st
from pictures import exif_with, gps_tags, save, strip
from PIL import Image

import pairpick
from pairpick.core.edges import Edges, components, decode, encode, ranks
from pairpick.core.records import FACTS, Candidates, Nominator
from pairpick.pairs.budget import Role, holding_together
from pairpick.pairs.selection import default_budget
from pairpick.photos.context import Clips
from pairpick.ranking.nominate import by_context
from pairpick.store.catalog import read_index


def candidates_of(checks):
    a, b = np.array(sorted(checks)).T
    values = np.float32([checks[pair] for pair in sorted(checks)])
    return Candidates(
        a, b, values, values, np.ones(len(a), np.uint8), values / 100, values * np.nan
    )


def ranked(checks, count):
    candidates = candidates_of(checks)
    ranking = holding_together(candidates, Clips(np.zeros(count, int), np.arange(count)))
    return Edges(candidates.a, candidates.b).take(ranking.rows), ranking


def named(names, edges):
    return {frozenset((names[a], names[b])) for a, b in zip(*edges, strict=True)}


GRAPHS = st.dictionaries(
    st.tuples(st.integers(0, 14), st.integers(0, 14)).filter(lambda pair: pair[0] < pair[1]),
    st.floats(1, 100),
    min_size=1,
)


@given(GRAPHS)
def test_the_first_pairs_join_all_that_confident_pairs_can(checks):
    edges, ranking = ranked(checks, 15)
    assert sorted(zip(*edges, strict=True)) == sorted(checks)
    candidates = candidates_of(checks)
    possible = components(Edges(candidates.a, candidates.b).take(candidates.check >= 7), 15)
    assert (components(edges.take(np.arange(ranking.essential)), 15) == possible).all()


@given(GRAPHS)
def test_ranks_count_the_earlier_edges_of_each_photo(checks):
    pairs = list(checks)
    found = np.transpose(ranks(Edges(*np.array(pairs).T), 15)).tolist()
    assert found == [[sum(p in e for e in pairs[:n]) for p in pair] for n, pair in enumerate(pairs)]


def test_codes_hold_ten_million_photos():
    edges = decode(encode(np.int32([9_999_999]), np.int32([9_999_998])))
    assert (edges.a[0], edges.b[0]) == (9_999_998, 9_999_999)


def test_two_strong_halves_are_joined_by_several_links():
    halves = {(a, b): 80 for b in range(40) for a in range(b) if a // 20 == b // 20}
    links = {(n, 20 + n): 12 for n in range(0, 20, 4)}
    edges, _ = ranked(halves | links, 40)
    pairs = list(zip(*edges, strict=True))
    assert len(links.keys() & pairs[: 5 * 40]) >= 2 and len(links.keys() & pairs[: 7 * 40]) >= 3


def test_near_frames_do_not_crowd_out_a_loop_closure():
    near = {(a, b): 100 - (b - a) for a in range(100) for b in range(a + 1, min(100, a + 12))}
    closures = {(n, 94 + n): 15 for n in range(6)}
    edges, ranking = ranked(near | closures, 100)
    first = dict(zip(zip(*edges, strict=True), ranking.roles[:700], strict=False))
    assert closures.keys() <= first.keys()
    assert Role.LOOP in {first[pair] for pair in closures}


def test_the_default_budget():
    assert [default_budget(n) for n in (2, 20, 21, 1000)] == [1, 190, 190, 15_000]


def test_each_folder_is_its_own_clip():
    names = ["a/f9.jpg", "a/f10.jpg", "b/f1.jpg", "b/f2.jpg"]
    assert named(names, Clips.of(names, rig=False).within(3)) == unordered([names[:2], names[2:]])


def test_a_rig_counts_windows_in_shots():
    names = [f"{camera}/{shot}.jpg" for camera in ("left", "right") for shot in (8, 9, 10)]
    near = named(names, Clips.of(names, rig=True).within(1))
    assert len(near) == 15 - 4
    assert {"left/9.jpg", "right/10.jpg"} in near and {"left/8.jpg", "right/10.jpg"} not in near


def test_a_rig_can_skip_pairs_within_a_shot(tmp_path):
    names = [f"{camera}/{shot}.jpg" for shot in range(4) for camera in ("left", "right")]
    flags = "-o", tmp_path / "pairs.txt", "--rig", "--skip-same-shot"
    ok("pairs", strip(tmp_path / "images", names), *flags)
    pairs = pairs_in(tmp_path / "pairs.txt")
    assert len(pairs) == 28 - 4 and all(a[-5] != b[-5] for a, b in pairs)


def test_a_denied_pair_never_returns_and_an_allowed_one_is_in(pan, tmp_path):
    cut = [(f"f{a:02}.jpg", f"f{b:02}.jpg") for a in range(6) for b in range(6, 12)]
    (tmp_path / "deny.txt").write_text("".join(f"{b} {a}\n" for a, b in cut))
    (tmp_path / "allow.txt").write_text("f00.jpg f05.jpg\nf00.jpg f11.jpg\n")
    lists = "--deny", tmp_path / "deny.txt", "--allow", tmp_path / "allow.txt"
    for budget in ([], ["--max-pairs", 12], ["--max-pairs", 1]):
        pairs = exported(pan.index, tmp_path / "pairs.txt", *lists, *budget)
        assert not unordered(pairs) & unordered(cut)
        assert ("f00.jpg", "f05.jpg") in pairs
    flags = "-o", tmp_path / "pairs.txt", "--allow", tmp_path / "deny.txt", "-k", 1
    assert "over the budget" in refused("export", pan.index, *flags)


def test_gps_works_photo_by_photo(pan, tmp_path):
    for number in range(6):  # 111 m apart, and the last one without a position
        exif = exif_with(gps=gps_tags(1 + number / 1000, 5) if number < 5 else None)
        photo = Image.open(pan.images / f"f{number:02}.jpg")
        save(photo, tmp_path / "images" / f"{number}.jpg", exif=exif)
    assert pairpick.build_index(tmp_path / "images", tmp_path / "index").with_gps == 5
    candidates = read_index(tmp_path / "index").candidates
    assert ((candidates.nominators & Nominator.GPS > 0) == (candidates.b < 5)).all()
    pairs = exported(tmp_path / "index", tmp_path / "pairs.txt", "--max-gps-distance", 150)
    assert sorted(a[0] + b[0] for a, b in pairs) == sorted(
        ["01", "12", "23", "34", "05", "15", "25", "35", "45"]
    )


def test_turned_photos_find_their_partners(courtyard, tmp_path):
    # Shuffled, and among enough others, that neither name order nor checking all pairs finds them.
    paths, images, true_name = sorted(courtyard.images.iterdir()), tmp_path / "images", {}
    for number, place in enumerate(np.random.default_rng(0).permutation(48)):
        photo = Image.open(paths[place]).reduce(2).rotate(90 * number, expand=True)
        true_name[save(photo, images / f"{number}.jpg", quality=95).name] = paths[place].name
    pairs = pairpick.find_pairs(images, index=tmp_path / "index", pairs=pairpick.PairOptions(k=2))
    found = unordered((true_name[pair.image_a], true_name[pair.image_b]) for pair in pairs)
    assert len(found & courtyard.truth) >= 93 and len(pairs) == 96
    assert (read_index(tmp_path / "index").candidates.check >= 0).sum() < 0.8 * 48 * 47 / 2


def test_a_rig_does_not_take_its_other_camera_for_a_loop():
    """Photos are numbered camera by camera, so the number midway is not the shot midway."""
    clips = Clips.of([f"{camera}/{n}.jpg" for camera in "ab" for n in range(30)], rig=True)
    near = {(a, b): 50 for b in range(60) for a in range(b) if abs(a % 30 - b % 30) <= 14}
    assert Role.LOOP not in holding_together(candidates_of(near), clips).roles


def test_a_stale_fix_and_a_reset_clock_nominate_nothing():
    facts = np.zeros(3000, FACTS)
    facts["position"], facts["time"] = (47, 8), 946684800
    facts["position"][:20, 0] += np.arange(1, 21) / 1e4
    found = dict(by_context(facts, Clips(np.zeros(3000, int), np.arange(3000)), np.arange(3000)))
    assert len(found[Nominator.TIME].a) == 0 and np.max(found[Nominator.GPS]) == 19
