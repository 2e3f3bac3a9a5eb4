"""Photos that are mirror images of others."""

import numpy as np
from pictures import mural, save
from PIL import Image, ImageOps

import pairpick


def test_a_symmetric_wall_is_told_from_its_mirror_image(tmp_path):
    wall = Image.fromarray(np.hstack([mural(seed, 640, 240) for seed in range(2)]))
    wall.paste(ImageOps.mirror(wall.crop((500, 0, 560, 240))), (560, 0))
    for number in range(12):
        frame = wall.crop((70 * number, 0, 70 * number + 320, 240))
        save(frame, tmp_path / f"in/true/{number}.jpg", quality=92)
        save(ImageOps.mirror(frame), tmp_path / f"in/selfie/{number}.jpg", quality=92)
    assert pairpick.write_pairs(tmp_path / "in", tmp_path / "pairs.txt").groups == [12, 12]
