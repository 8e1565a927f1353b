"""The measurements from which `regimes` decides what networks become as they widen.

Most are exponents of width: of the outputs' move in the first update, and of each hidden layer's
drift, which is how far its activations have moved, relative to their initial size. The time τ is
the sum of the learning rates so far.
"""

import dataclasses
import functools

import pandas as pd

from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.series import WidthSeries
from ntk_vs_finite.width_fits.trends import Exponent

# The rounding error of float32 outputs, as a share of their distance from the targets.
ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class RegimeEvidence:
    """The measurements that decide the regime at one weight variance.

    Attributes:
      results: The rows of `results.csv`.
      first_steps: The rows of `first_steps.csv`, which may be empty.
      training: The rows of `widths.csv`, which may be empty.
      members: The size of each ensemble.
    """

    results: pd.DataFrame
    first_steps: pd.DataFrame
    training: pd.DataFrame
    members: int

    @functools.cached_property
    def output(self) -> Exponent:
        """The exponent of width in the outputs' move in the first update.

        Widths that are compared at one τ have had the same training time whatever their rates. So
        if the move per unit of time falls with width, that exponent is the one that counts.

        Under μP the random read-out adds noise to the move of every output. It falls as width^−½,
        and outweighs the rest while the outputs are as many as the neurons, as in a language model.
        So where the drift does not shrink, the move along the targets is the one that counts.
        """
        whole = self.whole_move
        if whole.value < 0 and not whole.holds and (self.features.holds or self.features.value > 0):
            first = self.first_steps[self.first_steps.step.isin(self.first_moves.step)]
            rows = first[first.quantity == "move_to_targets"]
            if (to_targets := self._move_exponent(rows)).low <= 0.25:
                return to_targets
        return whole

    @functools.cached_property
    def whole_move(self) -> Exponent:
        """The exponent of width in that move as a whole, in whichever direction it goes."""
        return self._move_exponent(self.first_moves)

    def _move_exponent(self, moves: pd.DataFrame) -> Exponent:
        moves = moves.dropna(subset="value")
        if len(moves) and self.results.tau.notna().any():
            training = self.training.set_index("width")
            rates = moves.width.map(training.learning_rate * training.get("clock", 1))
            speeds = moves.assign(value=moves.value / rates, stderr=moves.stderr / rates)
            if (speed := self.exponent(speeds)).falls:
                return speed
        return self.exponent(moves)

    @functools.cached_property
    def features(self) -> Exponent:
        """The exponent of width in the last hidden layer's drift at the end of training."""
        return self.exponent(self.last_layer_drifts)

    @functools.cached_property
    def distance(self) -> Exponent:
        """The exponent of width in the test outputs' distance from training with a fixed kernel."""
        return self.exponent(self.final_distances)

    def keeps_moving(self, layer: int, drift: Exponent) -> bool:
        """Whether a layer whose final drift has this exponent moves alike in all wide networks.

        Narrow networks take noisier steps, which add up to less. Their drift then rises towards its
        limit from below, more slowly than width^½, although the first update's is already level.
        """
        first = self.layer_exponents("feature_drift", self.first_moves.step.min()).get(layer)
        rises_gently = drift.value > 0 and drift.high < 0.5
        return drift.holds or (rises_gently and first is not None and first.holds)

    def decay_may_explain_drift(self) -> bool:
        """Whether weight decay alone could account for over a tenth of some layer's drift.

        This is False if the drift beyond decay was measured. Otherwise each layer up to the
        measured one may have shrunk by `decay_share`.
        """
        if self.drift_quantity == "learned_drift" or "decay_share" not in self.training:
            return False
        shares = self.drifts.width.map(self.training.set_index("width").decay_share)
        return not (self.drifts.layer.astype(float) * shares <= 0.1 * self.drifts.value).all()

    def exponent(self, rows: pd.DataFrame) -> Exponent:
        """Fits a power of the width to rows that have a `width`, a `value` and a `stderr`."""
        return trends.fit(WidthSeries.from_rows(rows, self.members))

    def final_rows(self, ensemble: str, quantity: str, split: str = "train") -> pd.DataFrame:
        """Returns a quantity's rows at the last time that three widths reached."""
        rows = self.results[
            (self.results.ensemble == ensemble) & (self.results.quantity == quantity)
        ]
        return at_time(rows[rows.split == split], "max")

    @functools.cached_property
    def final_distances(self) -> pd.DataFrame:
        """The test `output_rms`, or no rows if it is taken from the feature-learning limit."""
        rows = self.final_rows("gap", "output_rms", "test")
        return rows.iloc[:0] if "extrapolated" in set(self.results.ensemble) else rows

    @functools.cached_property
    def drift_quantity(self) -> str:
        """`learned_drift` if every width has it, since weight decay is not feature learning."""
        plain, learned = (self.final_rows("trained", q) for q in ("feature_drift", "learned_drift"))
        same = len(learned) and list(plain.step) == list(learned.step)
        return "learned_drift" if same else "feature_drift"

    @functools.cached_property
    def drifts(self) -> pd.DataFrame:
        """The rows of every hidden layer's drift at the end of training."""
        return self.final_rows("trained", self.drift_quantity)

    @functools.cached_property
    def last_layer_drifts(self) -> pd.DataFrame:
        """The rows of `drifts` for the last hidden layer."""
        return self.drifts[self.drifts.layer.isin([self.drifts.layer.max()])]

    @functools.cached_property
    def first_moves(self) -> pd.DataFrame:
        """The outputs' moves in the first update that has any. A warm-up may start at rate 0."""
        moves = self.first_steps[self.first_steps.quantity == "relative_move"]
        return moves[moves.step.isin(moves.step[~(moves.value < ROUNDING)].sort_values()[:1])]

    def never_moves(self) -> bool:
        """Whether the outputs change only by rounding, in the first updates and by the end."""
        moved = self.final_rows("trained", "output_move").value
        at_first = len(self.first_steps) > 0 and self.first_moves.empty
        return at_first and len(moved) > 0 and (moved < ROUNDING).all()

    def wide_ones_blow_up(self) -> bool:
        """Whether training stopped early at the widest width, but not at the narrowest."""
        if self.training.empty:
            return False
        narrowest, widest = (self.training.sort_values("width").cause.iloc[i] for i in (0, -1))
        unexplained = not (self.output.holds or self.output.falls)
        return pd.isna(narrowest) and pd.notna(widest) and (widest == "diverged" or unexplained)

    def layer_exponents(self, quantity: str, step: int) -> dict[int, Exponent]:
        """Returns each hidden layer's exponent of width in a quantity of `first_steps.csv`."""
        rows = self.first_steps[
            (self.first_steps.quantity == quantity) & (self.first_steps.step == step)
        ]
        return {
            layer: self.exponent(group)
            for layer, group in rows.dropna(subset="value").groupby("layer")
        }

    def first_to_grow(self) -> str:
        """Names the first layer whose initial size or first drift grows with width."""
        step = self.first_moves.step.min() if len(self.first_moves) else 1
        exponents = (
            *self.layer_exponents("feature_size", 0).items(),
            *self.layer_exponents("feature_drift", step).items(),
        )
        # The networks are already known to diverge, so the weaker test suffices to name a layer.
        return _name_first_layer([layer for layer, exponent in exponents if exponent.likely_grows])

    def first_to_shrink(self) -> str:
        """Names the first layer whose initial size falls with width.

        The drifts cannot locate it, since a signal that vanishes on its way stalls every layer.
        """
        sizes = self.layer_exponents("feature_size", 0)
        return _name_first_layer([layer for layer, exponent in sizes.items() if exponent.falls])


def at_time(rows: pd.DataFrame, which: str) -> pd.DataFrame:
    """Returns the rows of the `min` or `max` time after the start that three widths reached."""
    times = rows.tau.fillna(rows.step.astype(float))
    reached = rows.width[times > 0].groupby(times).nunique()
    time = reached.index[reached >= 3].to_series().agg(which)
    return rows[times == time].sort_values("width", kind="stable")


def _name_first_layer(layers: list[int]) -> str:
    return f"hidden layer {min(layers):.0f}" if layers else "the read-out"
