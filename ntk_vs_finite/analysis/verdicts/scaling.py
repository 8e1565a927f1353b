"""Judges each parameter tensor: does its own part in training keep its size as the width grows?

Under μP every tensor's effect has an exponent of 0 in width. In the kernel regime the read-out's
has 0, and the others have −½ or less. `scaling.csv` names the tensors that depart from the pattern.

A tensor's effect is how far its own update moves the hidden layer that it feeds, or the outputs.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import pandas as pd

from ntk_vs_finite.analysis.tables.effects import TensorEffect
from ntk_vs_finite.analysis.verdicts.regimes import FEATURES, KERNEL
from ntk_vs_finite.width_fits.trends import Exponent

COLUMNS = [
    "weight_variance",
    "tensor",
    "gradient_exponent",
    "update_exponent",
    "layer",
    "effect_exponent",
    "effect_low",
    "effect_high",
    "pattern",
    "expected_exponent",
    "verdict",
    "rate_exponent",
]


@dataclasses.dataclass(frozen=True)
class CoordinateCheck:
    """The evidence on every tensor at one weight variance, and the verdicts that follow.

    Attributes:
      tensors: Each tensor's measured exponents.
      intended: The regime that the parameterisation is meant to give, `FEATURES` or `KERNEL`. If it
        is None, the tensors are held to whichever pattern they fit better.
      rate_follows_curvature: Whether each width took its rate from its own initial curvature.
      mean_error: The exponent of width in the mean over the training set of the initial `∂loss/∂z`.
    """

    tensors: Sequence[TensorEffect]
    intended: str | None = None
    rate_follows_curvature: bool = False
    mean_error: Exponent = Exponent()

    @functools.cached_property
    def pattern(self) -> str:
        """The regime whose pattern the tensors are held to.

        An exponent far from both 0 and −½ is a mistake under either, so it decides only a tie.
        """
        if self.intended:
            return self.intended
        hidden = [t.exponent.value - self._passing_growth for t in self._judged if t.layer]
        level, halved = (sum(abs(value - b) < 0.25 for value in hidden) for b in (0, -0.5))
        if level or halved:
            return FEATURES if level >= halved else KERNEL
        return FEATURES if sum(hidden) > 0 else KERNEL

    def table(self, weight_variance: float, measured: pd.DataFrame | None = None) -> pd.DataFrame:
        """Returns the rows of `scaling.csv`.

        Args:
          weight_variance: The σw² that the rows are labelled with.
          measured: The `gradient_exponent` and `update_exponent` of each `tensor`, if the run
            measured them in order to rescale its networks.
        """
        rows = pd.DataFrame(map(self._row, self.tensors))
        if measured is not None:
            rows = rows.merge(measured, on="tensor", how="left")
        rows = rows.assign(weight_variance=weight_variance, pattern=self.pattern)
        return rows.reindex(columns=COLUMNS)

    def _row(self, tensor: TensorEffect) -> dict[str, object]:
        row: dict[str, object] = {"tensor": tensor.name, "layer": tensor.layer or None}
        if not tensor.has_gradient:
            return row | {"verdict": "no gradient"}
        if not tensor.moves:
            return row | {"verdict": "not updated"}
        verdict = "amplifies" if self._amplifies(tensor) else self._verdict(tensor)
        if verdict in ("dies", "grows"):  # The exponents of theory are multiples of ½.
            row["rate_exponent"] = -round(2 * self._departure(tensor).value) / 2
        names = ("effect_exponent", "effect_low", "effect_high")
        row |= dict(zip(names, tensor.exponent, strict=True))
        return row | {"expected_exponent": self._expected(tensor), "verdict": verdict}

    def _verdict(self, tensor: TensorEffect) -> str:
        departure = self._departure(tensor)
        if math.isnan(departure.value):
            return "overflows" if tensor.overflows else "too few widths"
        if departure.grows:
            return "grows"
        if self._expected(tensor) < 0:  # It may also fall faster than expected.
            return "sound" if departure.holds or departure.high <= 0.25 else "unclear"
        if departure.value < 0 and not departure.holds and self._only_its_noise_falls(tensor):
            return "sound"
        if departure.falls:
            return "fades" if self._may_fade(tensor) else "dies"
        return "sound" if departure.holds else "unclear"

    def _expected(self, tensor: TensorEffect) -> float:
        return -0.5 if self.pattern == KERNEL and tensor.layer else 0.0

    def _departure(self, tensor: TensorEffect) -> Exponent:
        """Returns the tensor's exponent less the expected one."""
        return _less(tensor.exponent, self._expected(tensor) + self._passing_growth)

    @functools.cached_property
    def _judged(self) -> list[TensorEffect]:
        return [t for t in self.tensors if t.has_gradient and not math.isnan(t.exponent.value)]

    @functools.cached_property
    def _read_out(self) -> list[TensorEffect]:
        """The tensors after the last hidden layer whose size grows with width."""
        return [tensor for tensor in self._judged if tensor.widens and not tensor.layer]

    @functools.cached_property
    def _passing_growth(self) -> float:
        """The exponent by which all effects grow at these widths, but will not in wider networks.

        A rate that follows the curvature falls only once the read-out's share of the kernel has
        overtaken the input layer's. From then on the read-out's effect is level.
        """
        if self.intended or not self.rate_follows_curvature:
            return 0.0
        return max([0.0, *(tensor.exponent.value for tensor in self._read_out)])

    def _only_its_noise_falls(self, tensor: TensorEffect) -> bool:
        """Whether a tensor after the last hidden layer moves the outputs to the targets as before.

        Under μP the random read-out turns such a tensor's update into noise on every output as
        well. That falls as width^−½, and outweighs the rest while the outputs are as many as the
        neurons, as in a language model.
        """
        return self.pattern == FEATURES and not tensor.layer and tensor.to_targets.holds

    def _may_fade(self, tensor: TensorEffect) -> bool:
        """Whether it is ordinary that this tensor's effect falls, although 0 is expected."""
        if tensor.layer:
            return False
        # With standard layers the read-out's weights come to outweigh its bias in the kernel.
        if self.pattern == KERNEL and any(not self._departure(t).falls for t in self._read_out):
            return True
        # The read-out's bias learns the mean error, which centred targets leave ever less of.
        beyond_error = tensor.exponent.high - self.mean_error.value
        return not tensor.widens and self.mean_error.value < 0 and beyond_error >= -0.25

    def _amplifies(self, tensor: TensorEffect) -> bool:
        """Whether this is a read-out so large that sound layers move the outputs ever further."""
        if self.pattern != FEATURES or tensor not in self._read_out:
            return False
        sound = [t for t in self._judged if t.layer and self._verdict(t) == "sound"]
        growing = sum(_less(t.on_outputs, self._passing_growth).likely_grows for t in sound)
        return self._verdict(tensor) not in ("dies", "grows") and growing > len(sound) / 2


def _less(exponent: Exponent, amount: float) -> Exponent:
    return Exponent(*(bound - amount for bound in exponent))
