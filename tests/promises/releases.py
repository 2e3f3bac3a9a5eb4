"""What a release stored, in a form that later code can be held to.

To record a release, run `python tests/promises/releases.py FOLDER` with that release installed.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from PIL import Image

import pairpick
from pairpick.cli import run
from pairpick.demo.scene import paint

CHECKPOINTS = {
    "tuned": ["train", "--init", "resnet18"],
    "paper": ["train", "--epochs", "0", "--validation", "0", "--recipe", "paper"],
    "head": ["train-overlap", "--epochs", "1", "--pairs", "4"],
}


def seeded_checkpoint(recorded, path):
    """A released checkpoint's metadata and tensor shapes, with weights that need no storing."""
    tensors = {}
    for name, shape in recorded["shapes"].items():
        values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        if len(shape) > 1:  # centred, and of a size that keeps the signal through the layers
            values = (values - 0.5) * np.float32(np.sqrt(24 / np.prod(shape[1:])))
        elif name.endswith(("weight", "running_var")):
            values = values + np.float32(0.5)
        else:
            values = (values - np.float32(0.5)) / 10
        tensors[name] = np.asarray(values, np.float32)
    safetensors.numpy.save_file(tensors, path, recorded["metadata"])
    return path


def checkpoint_output(kind, checkpoint, photos, scratch):
    """Figures that depend on every weight of a checkpoint."""
    if kind == "head":
        import torch

        from pairpick.training.heads.head import load_head, summaries

        network = load_head(checkpoint)
        maps = network.maps([np.asarray(Image.open(photos / f"{n}.jpg")) for n in (0, 1)])
        with torch.no_grad():
            return network.head(summaries(*maps.split(1))[0])[0].flatten().tolist()
    options = pairpick.BuildOptions(model=checkpoint, rerank=False, device="cpu")
    pairpick.build_index(photos, scratch / f"{kind}-index", options)
    return [match.score for match in pairpick.query(scratch / f"{kind}-index", k=2)]


def record_project(folder, command):
    """A folder of `reconstruct`, and the photos that it was made from."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from pictures import render, save

    for number, pixels in enumerate(render(7)[1]):
        save(Image.fromarray(pixels).reduce(2), folder / "walk" / f"{number}.jpg", quality=85)
    flags = "--max-features", 400, "--exclude", "6.jpg"
    command("reconstruct", folder / "walk", "-o", folder / "project", *flags)
    (folder / "project" / "report.html").write_text("<!doctype html>\n")  # it is only ever replaced


def record(folder, scratch):
    def command(*arguments):
        assert run(list(map(str, arguments))) == 0

    wall = paint(np.random.default_rng(11), 1000)
    (photos := folder / "photos").mkdir(parents=True)
    for number in range(8):
        Image.fromarray(wall[:240, 90 * number :][:, :320]).save(photos / f"{number}.jpg")
    for index, flag in (("index", "--rerank"), ("plain-index", "--no-rerank")):
        command("build-index", photos, "-o", folder / index, flag, "--exclude", "[67].jpg")
        command("export", folder / index, "--format", "csv", "-o", folder / f"{index}.csv", "-k", 2)
    command("labels", photos, "-o", folder / "labels.txt")
    record_project(folder, command)
    checkpoints = {}
    for kind, (verb, *flags) in CHECKPOINTS.items():
        command(verb, photos, "-o", path := scratch / kind, *flags)
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
            shapes = {name: file.get_slice(name).get_shape() for name in names}
            recorded = {"metadata": file.metadata(), "shapes": shapes}
        output = checkpoint_output(kind, seeded_checkpoint(recorded, path), photos, scratch)
        checkpoints[kind] = recorded | {"output": output}
    (folder / "checkpoints.json").write_text(json.dumps(checkpoints) + "\n")


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as temporary:
        record(Path(sys.argv[1]), Path(temporary))
