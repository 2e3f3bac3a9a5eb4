import pickle
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors.torch
import torch
import torchvision
from commands import ok, refused
from pictures import copy_of, mural, save
from PIL import Image
from torchvision.transforms import functional

import pairpick
from pairpick.core.records import DESCRIPTION_VERSION
from pairpick.embedding import runner
from pairpick.embedding.networks import find_network
from pairpick.store.catalog import read_index


def embedding(tmp_path, photo, *flags):
    save(photo, tmp_path / "images" / "photo.png")
    ok("build-index", tmp_path / "images", "-o", tmp_path / "index", "--device", "cpu", *flags)
    return read_index(tmp_path / "index").photos.column("embeddings")[0]


def standard_input(photo):
    mean, deviation = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    return functional.normalize(functional.to_tensor(photo), mean, deviation)[None]


@torch.no_grad()
@pytest.mark.slow
def test_alexnet_gives_torchvisions_fc7(tmp_path, alexnet_weights):
    photo, reference = mural(0, 227, 227), torchvision.models.alexnet().eval()
    reference.load_state_dict(torch.load(alexnet_weights, weights_only=True))
    reference.classifier[6] = torch.nn.Identity()
    fc7 = reference(standard_input(photo))[0]
    found = embedding(tmp_path, photo, "--model", "alexnet", "--weights", alexnet_weights)
    assert found.shape == (4096,)
    np.testing.assert_allclose(found, fc7 / fc7.norm(), atol=1e-5)


def torchvisions(model):
    reference = torchvision.models.get_model(model).eval()
    reference.load_state_dict(safetensors.torch.load_file(find_network(model).files[0]))
    return reference


@torch.no_grad()
def test_resnet50_gives_torchvisions_pooled_vector_of_the_uncropped_photo(tmp_path):
    photo, reference = mural(0, 227, 227), torchvisions("resnet50")
    reference.fc = torch.nn.Identity()
    pooled = reference(standard_input(photo))[0]
    found = embedding(tmp_path, photo.resize((454, 227), Image.NEAREST), "--model", "resnet50")
    assert found @ (pooled / pooled.norm()).numpy() > 0.99


@torch.no_grad()
def test_the_quick_network_pools_two_of_torchvisions_stages(tmp_path):
    photos, layers = (
        [mural(n, 227, 227) for n in range(2)],
        list(torchvisions("resnet18").children()),
    )
    second = torch.nn.Sequential(*layers[:6])(torch.cat(list(map(standard_input, photos))))
    pooled = ((maps**3).mean((2, 3)) ** (1 / 3) for maps in (second, layers[6](second)))
    true = torch.cat([torch.nn.functional.normalize(part) for part in pooled], 1).numpy() / 2**0.5
    own, other = np.linalg.norm(
        true - embedding(tmp_path, photos[0], "--model", "resnet18"), axis=1
    )
    assert own < 0.12 and own < other / 2


def test_dinov2_ranks_the_next_frame_first(pan, tmp_path):
    options = pairpick.BuildOptions(model="dinov2-small", rerank=False)
    pairpick.build_index(copy_of(pan.images, tmp_path / "images", 8), tmp_path / "index", options)
    assert all(frozenset(m[:2]) in pan.truth for m in pairpick.query(tmp_path / "index", k=1))


def own_graph(path, shape, body):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    onnx.save(onnx.parser.parse_model(f"{header} own (float[{shape}] x) => (y) {{ {body} }}"), path)
    return path


def test_a_users_own_graph_builds_and_answers(pan, tmp_path):
    pooling = "p = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x) y = Flatten(p)"
    graph = own_graph(tmp_path / "own.onnx", "1,3,24,32", pooling)
    found = embedding(tmp_path, Image.new("RGB", (64, 48), (255, 0, 51)), "--model", graph)
    np.testing.assert_allclose(found[::48] / found[0], (1, 0, 0.2), atol=1e-6)
    ok("build-index", pan.images, "-o", tmp_path / "pan", "--model", graph)
    assert pairpick.query(tmp_path / "pan", pan.images / "f05.jpg")[0].image == "f05.jpg"
    wrong = own_graph(tmp_path / "wrong.onnx", "1,5", "y = Identity(x)")
    assert "must take (batch, 3," in refused(
        "build-index", pan.images, "-o", tmp_path / "other", "--model", wrong
    )


def test_the_float_graph_of_a_gpu_finds_its_photos_among_8_bit_vectors(pan):
    model = find_network("dinov2-small").as_in(DESCRIPTION_VERSION)
    floats = runner.runner_for(replace(model, eight_bit=False), "cpu")
    photos = [Image.open(p).resize(floats.size, Image.BOX) for p in sorted(pan.images.iterdir())]
    vectors = floats.run(list(map(np.asarray, photos)))["embedding"]
    cosines = vectors @ read_index(pan.index).photos.column("embeddings").T
    assert (cosines.argmax(1) == np.arange(12)).all() and cosines.diagonal().min() > 0.9


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_weights_are_refused_and_never_run(pan, tmp_path, alexnet_weights):
    (tmp_path / "code.pth").write_bytes(pickle.dumps(Planted(tmp_path / "ran"), protocol=2))
    build = "build-index", pan.images, "-o", tmp_path / "index"
    assert "not a file of plain weights" in refused(*build, "--weights", tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()
    assert "does not hold resnet18 weights" in refused(*build, "--weights", alexnet_weights)
    assert "no weights file" in refused(*build, "--weights", tmp_path / "missing.pth")
    assert "two files" in refused(*build, "--model", "hybridcnn")
    assert "not a pairpick checkpoint" in refused(*build, "--model", alexnet_weights)
    ok(*build)
