"""HybridCNN from Caffe files that the test writes, byte by byte."""

import os
import subprocess
import sys

import numpy as np
import pytest
from commands import ok, refused
from pictures import mural, save

from pairpick.embedding.caffe import read_caffe
from pairpick.store.catalog import read_index

SHAPES = {
    "conv1": (96, 3, 11, 11),
    "conv2": (256, 48, 5, 5),
    "conv3": (384, 256, 3, 3),
    "conv4": (384, 192, 3, 3),
    "conv5": (256, 192, 3, 3),
    "fc6": (4096, 9216),
    "fc7": (4096, 4096),
}
CONVOLUTIONS = {
    "conv1": "stride: 4",
    "conv2": "pad: 2 group: 2",
    "conv3": "pad: 1",
    "conv4": "pad: 1 group: 2",
    "conv5": "pad: 1 group: 2",
}
OPENCV_READER = """
import sys, cv2, numpy
net = cv2.dnn.readNetFromCaffe(sys.argv[1], sys.argv[2])
net.setInput(numpy.load(sys.argv[3]))
numpy.save(sys.argv[3], net.forward())
"""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def blob(array, old=False):
    padded = (1, 1, 1, *array.shape)[-4:]
    old_shape = b"".join(field(number, side) for number, side in enumerate(padded, 1))
    shape = old_shape if old else field(7, field(1, b"".join(map(varint, array.shape))))
    return shape + field(5, array.astype("<f4").tobytes())


def caffemodel(layers, old=False):
    layer, name, blobs = (2, 4, 6) if old else (100, 1, 7)
    return b"".join(
        field(layer, field(name, key.encode()) + b"".join(field(blobs, blob(a, old)) for a in pair))
        for key, pair in layers.items()
    )


def prototxt():
    steps = []
    for name, shape in SHAPES.items():
        if name in CONVOLUTIONS:
            sizes = f"num_output: {shape[0]} kernel_size: {shape[2]} {CONVOLUTIONS[name]}"
            steps.append((name, "Convolution", f"convolution_param {{ {sizes} }}"))
        else:
            steps.append((name, "InnerProduct", "inner_product_param { num_output: 4096 }"))
        steps.append((f"relu_{name}", "ReLU", ""))
        if name in ("conv1", "conv2", "conv5"):
            steps.append((f"pool_{name}", "Pooling", "pooling_param { kernel_size: 3 stride: 2 }"))
        if name in ("conv1", "conv2"):
            steps.append(
                (f"lrn_{name}", "LRN", "lrn_param { local_size: 5 alpha: 1e-4 beta: .75 }")
            )
    bottoms = ["data", *(step[0] for step in steps)]
    return 'input: "data" input_shape { dim: [1, 3, 227, 227] }\n' + "\n".join(
        f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{name}" {settings} }}'
        for (name, kind, settings), bottom in zip(steps, bottoms, strict=False)
    )


@pytest.fixture
def mean(tmp_path):
    image = np.random.default_rng(1).uniform(90, 130, (1, 3, 256, 256)).astype(np.float32)
    (tmp_path / "mean.binaryproto").write_bytes(blob(image, old=True))
    return image[..., 14:241, 14:241]


@pytest.mark.parametrize("old", [False, True])
def test_old_and_new_layer_records_read_alike(tmp_path, mean, old):
    layers = {
        "conv1": (np.arange(24).reshape(2, 3, 2, 2), np.ones(2)),
        "fc6": (np.eye(3), np.ones(3)),
    }
    (tmp_path / "net").write_bytes(caffemodel(layers, old))
    tensors = read_caffe(tmp_path / "net", tmp_path / "mean.binaryproto")
    np.testing.assert_array_equal(tensors["input.mean"], mean[0], strict=True)
    for name, (weight, bias) in layers.items():
        assert tensors[f"{name}.weight"].tolist() == weight.tolist()
        assert tensors[f"{name}.bias"].tolist() == bias.tolist()


@pytest.mark.skipif("PAIRPICK_TEST_OPENCV4" not in os.environ, reason="needs OpenCV 4's reader")
@pytest.mark.slow
def test_hybridcnn_agrees_with_opencvs_caffe_reader(tmp_path, mean):
    random, photo = np.random.default_rng(0), mural(0, 227, 227)
    layers = {
        name: (
            random.standard_normal(shape, np.float32) * (2 / np.prod(shape[1:])) ** 0.5,
            random.standard_normal(shape[0], np.float32),
        )
        for name, shape in SHAPES.items()
    }
    files = [tmp_path / name for name in ("net.prototxt", "net.caffemodel", "values.npy")]
    files[0].write_text(prototxt())
    files[1].write_bytes(caffemodel(layers))
    np.save(files[2], np.ascontiguousarray(np.asarray(photo).transpose(2, 0, 1)[::-1] - mean))
    environment = os.environ | {"PYTHONPATH": os.environ["PAIRPICK_TEST_OPENCV4"]}
    subprocess.run([sys.executable, "-c", OPENCV_READER, *files], env=environment, check=True)
    theirs = np.load(files[2])[0]

    images = save(photo, tmp_path / "images" / "photo.png").parent
    build = "build-index", images, "-o", tmp_path / "index", "--model", "hybridcnn"
    weights = ["--weights", files[1]], ["--weights", tmp_path / "mean.binaryproto"]
    assert "in that order" in refused(*build, *weights[1], *weights[0])
    ok(*build, *weights[0], *weights[1], "--device", "cpu")
    ours = read_index(tmp_path / "index").photos.column("embeddings")[0]
    np.testing.assert_allclose(ours, theirs / np.linalg.norm(theirs), atol=1e-5)
