"""HybridCNN: CaffeNet's layout, and Caffe's weights and mean files."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
from torch import Tensor, nn

from pairpick.core.errors import PairpickError
from pairpick.embedding.models import SIDE

# The fields of caffe.proto that hold weights: message -> (name, number, type), all read as lists.
_SCHEMA = {
    "Shape": [("dim", 1, "int64")],
    "Blob": [
        *((name, n, "int32") for n, name in enumerate(("num", "channels", "height", "width"), 1)),
        ("data", 5, "float"),
        ("shape", 7, "Shape"),
    ],
    "Layer": [("name", 1, "string"), ("blobs", 7, "Blob")],
    "OldestLayer": [("name", 1, "string"), ("blobs", 50, "Blob")],
    "OldLayer": [("layer", 1, "OldestLayer"), ("name", 4, "string"), ("blobs", 6, "Blob")],
    "Net": [("layers", 2, "OldLayer"), ("layer", 100, "Layer")],
}


class CaffeNet(nn.Sequential):
    """RGB in 0..1 to fc7, (batch, 4096)."""

    def __init__(self) -> None:
        def pool_and_normalise() -> nn.Module:
            return nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5, 1e-4, 0.75))

        layers: OrderedDict[str, nn.Module] = OrderedDict(
            input=_CaffeInput(),
            conv1=nn.Conv2d(3, 96, 11, stride=4),
            after1=pool_and_normalise(),
            conv2=nn.Conv2d(96, 256, 5, padding=2, groups=2),
            after2=pool_and_normalise(),
            conv3=nn.Conv2d(256, 384, 3, padding=1),
            after3=nn.ReLU(),
            conv4=nn.Conv2d(384, 384, 3, padding=1, groups=2),
            after4=nn.ReLU(),
            conv5=nn.Conv2d(384, 256, 3, padding=1, groups=2),
            after5=nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2), nn.Flatten()),
            fc6=nn.Linear(256 * 6 * 6, 4096),
            after6=nn.ReLU(),
            fc7=nn.Linear(4096, 4096),
            after7=nn.ReLU(),
        )
        super().__init__(layers)


class _CaffeInput(nn.Module):
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3, SIDE, SIDE))

    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1) * 255 - self.mean  # BGR, 0 to 255


def _parse(kind: str, path: str) -> Any:
    field_type = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    for name, fields in _SCHEMA.items():
        declared = schema.message_type.add(name=name)
        for field, number, holds in fields:
            added = declared.field.add(name=field, number=number, label=field_type.LABEL_REPEATED)
            if holds in _SCHEMA:
                added.type, added.type_name = field_type.TYPE_MESSAGE, f".{holds}"
            else:
                added.type = getattr(field_type, f"TYPE_{holds.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    reader = message_factory.GetMessageClass(pool.FindMessageTypeByName(kind))
    return reader.FromString(Path(path).read_bytes())


def _tensor(blob: Any) -> Tensor:
    old_shape = [*blob.num, *blob.channels, *blob.height, *blob.width]
    shape = list(blob.shape[0].dim) if blob.shape else old_shape
    return torch.from_numpy(np.array(blob.data, np.float32).reshape(shape))


def read_caffe(weights: str, mean: str) -> dict[str, Tensor]:
    """A state dict for CaffeNet."""
    try:
        net, mean_image = _parse("Net", weights), _tensor(_parse("Blob", mean)).squeeze(0)
        top, left = ((side - SIDE) // 2 for side in mean_image.shape[1:])
        tensors = {"input.mean": mean_image[:, top : top + SIDE, left : left + SIDE].clone()}
        for layer in (*net.layer, *net.layers, *(v0 for old in net.layers for v0 in old.layer)):
            if len(layer.blobs) == 2:
                name, (weight, bias) = layer.name[0], map(_tensor, layer.blobs)
                # Older files give every blob four axes.
                tensors[f"{name}.weight"] = weight.squeeze() if name[:2] == "fc" else weight
                tensors[f"{name}.bias"] = bias.flatten()
    except (message.DecodeError, ValueError, IndexError) as error:
        raise PairpickError(
            f"{weights} and {mean} are not a .caffemodel and its mean; give them in that order."
        ) from error
    return tensors
