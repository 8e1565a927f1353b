"""How many features a run samples, from which networks, and whether that is too much.

Everything here follows from the config and the size of the data, so all machines decide alike.

A draw is one untrained network, and a feature is the derivative of its outputs in one parameter. A
member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

from ntk_vs_finite.config import values
from ntk_vs_finite.training.observed import DataSize
from ntk_vs_finite.training.setup import TrainingSetup

GROUPS = 8  # The draws are split into this many groups, whose spread gives the limit's error.
DEFAULT_DRAWS = 32
ENSEMBLE_SIZE = 64  # This many infinitely wide networks stand for the infinite ensemble.

MAX_BYTES = 4e9  # The most memory that the features of one width may take.
MAX_OPERATIONS = 3e14  # The most floating-point operations in all steps: hours on a few cores.
_OPERATIONS_PER_ENTRY = 400  # An optimiser's update of one entry costs about this many operations.


@dataclasses.dataclass(frozen=True)
class SampleSize:
    """The size of a sample of features.

    Attributes:
      draws: The number of untrained networks, a multiple of `GROUPS`.
      per_draw: About how many features each of them gives.
    """

    draws: int
    per_draw: int

    @classmethod
    def for_run(cls, setup: TrainingSetup, size: DataSize, draws: int | None) -> Self:
        """Chooses the sample of a run, given the value of `infinite.draws`.

        The twins' noise falls as features^−½ and their distance from the members as width^−½, so
        the number of features grows with the width. Each group must also have more features than
        there are training targets to fit.
        """
        widest = max(map(values.last_width, setup.finite.widths))
        features = max(8192, 64 * widest, 2 * GROUPS * size.train * size.outputs)
        draws = GROUPS * math.ceil((draws or DEFAULT_DRAWS) / GROUPS)
        return cls(draws, math.ceil(features / DEFAULT_DRAWS))

    def why_too_large(self, setup: TrainingSetup, size: DataSize) -> str | None:
        """Returns why the run cannot afford this sample, as a clause, or None if it can."""
        features, points = self.draws * self.per_draw, size.train + size.test
        if (needed := 4 * points * size.outputs * features) > MAX_BYTES:
            return (
                f"the {features:,} sampled features that stand in for an infinitely wide network "
                f"would take {needed / 1e9:,.1f} GB at {points:,} points with {size.outputs} "
                f"output(s), and the most allowed is {MAX_BYTES / 1e9:g} GB; lower infinite.draws, "
                "or use fewer points in a new run"
            )
        finite, rows = setup.finite, size.train + (setup.recipe.batch_size or size.train)
        networks = 1 if setup.recipe.center else len(finite.widths) * finite.members + ENSEMBLE_SIZE
        # The limit is solved three times: from all draws, by groups, and from narrower draws.
        per_step = 3 * networks * features * (2 * rows * size.outputs + _OPERATIONS_PER_ENTRY)
        if finite.steps[-1] > (most_steps := int(MAX_OPERATIONS / per_step)):
            return (
                f"{finite.steps[-1]:,} steps of {networks:,} infinite network(s) on {features:,} "
                "sampled features would take too long; lower infinite.draws, or end finite.steps "
                f"at {most_steps:,} in a new run"
            )
        return None


def proportions(width: values.Width) -> tuple[float, ...]:
    """Returns each layer's width over the last one's, or `()` if all layers are equally wide."""
    if isinstance(width, int) or len(set(width)) == 1:
        return ()
    return tuple(layer / width[-1] for layer in width)


def multiplied(width: values.Width, factor: int) -> values.Width:
    """Returns an entry of `finite.widths` with every layer `factor` times as wide."""
    return factor * width if isinstance(width, int) else tuple(factor * layer for layer in width)


def narrower_width(widths: Sequence[values.Width]) -> values.Width:
    """Returns the width of the narrower draws, for trained widths of the same `proportions`.

    It is a multiple of a trained width, which any module accepts. The main draws are four times as
    wide: twice the widest trained network, or just as wide as a very wide one.
    """
    widest = max(map(values.last_width, widths))
    least = max(32, min(widest / 2, 512), widest / 4)
    candidates = (multiplied(w, math.ceil(least / values.last_width(w))) for w in widths)
    return min(candidates, key=values.last_width)
