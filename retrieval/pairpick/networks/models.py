"""The table of models, and finding each one's weights."""

import errno
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.runtime.helper import torch_helper
from pairpick_index import Array

DEFAULT_MODEL = "resnet18"
CHECKPOINT = "checkpoint"
OWN_GRAPH = "onnx"  # the user's own network
OWN_DESCRIPTORS = "descriptors"  # no network: the user gives a vector for each photo
SIDE = 227
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours
# A staged model pools these of a ResNet's four stages, by the cube root of the mean cube. The last
# stage would take a third more time, and finds no more pairs.
STAGES = (2, 3)
STAGED_ID, STAGED_FROM = "resnet18:eb0ee361009c9c9e", 3  # the published weights; a description
_DISK_ERRORS = (
    errno.EACCES,
    errno.EPERM,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EROFS,
    errno.ENOSPC,
)


@dataclass(frozen=True)
class Spec:
    """All that pairpick knows of one model."""

    family: str  # of its layers
    repository: str = ""  # on huggingface.co, at a fixed revision so that indexes stay valid
    revision: str = ""
    url: str = ""  # for weights that are not there
    files: int = 1  # how many files the weights are
    side: int = SIDE  # of its input, in pixels
    trainable: bool = True


MODELS = {
    "resnet18": Spec("resnet", "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": Spec("resnet", "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "dinov2-small": Spec(
        "dinov2",
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        side=224,
        trainable=False,
    ),
    "alexnet": Spec("alexnet", url="https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"),
    # MIT Places' .caffemodel, then its mean file.
    "hybridcnn": Spec("caffenet", files=2),
}
RESNETS = [name for name, spec in MODELS.items() if spec.family == "resnet"]
TRAINABLE = [name for name, spec in MODELS.items() if spec.trainable]


@dataclass(frozen=True)
class Model:
    name: str  # a key of MODELS, or a kind of user's file
    files: tuple[str, ...]  # absolute paths
    id: str  # equal ids give equal embeddings, within one description
    published: bool  # the files are the publisher's, so any machine can fetch them
    staged: bool = False
    eight_bit: bool = False
    for_patches: bool = False

    @property
    def side(self) -> int:
        return SIDE if self.for_patches else self.spec.side

    @property
    def spec(self) -> Spec:
        return MODELS.get(self.name, Spec(self.name))

    def as_in(self, description: int) -> "Model":
        """As an index of that description runs it."""
        staged = self.id == STAGED_ID and description >= STAGED_FROM
        return replace(self, staged=staged, eight_bit=staged)


def as_input(photos: Sequence[Array]) -> Array:
    """(height, width, 3) uint8 pictures, as every graph takes them."""
    return np.stack(photos).transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255)


def find_model(model: str, weights: Sequence[Path] = ()) -> Model:
    """`model` is a name or a file's path. Downloads the weights at first use."""
    if model not in MODELS:
        if not Path(model).is_file():
            raise PairpickError(
                f"Unknown model {model!r}; choose one of {', '.join(MODELS)}, or give the path of "
                "an .onnx file, or of a checkpoint from `pairpick train`."
            )
        if weights:
            raise PairpickError(f"{model} holds its own weights; leave out --weights.")
        model, weights = OWN_GRAPH if model.lower().endswith(".onnx") else CHECKPOINT, [Path(model)]
    elif MODELS[model].files == 2 and len(weights) != 2:
        raise PairpickError(
            f"{model} needs MIT Places' two files: --weights NET.caffemodel "
            "--weights MEAN.binaryproto."
        )
    elif len(weights) > MODELS[model].files:
        raise PairpickError(f"{model} has one weights file; give --weights once.")
    files = list(weights) or [_download(model)]
    digest = hashlib.sha256()
    for file in files:
        if not file.is_file():
            raise PairpickError(f"There is no weights file {file}; check the path.")
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    paths = tuple(str(file.absolute()) for file in files)
    return Model(model, paths, f"{model}:{digest.hexdigest()[:16]}", published=not weights)


def patch_model() -> Model:
    """The network whose patches find a place where SIFT fails."""
    return replace(find_model("dinov2-small"), eight_bit=True, for_patches=True)


def recall_model(name: str, files: Sequence[str | Path]) -> Model:
    """The model that an index or a task names. No files means the publisher's."""
    for file in files:
        if not Path(file).is_file():
            raise PairpickError(
                f"The index was made with the weights in {file}, which is gone; give its new "
                "path with --weights."
            )
    if name not in MODELS:
        return find_model(str(Path(files[0]).absolute()))
    return find_model(name, [Path(file) for file in files])


def _download(model: str) -> Path:
    source = MODELS[model]
    try:
        return _from_hub(source) if source.repository else _from_url(source.url)
    except PairpickError:
        raise
    except Exception as error:  # each layer of the network stack has errors of its own
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise PairpickError(
                f"Cannot keep the {model} weights in {error.filename or 'the cache'}: "
                f"{error.strerror}. "
                f"Set {'HF_HOME' if source.repository else 'TORCH_HOME'} to a writable folder."
            ) from error
        raise PairpickError(
            f"The {model} weights are not cached and can't be downloaded from "
            f"{source.url or 'huggingface.co/' + source.repository}; connect to the network once, "
            "or pass --weights FILE."
        ) from error


def _from_hub(source: Spec) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    wanted = source.repository, "model.safetensors"
    # Asked first, since merely setting up a connection takes a tenth of a small run.
    if isinstance(cached := try_to_load_from_cache(*wanted, revision=source.revision), str):
        return Path(cached)
    # Its warnings and retries would bury the one line that says what to do.
    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(*wanted, revision=source.revision))
    finally:
        log.setLevel(level)


def _from_url(url: str) -> Path:
    return torch_helper().call(_into_torchs_cache, url)


def _into_torchs_cache(url: str) -> Path:
    """Where torchvision may have put the file already."""
    import torch

    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        digest = path.stem.rpartition("-")[2]
        torch.hub.download_url_to_file(url, str(path), hash_prefix=digest, progress=False)
    return path
