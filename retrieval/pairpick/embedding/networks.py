"""Each model as a torch module: (batch, 3, side, side) RGB in 0..1, to one vector a photo."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pairpick.embedding.dinov2 import Dinov2
from pairpick.embedding.models import DEVIATION, MEAN, MODELS
from pairpick.embedding.resnet import ResNet
from pairpick.embedding.weights import fill, read_tensors


class Network(nn.Module):
    """`unit` says whether distances are taken between unit vectors or raw ones."""

    def __init__(self, name: str, trunk: nn.Module, unit: bool = True) -> None:
        super().__init__()
        self.name, self.trunk, self.unit = name, trunk, unit

    def standardise(self, images: Tensor) -> Tensor:
        if MODELS[self.name].family == "caffenet":  # it has an input layer of its own
            return images
        mean, deviation = images.new_tensor([MEAN, DEVIATION])
        return (images - mean[:, None, None]) / deviation[:, None, None]

    def raw(self, images: Tensor) -> Tensor:
        return self.trunk(self.standardise(images))

    def forward(self, images: Tensor) -> Tensor:
        vectors = self.raw(images).float()
        return functional.normalize(vectors) if self.unit else vectors


def as_images(pixels: Tensor) -> Tensor:
    """(batch, side, side, 3) uint8 as a network's input. The memory stays channels-last."""
    return pixels.permute(0, 3, 1, 2) / 255


def _alexnet(name: str) -> nn.Module:
    import torchvision

    trunk = torchvision.models.alexnet(dropout=0.0)
    trunk.classifier = trunk.classifier[:-1]  # up to fc7 and its ReLU
    return trunk


def _caffenet(name: str) -> nn.Module:
    from pairpick.embedding.caffe import CaffeNet

    return CaffeNet()


TRUNKS: dict[str, Callable[[str], nn.Module]] = {
    "resnet": ResNet,
    "alexnet": _alexnet,
    "caffenet": _caffenet,
    "dinov2": lambda name: Dinov2(),
}


def empty_trunk(name: str) -> nn.Module:
    """A model without its classifier. Its weights take no memory until they are filled in."""
    with torch.device("meta"):
        return TRUNKS[MODELS[name].family](name)


def pretrained(name: str, files: Sequence[str]) -> Network:
    if MODELS[name].family == "caffenet":
        from pairpick.embedding.caffe import read_caffe

        tensors = read_caffe(*files)
    else:
        tensors = read_tensors(files[0])
    trunk = empty_trunk(name)
    fill(trunk, tensors, files[0], name)
    return Network(name, trunk).eval()


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution declared before it, for inference."""
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
