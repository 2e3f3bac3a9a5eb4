"""No command changes what it reads."""

import shutil
import sqlite3
from contextlib import closing

import pycolmap
import pytest
import walk
from commands import attempt, ok, one_line, refused, snapshot

from pairpick.cli import cli


@pytest.fixture(scope="module")
def workspace(once, tmp_path_factory):
    """A copy, whose model is text, since an output can be taken for that."""
    folder = shutil.copytree(walk.workspace(once), tmp_path_factory.mktemp("inputs") / "copy")
    model = pycolmap.Reconstruction(folder / "model")
    shutil.rmtree(folder / "model")
    (folder / "model").mkdir()
    model.write_text(folder / "model")
    return folder


def files_read(line, workspace):
    """Of each input folder, one file of each kind; and every file of a model."""
    for path in line.reads(workspace):
        if path.name == "model":
            yield from sorted(path.iterdir())
        elif path.is_dir():  # a project's page is a result, which no command reads
            files = sorted(p for p in path.rglob("[!.]*") if p.is_file() and p.suffix != ".html")
            yield from {file.suffix: file for file in files}.values()
        else:
            yield path


@pytest.mark.parametrize("line", [n for n in walk.LINES if n.outputs], ids=lambda n: n.text)
def test_no_output_of_any_command_lands_on_an_input(line, workspace, tmp_path):
    before = snapshot(workspace)
    for flag in line.outputs:
        for target in files_read(line, workspace):
            result = attempt(*line.arguments(workspace, tmp_path, {flag: target}))
            assert result.status, f"{flag} {target.name} was accepted"
            one_line(result)
    assert snapshot(workspace) == before


def test_the_walk_knows_every_flag_that_writes():
    from pairpick.api.boundary import OUTPUTS

    for name, command in cli.commands.items():
        walked = {flag for line in walk.LINES if line.command == name for flag in line.outputs}
        writing = [flag for flag in command.params if flag.name in OUTPUTS]
        shared = {"--safe-names", "--write-masks"} if name == "pairs" else set()  # with `export`
        assert all(set(flag.opts) & (walked | shared) for flag in writing), name


def test_a_folder_of_results_is_not_filled_over_an_input(pan, tmp_path):
    ok("groups", pan.index, "-o", tmp_path)
    before = snapshot(tmp_path)
    said = refused("groups", pan.index, "-o", tmp_path, "--deny", tmp_path / "group-01.pairs.txt")
    assert "also an input" in said and snapshot(tmp_path) == before


def test_a_list_does_not_replace_the_one_that_the_index_remembers(pan, tmp_path):
    (names := tmp_path / "names.txt").write_text("f00.jpg\nf01.jpg\n")
    command = "pairs", pan.images, "--index", tmp_path / "index", "-o"
    ok(*command, tmp_path / "pairs.txt", "--image-list", names)
    assert "also an input" in refused(*command, names)
    assert "also an input" in refused("export", tmp_path / "index", "-o", names)


@pytest.mark.parametrize("change", ["DELETE FROM {}", "UPDATE {} SET rows = 0, data = NULL"])
def test_match_refuses_keypoints_that_have_no_descriptors(workspace, tmp_path, change):
    database = shutil.copyfile(workspace / "database.db", tmp_path / "hloc.db")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(change.format("descriptors"))
    before = database.read_bytes()
    said = refused("match", workspace / "images", "--project", database)
    assert "`repair` or `pairs`" in said and database.read_bytes() == before
