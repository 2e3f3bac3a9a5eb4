"""What pairpick is timed against, each in a process of its own.

usage: peers.py tree DATABASE TREE PAIRS | hloc IMAGES PAIRS
"""

import sys
import time
from itertools import zip_longest
from pathlib import Path

PARTNERS = 40


def write_by_rank(partners: dict[str, list[str]], path: str) -> None:
    """Each pair once, in order of the better of its two ranks."""
    lines = [
        " ".join(sorted((name, other)))
        for row in zip_longest(*partners.values())
        for name, other in zip(partners, row, strict=True)
        if other
    ]
    Path(path).write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))


def tree(database: str, vocabulary: str, pairs: str) -> None:
    """Prints the seconds of the pairing alone, without Python's start-up."""
    import pycolmap

    options = pycolmap.VocabTreePairingOptions(vocab_tree_path=vocabulary, num_images=PARTNERS)
    with pycolmap.Database.open(database) as opened:
        start = time.perf_counter()
        found = pycolmap.VocabTreePairGenerator(options, opened).all_pairs()
        print("seconds", time.perf_counter() - start)  # marked, since BLAS may print too
        names = {image.image_id: image.name for image in opened.read_all_images()}
    partners: dict[str, list[str]] = {}
    for query, other in found:
        if query != other:
            partners.setdefault(names[query], []).append(names[other])
    write_by_rank(partners, pairs)


def hloc(images: str, pairs: str) -> None:
    """As hloc retrieves: a full decode, one photo at a time, then a dense top-k."""
    import cv2
    import torch

    from pairpick.embedding.networks import QUICK_NETWORK, SIDE, find_network
    from pairpick.photos.finding import find_photos
    from pairpick.training.paper.networks import as_images, pretrained

    network = pretrained(find_network(QUICK_NETWORK))
    names, vectors = find_photos(Path(images))[0], []
    with torch.no_grad():
        for name in names:
            pixels = cv2.imread(f"{images}/{name}", cv2.IMREAD_COLOR_RGB)
            small = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
            vectors.append(network(as_images(torch.from_numpy(small)[None]))[0])
    table = torch.stack(vectors)
    best = (table @ table.T).fill_diagonal_(-1).topk(PARTNERS).indices.tolist()
    write_by_rank({n: [names[i] for i in row] for n, row in zip(names, best, strict=True)}, pairs)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["tree"], ["hloc"]):
        sys.exit(__doc__)
    globals()[sys.argv[1]](*sys.argv[2:])
