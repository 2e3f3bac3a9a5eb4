"""A working line for every command, for the tests of rules that hold for the whole product.

In a line, `<name` is a path of the workspace that the command reads, `>name` is a path that it
writes, and `=name` is a file of the workspace that it is meant to change, and so gets a copy of.
"""

import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from commands import ok
from pictures import render, save
from PIL import Image
from videos import save_video, wall_frames

from pairpick.cli import cli

FEW = "--max-features 500"


@dataclass(frozen=True)
class Line:
    text: str

    @property
    def command(self):
        return self.text.split()[0]

    def _marked(self, mark):
        """Each such name, after the word that comes before it."""
        words = self.text.split()
        return [(words[n - 1], word[1:]) for n, word in enumerate(words) if word[0] == mark]

    def reads(self, workspace):
        return [workspace / name for _, name in self._marked("<")]

    @property
    def outputs(self):
        """The name that each flag writes to."""
        return dict(self._marked(">"))

    def arguments(self, workspace, out, instead=None):
        """For a run that writes into the folder `out`, or where `instead` says for a flag."""
        out.mkdir(parents=True, exist_ok=True)
        for _, name in self._marked("="):
            shutil.copyfile(workspace / name, out / name)
        roots, words = {"<": workspace, ">": out, "=": out}, self.text.split()
        found = [str(roots[word[0]] / word[1:]) if word[0] in roots else word for word in words]
        for flag, path in (instead or {}).items():
            found[words.index(flag) + 1] = str(path)
        return found


LINES = [
    Line(text)
    for text in (
        "build-index <images -o >index --image-list <names.txt",
        "export <index -o >pairs.csv --format csv --deny <deny.txt --allow <allow.txt",
        "export <index -o >pairs.txt --project <database.db --only-new <deny.txt"
        " --safe-names >links --write-masks >masks",
        "pairs <images -o >pairs.txt --index >index --report >report.html --deny <deny.txt",
        "info <index --json",
        "demo -o >demo --no-mapping",
        "report <index -o >report.html --project <database.db --sparse <model",
        "groups <index -o >groups --project <database.db",
        "query <index <queries/2.jpg --json -o >pairs.txt --sheet >sheet.png"
        " --only-registered <model",
        "locate <project <queries/2.jpg --json -o >poses.txt",
        "locate <model <queries/2.jpg --images <images -o >poses.txt",
        "overlap <images/0.jpg <images/1.jpg --json --draw >boxes.png",
        "repair <index --project <database.db -o >more.txt --look-alikes >suspects.txt",
        f"match <images --project >database.db --index >index --deny <deny.txt {FEW}",
        "restore =database.db",
        f"reconstruct <images -o >project --splat --deny <deny.txt {FEW}",
        "frames <pan.mp4 -o >frames",
        "map <images --project <database.db -o >models",
        "labels <images -o >labels.txt",
        "labels --source colmap --project <database.db --boxes -o >labels.txt",
        "train <images --labels <labels.txt -o >tuned.safetensors",
        "evaluate <index --truth <labels.txt -o >figures",
        "evaluate <index --queries <queries --within 1 -o >figures",
        "train-overlap <images --labels <labels.txt -o >head.safetensors --epochs 1 --pairs 4",
        "save-model <index -o >model.safetensors",
    )
]
assert {line.command for line in LINES} == set(cli.commands), "Give each command a line here."


def build(folder: Path):
    """Fill a folder with all that the lines read. `model` is a copy of the project's."""
    for number, pixels in enumerate(render(8)[1]):
        path = folder / ("queries" if number in (2, 7) else "images") / f"{number}.jpg"
        save(Image.fromarray(pixels).reduce(2), path, quality=95)
    names = sorted(path.name for path in (folder / "images").iterdir())
    neighbours = pairwise(names)
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in names))
    (folder / "labels.txt").write_text("".join(f"{a} {b} 50\n" for a, b in neighbours))
    (folder / "allow.txt").write_text("0.jpg 5.jpg\n")
    (folder / "deny.txt").write_text("0.jpg 6.jpg\n")
    save_video(folder / "pan.mp4", wall_frames(range(0, 240, 20)))
    ok("build-index", folder / "images", "-o", folder / "index")
    ok("reconstruct", folder / "images", "-o", folder / "project", *FEW.split())
    shutil.copyfile(folder / "project/database.db", folder / "database.db")
    shutil.copytree(folder / "project/sparse/0", folder / "model")


def workspace(once):
    """The folder that all tests share, given the fixture `once`. Tests must not change it."""
    return once("walk", build)[0]
