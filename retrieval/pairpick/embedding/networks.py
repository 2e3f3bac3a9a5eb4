"""The table of networks, and finding the one that a name, a file or an index stands for."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoints import FITTED, checkpoint_facts, read_checkpoint
from pairpick.embedding.fetching import WeightsSource, digest_of, keep, published_weights
from pairpick_index import Array

DEFAULT_NETWORK = "dinov2-small"
# This network finds pairs for SIFT as well as the default does, in a sixth of the time on a CPU.
QUICK_NETWORK = "resnet18"
CHECKPOINT = "checkpoint"
OWN_GRAPH = "onnx"  # the user's own network
OWN_DESCRIPTORS = "descriptors"  # no network: the user gives a vector for each photo
SIDE = 227
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours
# A *staged* ResNet pools these of its four stages, each by GeM with p = 3. Running the last stage
# too would take a third more time, and finds no more pairs.
STAGES = (2, 3)
# Only the published ResNet-18 weights run staged, and only from this description version on.
STAGED_ID, STAGED_FROM = "resnet18:eb0ee361009c9c9e", 3


@dataclass(frozen=True)
class Spec:
    """All that pairpick knows of one model."""

    family: str  # of its layers
    source: WeightsSource | None = None  # of its published weights
    files: int = 1  # how many files the weights are
    side: int = SIDE  # of its input, in pixels
    trainable: bool = True


NETWORKS = {
    "resnet18": Spec(
        "resnet",
        WeightsSource(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
    ),
    "resnet50": Spec(
        "resnet",
        WeightsSource(
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        ),
    ),
    "dinov2-small": Spec(
        "dinov2",
        WeightsSource(
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        ),
        side=224,
        trainable=False,
    ),
    "alexnet": Spec(
        "alexnet",
        WeightsSource(
            sha256="7be5be79", url="https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
        ),
    ),
    # MIT Places' .caffemodel, then its mean file.
    "hybridcnn": Spec("caffenet", files=2),
}
RESNETS = [name for name, spec in NETWORKS.items() if spec.family == "resnet"]
TRAINABLE = [name for name, spec in NETWORKS.items() if spec.trainable]


@dataclass(frozen=True)
class Network:
    name: str  # a key of NETWORKS, or a kind of user's file
    files: tuple[str, ...]  # absolute paths
    id: str  # Equal ids give equal embeddings, within one description version.
    published: bool  # the files are the publisher's, so any machine can fetch them
    external_id: str = ""  # a digest of the files beside an ONNX graph that hold its weights
    staged: bool = False
    eight_bit: bool = False
    gives_patches: bool = False
    # For a checkpoint that holds only pooling and fc7, the backbone network that runs before them.
    trunk: "Network | None" = None

    @property
    def side(self) -> int:
        return SIDE if self.gives_patches else self.spec.side

    @property
    def spec(self) -> Spec:
        return NETWORKS.get(self.name, Spec(self.name))

    def as_in(self, description: int, patches: bool = True) -> "Network":
        """Returns the network as an index of that description version runs it.

        An older index may run DINOv2 without `patches`.
        """
        if self.trunk:
            return replace(self, gives_patches=self.trunk.gives_patches)
        staged = self.id == STAGED_ID and description >= STAGED_FROM
        patches &= self.spec.family == "dinov2"
        return replace(self, staged=staged, eight_bit=staged or patches, gives_patches=patches)


def as_input(photos: Sequence[Array]) -> Array:
    """Stacks (height, width, 3) uint8 pictures into a graph's input: NCHW floats from 0 to 1."""
    return np.stack(photos).transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255)


def find_network(model: str, weights: Sequence[Path] = ()) -> Network:
    """Finds the network for a name or a file's path, and downloads its weights at first use.

    A published file among `weights` does not choose the network: it only replaces the download.
    """
    weights = own_weights(weights)
    if model not in NETWORKS:
        if not Path(model).is_file():
            raise PairpickError(
                f"Unknown model {model!r}; choose one of {', '.join(NETWORKS)}, or give the path "
                "of an .onnx file, or of a checkpoint from `pairpick train`."
            )
        if weights:
            raise PairpickError(f"{model} holds its own weights; leave out --weights.")
        model, weights = OWN_GRAPH if model.lower().endswith(".onnx") else CHECKPOINT, [Path(model)]
    elif NETWORKS[model].files == 2 and len(weights) != 2:
        raise PairpickError(
            f"{model} needs MIT Places' two files: --weights NET.caffemodel "
            "--weights MEAN.binaryproto."
        )
    elif len(weights) > NETWORKS[model].files:
        raise PairpickError(f"{model} has one weights file; give --weights once.")
    source = NETWORKS[model].source if model in NETWORKS else None
    files = list(weights) or ([published_weights(model, source)] if source else [])
    paths = tuple(str(file.absolute()) for file in files)
    external = _joint_digest(_external_data(files[0])) if model == OWN_GRAPH else ""
    found = Network(model, paths, f"{model}:{_joint_digest(files)}", not weights, external)
    return replace(found, trunk=_trunk_of(files[0])) if model == CHECKPOINT else found


def _trunk_of(checkpoint: Path) -> Network | None:
    """Returns the backbone that a checkpoint of pooling and fc7 was trained on.

    Returns None for a checkpoint of a whole network, and for any other file, which is refused
    later.
    """
    if (facts := checkpoint_facts(checkpoint)).get("kind") != FITTED:
        return None
    _, facts = read_checkpoint(checkpoint, FITTED)
    trunk = recall_network(facts["trunk"], facts["trunk_weights"])
    if trunk.id != facts["trunk_id"]:
        raise PairpickError(
            f"{checkpoint} was trained on other weights than {trunk.files[0]} has now; put those "
            "back, or train it again."
        )
    return trunk.as_in(facts["description"], facts["patches"])


def own_weights(weights: Sequence[Path]) -> list[Path]:
    """Returns the files that are not published weights.

    The published ones are copied into the cache, so that every later command has them.
    """
    own = []
    for file in weights:
        if not file.is_file():
            raise PairpickError(f"There is no weights file {file}; check the path.")
        sources = (spec.source for spec in NETWORKS.values() if spec.source)
        if source := next((s for s in sources if digest_of(file).startswith(s.sha256)), None):
            keep(file, source)
        else:
            own.append(file)
    return own


def _joint_digest(files: Sequence[Path]) -> str:
    digests = b"".join(bytes.fromhex(digest_of(file)) for file in files)
    return hashlib.sha256(digests).hexdigest()[:16] if files else ""


def _external_data(graph: Path) -> list[Path]:
    """Returns the files that hold an ONNX graph's external weights.

    An unreadable graph gives none here, and is refused when its session starts.
    """
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensors = onnx.load(graph, load_external_data=False).graph.initializer
    except DecodeError:
        return []
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    return [path for name in sorted(names) if (path := graph.parent / name).is_file()]


def recall_network(name: str, files: Sequence[str | Path]) -> Network:
    """Finds the network that an index or a task names. No `files` means the published weights."""
    flag = "--weights" if name in NETWORKS else "--model"
    for file in files:
        if not Path(file).is_file():
            raise PairpickError(
                f"The index was made with the weights in {file}, which is gone; put it back, or "
                f"run `pairpick build-index` with its new path as {flag}."
            )
    if name not in NETWORKS:
        return find_network(str(Path(files[0]).absolute()))
    return find_network(name, [Path(file) for file in files])
