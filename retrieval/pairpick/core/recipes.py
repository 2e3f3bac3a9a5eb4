"""The settings of a training run. Loads no torch."""

from dataclasses import dataclass, replace
from typing import Any

from pairpick.core.errors import require_choice

OPTIMISERS = ("adadelta", "adam")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's. Each field is the `train` flag of the same name."""

    # Whether to fit only fc7, in closed form. No other field then applies.
    closed_form: bool = False
    epochs: int = 10
    optimiser: str = "adadelta"
    fc7_rate: float = 1e-5
    trunk_rate: float = 1e-6
    negatives: float = 1.5  # negative pairs for each positive pair
    # The contrastive loss's margin. None means twice the mean embedding distance of the training
    # pairs before training.
    margin: float | None = None
    batch: int = 16  # pairs drawn in each step
    max_positives: int | None = None  # the most positive pairs to take from each scene
    validation: float = 0.15  # the share of each scene's photos held out for validation
    unit: bool = False  # take distances between unit vectors

    def __post_init__(self) -> None:
        require_choice("optimiser", self.optimiser, OPTIMISERS)

    @staticmethod
    def named(name: str, **changes: Any) -> "Recipe":
        """The recipe `tuned` or `paper`, with some fields changed."""
        require_choice("recipe", name, RECIPES)
        return replace(RECIPES[name], **changes)


RECIPES = {"tuned": Recipe(closed_form=True), "paper": Recipe()}
