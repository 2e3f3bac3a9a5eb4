"""Checkpoints that hold a fitted fc7, and name the network that it follows."""

from pathlib import Path
from typing import Any

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoints import (
    FITTED,
    Layers,
    checkpoint_facts,
    layer_tensors,
    write_checkpoint,
)
from pairpick.embedding.networks import OWN_DESCRIPTORS, Network, recall_network
from pairpick.store.catalog import Index


def save_layers(
    path: Path, trunk: Network, description: int, layers: Layers, training: dict[str, Any]
) -> None:
    if str(path.absolute()) in trunk.files:
        raise PairpickError(f"{path} holds the network that fc7 follows; write to another file.")
    write_checkpoint(
        path,
        FITTED,
        layer_tensors(layers),
        trunk=trunk.name,
        trunk_id=trunk.id,
        trunk_weights=[] if trunk.published else list(trunk.files),
        description=description,
        patches=trunk.gives_patches,
        training=training,
    )


def save_fitted(index: Index, path: Path) -> None:
    """Saves what an index has fitted on its own photos as a checkpoint."""
    manifest, folder = index.manifest, index.photos.folder
    if manifest.model == OWN_DESCRIPTORS:
        raise PairpickError(f"The index {folder} has no network; build one without --descriptors.")
    if not (index.fc7.size and manifest.rerank):
        raise PairpickError(
            f"The index {folder} has no fitted fc7; run `build-index --recompute --rerank` on "
            "it, with at least 20 pairs of photos that overlap."
        )
    network, description = recall_network(manifest.model, manifest.weights), manifest.description
    if not manifest.is_of(network.id, network.external_id):
        raise PairpickError(f"The weights of {folder} have changed; build it with --overwrite.")
    if network.trunk:
        description = checkpoint_facts(Path(network.files[0]))["description"]
    trunk = network.trunk or network.as_in(description, manifest.patches)
    save_layers(
        path,
        trunk,
        description,
        Layers(index.pooling, index.fc7, index.calibration),
        {"index": str(folder.name)},
    )
