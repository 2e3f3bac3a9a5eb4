"""An index's network and its fitted fc7, as a checkpoint."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pairpick.core.edges import Edges
from pairpick.core.errors import PairpickError, warn
from pairpick.core.records import CONFIDENT
from pairpick.networks.models import CHECKPOINT, RESNETS, Model
from pairpick.photos.reading import PhotoFile, Wanted
from pairpick.retrieval.describing import Describer
from pairpick.retrieval.fitting import fit_fc7
from pairpick.runtime.helper import torch_helper
from pairpick.runtime.workers import start_workers
from pairpick.store.catalog import Index
from pairpick_index import Array

NEEDS_RESNET = "Only a ResNet's fitted fc7 fits in a checkpoint; build with --model resnet18."
SAMPLED_PAIRS = 2000  # their photos are embedded again; more fit a little better, and take longer


def save_fitted(index: Index, model: Model, path: Path) -> None:
    fc7 = _fc7_for_floats(index, model) if model.eight_bit else index.fc7
    torch_helper().call(_save, model, fc7, path)


def _fc7_for_floats(index: Index, model: Model) -> Array:
    """A checkpoint runs in floats, after which an fc7 fitted on 8 bits can be worse than none."""
    confident = index.candidates.take(index.candidates.check >= CONFIDENT)
    pairs, step = Edges(confident.a, confident.b), 1 + len(confident) // SAMPLED_PAIRS
    sample, root = np.union1d(pairs.a[::step], pairs.b[::step]), Path(index.manifest.images)
    rows, embeddings = np.full(len(index.photos), -1), list[Array]()
    with start_workers() as workers:
        wanted = Wanted(index.manifest.description, features=False)
        describer = Describer(replace(model, eight_bit=False), "cpu", wanted, workers)
        files = [PhotoFile(root / index.photos.names[photo]) for photo in sample]
        for photo, reading in zip(sample, describer.readings(files), strict=True):
            if reading.record and reading.record.embedding is not None:
                rows[photo] = len(embeddings)
                embeddings.append(reading.record.embedding)
    pairs = Edges(rows[pairs.a], rows[pairs.b])
    matching = pairs.take(np.minimum(*pairs) >= 0)
    if (fc7 := fit_fc7(np.array(embeddings), np.arange(len(embeddings)), matching)).size:
        return fc7
    warn(f"Too few of the photos are still in {root}; with them, the checkpoint would rank better.")
    return index.fc7


def _save(model: Model, fc7: Array, path: Path) -> None:
    """Runs in the helper. `fc7` is (the model's width, its own), and follows the model."""
    import torch

    from pairpick.lab.training.fc7 import Fc7Network, Layout, load_network, save_network
    from pairpick.lab.training.networks import pretrained

    layer = torch.tensor(fc7.T)
    if model.name == CHECKPOINT:
        network = load_network(Path(model.files[0]))
        if network.name not in RESNETS:  # their fc7 ends in a ReLU, so two layers are not one
            raise PairpickError(NEEDS_RESNET)
        weight, bias = layer @ network.fc7.weight, layer @ network.fc7.bias
        network.layout = replace(network.layout, unit=True)
    else:
        layout = Layout(model.name, unit=True, turns=1, stages=model.staged)
        network = Fc7Network(layout, pretrained(model).trunk)
        # A checkpoint's stages end with the fourth, which a staged model leaves out.
        weight = torch.nn.functional.pad(layer, (0, network.fc7.in_features - layer.shape[1]))
        bias = torch.zeros(len(layer))
    with torch.no_grad():  # the format's fc7 is wider, and zeros change no distance
        network.fc7.weight.zero_()[: len(layer)] = weight
        network.fc7.bias.zero_()[: len(layer)] = bias
    save_network(network, path, training={"recipe": "fitted on an index"})
