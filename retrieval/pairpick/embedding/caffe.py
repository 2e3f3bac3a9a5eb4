"""Read HybridCNN from Caffe's weights and mean files."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from pairpick.core.errors import PairpickError
from pairpick.embedding.networks import SIDE
from pairpick_index import Array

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


def _tensor(blob: Any) -> Array:
    old_shape = [*blob.num, *blob.channels, *blob.height, *blob.width]
    shape = list(blob.shape[0].dim) if blob.shape else old_shape
    return np.array(blob.data, np.float32).reshape(shape)


def read_caffe(weights: str, mean: str) -> dict[str, Array]:
    """Returns the tensors by their layers' names, with the mean picture as `input.mean`."""
    try:
        net, mean_image = _parse("Net", weights), _tensor(_parse("Blob", mean)).squeeze(0)
        top, left = ((side - SIDE) // 2 for side in mean_image.shape[1:])
        tensors = {"input.mean": mean_image[:, top : top + SIDE, left : left + SIDE].copy()}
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
