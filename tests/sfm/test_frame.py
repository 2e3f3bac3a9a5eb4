import json
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
import pyproj
import pytest
from made_up import ASKEW, flight, looking, model_of

from pairpick.core.results import Frame
from pairpick.geometry.earth import to_metres, to_places
from pairpick.sfm.mapping.model_files import write_frame
from pairpick.sfm.models.frame import Facts, find_frame, onto_cameras
from pairpick.sfm.project.framing import Anchor, framed

ORIGIN = np.array([46.8, -92.0, 200.0])


def facts(model, metres=None, downs=False, orientation=1, error=np.nan):
    count, unknown = len(model), np.full((len(model), 3), np.nan)
    places = unknown if metres is None else to_places(metres, ORIGIN)
    gravity = -model.rotations[:, :, 2] if downs else unknown
    return Facts(np.full(count, orientation), gravity, places, np.full(count, error))


def tilt(fit):
    """Degrees between the true up and the one found."""
    return np.degrees(np.arccos(min(1, (fit.move.rotation @ ASKEW.rotation)[2, 2])))


def noisy(centres, metres):
    return centres + np.random.default_rng(1).normal(0, metres, centres.shape)


def round_a_tree(roll=0):
    random, headings = np.random.default_rng(0), np.linspace(0, 200, 20)
    centres = [(2 * np.sin(h), -2 * np.cos(h), 1.5) for h in np.radians(headings)]
    rotations = [looking(h, random.normal(20, 8), roll + random.normal(0, 2)) for h in headings]
    return model_of(centres, rotations, random.normal((0, 0, 2), 0.3, (300, 3)))


def test_metres_are_colmaps_and_lead_back_to_the_place():
    places = ORIGIN + np.random.default_rng(0).normal(0, (0.01, 0.01, 50), (9, 3))
    theirs = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84).ellipsoid_to_enu(
        places, *ORIGIN
    )
    np.testing.assert_allclose(to_metres(places, ORIGIN), theirs, atol=1e-4)
    np.testing.assert_allclose(to_places(np.array(theirs), ORIGIN), places, atol=1e-6)


@pytest.mark.parametrize(("roll", "orientation"), [(0, 1), (90, 6), (-90, 8)])
def test_up_is_from_how_the_photos_were_held(roll, orientation):
    model = round_a_tree(roll)
    assert tilt(find_frame(model.moved(ASKEW), facts(model, orientation=orientation))) < 2


def test_a_phones_wandering_fixes_set_neither_scale_nor_tilt():
    model = round_a_tree()
    for stated in (6.0, np.nan):
        fit = find_frame(model.moved(ASKEW), facts(model, noisy(model.centres, 5), error=stated))
        assert not fit.in_metres and fit.move.scale == 1 and tilt(fit) < 2


def test_a_survey_is_in_metres_though_some_fixes_are_far_off():
    model = flight()
    fixes = noisy(model.centres, 0.5)
    fixes[[0, 9, 17]] += [[60, 0, 0], [0, -90, 40], [5e5, 0, 0]]
    fit = find_frame(model.moved(ASKEW), facts(model, fixes))
    found = to_metres(to_places(fit.move(ASKEW(model.points)), fit.fixes.origin), ORIGIN)
    assert fit.in_metres and np.abs(found - model.points).max() < 1.5


def test_a_straight_line_of_flight_does_not_roll_the_model():
    model = flight(lines=1)
    fit = find_frame(model.moved(ASKEW), facts(model, noisy(model.centres, 1), downs=True))
    assert fit.in_metres and tilt(fit) < 1.5
    assert fit.move.scale * ASKEW.scale == pytest.approx(1, abs=0.03)


def test_gimbal_tags_that_stay_the_same_while_the_cameras_turn_do_not_tilt_the_model():
    headings, random = np.linspace(0, 50, 8), np.random.default_rng(0)
    centres = [(90 * np.sin(h), -90 * np.cos(h), 40) for h in np.radians(headings)]
    rotations = [looking(heading, -21) for heading in headings]
    model = model_of(centres, rotations, random.normal(0, (20, 20, 3), (300, 3)))
    level = facts(model, noisy(model.centres, 0.2))._replace(downs=np.tile([0.0, 1, 0], (8, 1)))
    assert tilt(find_frame(model.moved(ASKEW), level)) < 3


def test_fixes_without_altitudes_give_scale_and_north_but_no_tilt():
    model = flight()
    known = facts(model, model.centres, downs=True)
    known.places[:, 2] = 0
    fit = find_frame(model.moved(ASKEW), known)
    np.testing.assert_allclose(fit.move.rotation @ ASKEW.rotation, np.eye(3), atol=0.01)


def test_a_new_model_is_laid_onto_the_old_one_even_along_a_line():
    old, rows = flight(lines=1), np.arange(8)
    move = onto_cameras(old.moved(ASKEW), rows, old, rows)
    np.testing.assert_allclose(move(ASKEW(old.points)), old.points, atol=1e-6)


@pytest.mark.parametrize("gimbal", [True, False])
@pytest.mark.parametrize(
    "error", [lambda t: 8 * (t >= 0.5), lambda t: 100 * t**2], ids=["step", "drift"]
)
def test_wrong_altitudes_neither_tilt_a_flight_nor_cost_its_scale(error, gimbal):
    fixes = noisy((model := flight()).centres, 0.3)
    fixes[:, 2] += error(np.linspace(0, 1, len(fixes)))
    fit = find_frame(model.moved(ASKEW), facts(model, fixes, downs=gimbal))
    assert fit.in_metres and tilt(fit) < 1
    assert fit.move.scale * ASKEW.scale == pytest.approx(1, abs=0.02)


def test_a_frame_far_from_gps_is_given_up_and_a_near_one_is_kept():
    model = flight()
    known = facts(model, noisy(model.centres, 0.2))
    for metres, kept in ((0.1, True), (3, False)):
        old = Anchor(replace(model, centres=model.centres + metres), Frame("gps", list(ORIGIN)))
        with warnings.catch_warnings(record=True, action="always") as heard:
            frame = framed(model.moved(ASKEW), known, old, False)[1]
        assert frame.gps_error < 0.6 and (frame.origin == list(ORIGIN)) == kept == (not heard)


@pytest.mark.parametrize("origin", [ORIGIN, (-33.9, 151.2, 5.0)])
def test_the_docs_command_takes_the_points_to_utm(small, tmp_path, origin):
    shutil.copytree(small / "out/sparse", tmp_path / "sparse")
    write_frame(Frame("gps", list(origin)), tmp_path / "sparse/frame.json")
    page = (Path(__file__).parents[2] / "docs/verdict.md").read_text()
    [command] = re.findall(r"```sh\npython (.*?)```", page, re.S)
    subprocess.run([sys.executable, *shlex.split(command)], cwd=tmp_path, check=True)
    points = [p.xyz for p in pycolmap.Reconstruction(tmp_path / "sparse/0").points3D.values()]
    system = json.loads((tmp_path / "sparse/frame.json").read_text())["utm"]
    places = to_places(np.array(points), np.array(origin))
    expected = pyproj.Transformer.from_crs("EPSG:4326", system).transform(*places.T)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "utm.xyz").T, expected, atol=0.002)
