"""What networks become as they widen: a kernel machine, a learner of features, or neither.

Exponents of width decide it: that of the outputs' move in the first update, and that of each hidden
layer's drift at the end.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.series import WidthSeries
from ntk_vs_finite.width_fits.trends import Exponent

KERNEL, FEATURES, DIVERGING, FROZEN, UNCLEAR = "kernel features diverging frozen unclear".split()  # noqa: SIM905
COLUMNS = [
    "weight_variance",
    "regime",
    "output_exponent",
    "feature_exponent",
    "output_exponent_low",
    "output_exponent_high",
    "feature_exponent_low",
    "feature_exponent_high",
    "reason",
    "distance_exponent",
    "distance_exponent_low",
    "distance_exponent_high",
]

_ROUNDING = 1e-6  # Of float32 outputs, as a share of their distance from the targets.
_DISTANCE = "Their distance from the same training under a fixed kernel"
_SLOW_DOWN = (
    "The rate must fall with width: use model.parameterization=mup, which does so layer by layer, "
    "or sgd or momentum with finite.learning_rate unset."
)
_SPEED_UP = (
    "Scale that layer by 1/√width, or raise the rate with the width, as model.parameterization=mup "
    "does."
)


class Regime(NamedTuple):
    """`reason` gives the evidence and, where something is wrong, the cure."""

    name: str
    reason: str


@dataclasses.dataclass(frozen=True)
class Evidence:
    """At one weight variance: the rows of `results.csv`, `first_steps.csv` and `widths.csv`.

    A folder may lack the last two, and then they are empty.
    """

    table: pd.DataFrame
    first: pd.DataFrame
    training: pd.DataFrame
    members: int

    @functools.cached_property
    def output(self) -> Exponent:
        """Networks that are compared at one τ have each had that time, whatever their rates."""
        moves = self._first_moves.dropna(subset="value")
        if len(moves) and self.table.tau.notna().any():
            rates = moves.width.map(self.training.set_index("width").learning_rate)
            speeds = moves.assign(value=moves.value / rates, stderr=moves.stderr / rates)
            if (speed := self._exponent(speeds)).falls:
                return speed
        return self._exponent(moves)

    @functools.cached_property
    def features(self) -> Exponent:
        return self._exponent(self._last_drifts)

    @functools.cached_property
    def distance(self) -> Exponent:
        """That of the test outputs' distance from the same training under a fixed kernel."""
        return self._exponent(self._last_distances)

    def regime(self) -> Regime:
        output, features = self.output, self.features
        moves = f"The first update moves their outputs as width to the power {output.spelled_out}"
        if output.grows:
            return Regime(DIVERGING, f"{moves}. It starts in {self._first_to_grow()}. {_SLOW_DOWN}")
        if self._wide_ones_blow_up():
            where = f"It starts in {self._first_to_grow()}."
            return Regime(
                DIVERGING, f"The widest blew up, and the narrowest did not. {where} {_SLOW_DOWN}"
            )
        if output.falls:
            return Regime(FROZEN, f"{moves}. It starts in {self._first_to_shrink()}. {_SPEED_UP}")
        if self._never_moves():
            return Regime(
                FROZEN,
                "Training leaves their outputs where they were, to within rounding. It starts in "
                f"{self._first_to_shrink()}. Let gradients through it, or raise the learning rate.",
            )
        if len(self._first_moves) < 3 or len(self._last_drifts) < 3:
            return self._from_distances()
        layers = {layer: self._exponent(rows) for layer, rows in self._drifts.groupby("layer")}
        if output.holds and not self._last_drifts.value.any():
            return Regime(KERNEL, f"{moves}, and their last hidden layer never moves.")
        both = f"{moves}, and their last hidden layer drifts as width to the power {features}."
        if self._drift_quantity == "learned_drift":
            both += " That leaves out the drift of weight decay."
        holding = [layer for layer, exponent in layers.items() if exponent.holds]
        cure = "Raise finite.members, and add wider finite.widths."
        if output.holds and features.falls and not holding:
            return Regime(KERNEL, both)
        if output.holds and len(holding) == len(layers):
            if not self._decay_may_explain_drift():
                return Regime(FEATURES, both)
            cure = "Weight decay alone could move them that far. Train without it to tell."
        elif holding and (odd := [n for n in layers if (n in holding) != features.holds]):
            both += f" Hidden layer {odd[0]} {_drifts_as(layers[odd[0]])}."
        return self._unclear(both, cure)

    def _unclear(self, evidence: str, cure: str) -> Regime:
        if self.distance.high < 0:
            evidence += f" {_DISTANCE} falls as width to the power {self.distance}."
        return Regime(UNCLEAR, f"{evidence} {cure}")

    def _decay_may_explain_drift(self) -> bool:
        """Where drift beyond decay was not measured: each layer may shrink by the decay's share."""
        if self._drift_quantity == "learned_drift" or "decay_share" not in self.training:
            return False
        shares = self._drifts.width.map(self.training.set_index("width").decay_share)
        return not (self._drifts.layer.astype(float) * shares <= 0.1 * self._drifts.value).all()

    def _from_distances(self) -> Regime:
        """Without a first update or hidden layers, only the kernel regime can be told."""
        distances, moved = (
            self._last_distances,
            self._exponent(self._last("trained", "output_move")),
        )
        # A network that hardly trains is close to its linearisation too.
        if "twin" in set(self.table.ensemble) or moved.holds:
            if self.distance.falls:
                return Regime(KERNEL, f"{_DISTANCE} falls as width to the power {self.distance}.")
            if len(distances) and (distances.value < 10 * _ROUNDING).all():
                return Regime(KERNEL, f"{_DISTANCE} is only rounding.")
        if "output_move" not in set(self.table.quantity):
            return Regime(
                UNCLEAR, "This table does not say how far they moved: run --mode=analyze."
            )
        lacks = "Their first update was not measured at three widths"
        cure = "Measure step 1, as a run in a new folder does"
        if len(self._first_moves) >= 3:
            lacks = "No hidden layer was measured at three widths"
            cure = "A module shows its layers by sowing them"
        if not self.distance.high < 0:
            lacks += ", and they are not seen to approach a fixed kernel"
        return self._unclear(f"{lacks}.", f"{cure}.")

    def _exponent(self, rows: pd.DataFrame) -> Exponent:
        return trends.fit(WidthSeries.from_rows(rows, self.members))

    def _last(self, ensemble: str, quantity: str, split: str = "train") -> pd.DataFrame:
        """The rows at the last time that three widths reached."""
        rows = self.table[(self.table.ensemble == ensemble) & (self.table.quantity == quantity)]
        return trends.at_last_time(rows[rows.split == split])

    @functools.cached_property
    def _last_distances(self) -> pd.DataFrame:
        """Empty where the gap is from the extrapolated limit, which is no kernel's."""
        rows = self._last("gap", "output_rms", "test")
        return rows.iloc[:0] if "extrapolated" in set(self.table.ensemble) else rows

    @functools.cached_property
    def _drift_quantity(self) -> str:
        """`learned_drift` where every width has it, since weight decay is no feature learning."""
        plain, learned = (self._last("trained", q) for q in ("feature_drift", "learned_drift"))
        same = len(learned) and list(plain.step) == list(learned.step)
        return "learned_drift" if same else "feature_drift"

    @functools.cached_property
    def _drifts(self) -> pd.DataFrame:
        return self._last("trained", self._drift_quantity)

    @functools.cached_property
    def _last_drifts(self) -> pd.DataFrame:
        return self._drifts[self._drifts.layer.isin([self._drifts.layer.max()])]

    @functools.cached_property
    def _first_moves(self) -> pd.DataFrame:
        """Of the first update that moves anything: a warm-up may start at a rate of 0."""
        moves = self.first[self.first.quantity == "relative_move"]
        return moves[moves.step.isin(moves.step[~(moves.value < _ROUNDING)].sort_values()[:1])]

    def _never_moves(self) -> bool:
        moved = self._last("trained", "output_move").value
        at_first = len(self.first) > 0 and self._first_moves.empty
        return at_first and len(moved) > 0 and (moved < _ROUNDING).all()

    def _wide_ones_blow_up(self) -> bool:
        if self.training.empty:
            return False
        narrowest, widest = (self.training.sort_values("width").cause.iloc[i] for i in (0, -1))
        unexplained = not (self.output.holds or self.output.falls)
        return pd.isna(narrowest) and pd.notna(widest) and (widest == "diverged" or unexplained)

    def _by_layer(self, quantity: str, step: int) -> dict[int, Exponent]:
        rows = self.first[(self.first.quantity == quantity) & (self.first.step == step)]
        return {
            layer: self._exponent(own)
            for layer, own in rows.dropna(subset="value").groupby("layer")
        }

    def _first_to_grow(self) -> str:
        step = self._first_moves.step.min() if len(self._first_moves) else 1
        both = (
            *self._by_layer("feature_size", 0).items(),
            *self._by_layer("feature_drift", step).items(),
        )
        # That something grows is settled, so the likely layer is named, and not only a certain one.
        return _first_of([layer for layer, exponent in both if exponent.likely_grows])

    def _first_to_shrink(self) -> str:
        """A signal that vanishes on its way starves all layers, so their drift is no guide."""
        sizes = self._by_layer("feature_size", 0)
        return _first_of([layer for layer, exponent in sizes.items() if exponent.falls])


def _drifts_as(exponent: Exponent) -> str:
    return "never moves" if math.isnan(exponent.value) else f"has the power {exponent}"


def _first_of(layers: list[int]) -> str:
    return f"hidden layer {min(layers)}" if layers else "the read-out"


def table(
    results: pd.DataFrame, first: pd.DataFrame | None, training: pd.DataFrame | None, members: int
) -> pd.DataFrame:
    """`regimes.csv`: a row for each weight variance at which three widths have begun."""
    if first is None:
        first = results.iloc[:0]
    if training is None:
        training = results.iloc[:0]
    begun = training if len(training) else results[results.ensemble == "trained"]
    rows = []
    for variance, own in begun.groupby("weight_variance", dropna=False):
        if own.width.nunique() < 3:
            continue
        parts = (part[part.weight_variance.isin([variance])] for part in (results, first, training))
        evidence = Evidence(*parts, members=members)  # type: ignore[misc]
        (name, reason), output, features = evidence.regime(), evidence.output, evidence.features
        numbers = (output.value, features.value, *output[1:], *features[1:])
        distance = (round(number, 3) for number in evidence.distance)
        rows.append((variance, name, *(round(number, 3) for number in numbers), reason, *distance))
    return pd.DataFrame(rows, columns=COLUMNS)
