"""The settings of a training run. Loads no torch."""

from dataclasses import dataclass, replace
from typing import Any

from pairpick.core.errors import require_choice

OPTIMISERS = ("adadelta", "adam")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's. Each field is the `train` flag of the same name."""

    epochs: int = 10
    optimiser: str = "adadelta"
    fc7_rate: float = 1e-5
    trunk_rate: float = 1e-6
    negatives: float = 1.5  # for each positive
    margin: float | None = None  # None is twice the mean D of the training pairs at the start
    batch: int = 16  # pairs drawn a step
    max_positives: int | None = None  # a scene
    validation: float = 0.15  # share of each scene's photos
    unit: bool = False
    turns: int = 1
    stages: bool = False
    whiten: bool = False  # start fc7 as a whitening by matching pairs and warped views
    freeze: bool = False  # train only fc7 and a ResNet's last block
    warp: bool = False  # show warped, turned and relit views
    mine: bool = False  # take each batch's hardest negatives, not random ones

    def __post_init__(self) -> None:
        require_choice("optimiser", self.optimiser, OPTIMISERS)

    @staticmethod
    def named(name: str, **changes: Any) -> "Recipe":
        """The recipe `paper` or `tuned`, with some fields changed."""
        require_choice("recipe", name, RECIPES)
        return replace(RECIPES[name], **changes)


RECIPES = {
    "paper": Recipe(),
    "tuned": Recipe(
        epochs=3,
        optimiser="adam",
        fc7_rate=1e-5,  # at 1e-4, three epochs on half a scene undo half of what whitening gains
        trunk_rate=1e-5,
        unit=True,
        turns=4,
        stages=True,
        whiten=True,
        freeze=True,
        warp=True,
        mine=True,
    ),
}
