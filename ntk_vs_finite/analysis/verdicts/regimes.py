"""Classifies what networks become as they widen: kernel machines, feature learners, or neither.

The regime follows from how two things scale with width: the outputs' move in the first update, and
each hidden layer's drift by the end of training.

A layer's drift is how far its activations have moved, relative to their initial size. The time τ is
the sum of the learning rates so far.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.training.advice import Advice
from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.series import WidthSeries
from ntk_vs_finite.width_fits.trends import Exponent

KERNEL = "kernel"  # Wider networks move their hidden layers less, and follow a fixed kernel.
FEATURES = "features"  # Their hidden layers keep moving at any width.
DIVERGING = "diverging"  # One update moves their outputs ever further.
FROZEN = "frozen"  # One update moves their outputs ever less.
UNCLEAR = "unclear"  # The measurements allow more than one of these.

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

# The rounding error of float32 outputs, as a share of their distance from the targets.
_ROUNDING = 1e-6
_DISTANCE = "Their distance from the same training under a fixed kernel"


class Regime(NamedTuple):
    """A regime's name, and sentences that give the evidence and any cure."""

    name: str
    reason: str


@dataclasses.dataclass(frozen=True)
class _RegimeEvidence:
    """The measurements that decide the regime at one weight variance.

    Attributes:
      results: The rows of `results.csv`.
      first_steps: The rows of `first_steps.csv`, which may be empty.
      training: The rows of `widths.csv`, which may be empty.
      members: The size of each ensemble.
      advice: What to tell the user to do about a regime that has no limit, or is unclear.
    """

    results: pd.DataFrame
    first_steps: pd.DataFrame
    training: pd.DataFrame
    members: int
    advice: Advice

    @functools.cached_property
    def output(self) -> Exponent:
        """The exponent of width in the outputs' move in the first update.

        Widths that are compared at one τ have had the same training time whatever their rates. So
        if the move per unit of time falls with width, that exponent is the one that counts.

        Under μP the random read-out adds noise to the move of every output. It falls as width^−½,
        and outweighs the rest while the outputs are as many as the neurons, as in a language model.
        So where the drift does not shrink, the move along the targets is the one that counts.
        """
        whole = self._whole_move
        if whole.value < 0 and not whole.holds and (self.features.holds or self.features.value > 0):
            first = self.first_steps[self.first_steps.step.isin(self._first_moves.step)]
            rows = first[first.quantity == "move_to_targets"]
            if (to_targets := self._move_exponent(rows)).low <= 0.25:
                return to_targets
        return whole

    @functools.cached_property
    def _whole_move(self) -> Exponent:
        return self._move_exponent(self._first_moves)

    def _move_exponent(self, moves: pd.DataFrame) -> Exponent:
        moves = moves.dropna(subset="value")
        if len(moves) and self.results.tau.notna().any():
            training = self.training.set_index("width")
            rates = moves.width.map(training.learning_rate * training.get("clock", 1))
            speeds = moves.assign(value=moves.value / rates, stderr=moves.stderr / rates)
            if (speed := self._exponent(speeds)).falls:
                return speed
        return self._exponent(moves)

    @functools.cached_property
    def features(self) -> Exponent:
        """The exponent of width in the last hidden layer's drift at the end of training."""
        return self._exponent(self._last_layer_drifts)

    @functools.cached_property
    def distance(self) -> Exponent:
        """The exponent of width in the test outputs' distance from training with a fixed kernel."""
        return self._exponent(self._final_distances)

    def classify(self) -> Regime:
        """Returns the regime. Divergence and freezing are ruled out before the drift is read."""
        output, features = self.output, self.features
        way = " towards the targets" if output is not self._whole_move else ""
        moves = (
            f"The first update moves their outputs{way} as width to the power {output.spelled_out}"
        )
        if output.grows or self._wide_ones_blow_up():
            seen = moves if output.grows else "The widest blew up, and the narrowest did not"
            return Regime(
                DIVERGING,
                f"{seen}. It starts in {self._first_to_grow()}, whose initial weights or learning "
                f"rate are too large for wide networks. {self.advice.rescale}",
            )
        if output.falls:
            return Regime(
                FROZEN,
                f"{moves}. It starts in {self._first_to_shrink()}, whose initial weights or "
                f"learning rate are too small for wide networks. {self.advice.rescale}",
            )
        if self._never_moves():
            return Regime(
                FROZEN,
                "Training leaves their outputs where they were, to within rounding. It starts in "
                f"{self._first_to_shrink()}. Let gradients through it, or raise the learning rate, "
                "and use a new folder.",
            )
        if len(self._first_moves) < 3 or len(self._last_layer_drifts) < 3:
            return self._features_from_later_steps() or self._classify_by_distance()
        layers = {layer: self._exponent(rows) for layer, rows in self._drifts.groupby("layer")}
        if output.holds and not self._last_layer_drifts.value.any():
            return Regime(KERNEL, f"{moves}, and their last hidden layer never moves.")
        evidence = (
            f"{moves}. The drift of their last hidden layer, which is how far its activations move "
            f"relative to their size, has the power {features}."
        )
        if self._drift_quantity == "learned_drift":
            evidence += " That does not count the drift that weight decay alone causes."
        holding = [
            layer for layer, exponent in layers.items() if self._keeps_moving(layer, exponent)
        ]
        cure = f"{self.advice.more_members} {self.advice.wider}"
        is_level = _is_level(output, self._first_moves)
        # One network's first move may be too noisy to say anything, and then later ones decide.
        is_noisy = not is_level and self._first_moves.stderr.isna().any()
        if is_noisy and (regime := self._features_from_later_steps()):
            return regime
        if is_level and features.falls and not holding:
            return Regime(KERNEL, evidence)
        if is_level and len(holding) == len(layers):
            if not self._decay_may_explain_drift():
                return Regime(FEATURES, evidence)
            cure = (
                "Weight decay alone could move them that far. To tell, train without it in a new "
                "folder."
            )
        elif holding and (odd := [n for n in layers if (n in holding) != (max(layers) in holding)]):
            evidence += f" Hidden layer {odd[0]:.0f} {_describe_drift(layers[odd[0]])}."
        return self._unclear(evidence, cure)

    def _keeps_moving(self, layer: int, drift: Exponent) -> bool:
        """Whether a layer whose final drift has this exponent moves alike in all wide networks.

        Narrow networks take noisier steps, which add up to less. Their drift then rises towards its
        limit from below, more slowly than width^½, although the first update's is already level.
        """
        first = self._layer_exponents("feature_drift", self._first_moves.step.min()).get(layer)
        rises_gently = drift.value > 0 and drift.high < 0.5
        return drift.holds or (rises_gently and first is not None and first.holds)

    def _unclear(self, evidence: str, cure: str) -> Regime:
        if self.distance.high < 0:
            evidence += f" {_DISTANCE} falls as width to the power {self.distance}."
        return Regime(UNCLEAR, f"{evidence} {cure}")

    def _decay_may_explain_drift(self) -> bool:
        """Whether weight decay alone could account for over a tenth of some layer's drift.

        This is False if the drift beyond decay was measured. Otherwise each layer up to the
        measured one may have shrunk by `decay_share`.
        """
        if self._drift_quantity == "learned_drift" or "decay_share" not in self.training:
            return False
        shares = self._drifts.width.map(self.training.set_index("width").decay_share)
        return not (self._drifts.layer.astype(float) * shares <= 0.1 * self._drifts.value).all()

    def _features_from_later_steps(self) -> Regime | None:
        """Recognises feature learning in networks whose first update is unknown or too noisy.

        The outputs' move and every layer's drift must then hold with width at the next time that
        was saved, as well as at the last. Only that shows that wider ones train no faster.
        """
        if len(self._last_layer_drifts) < 3 or self._decay_may_explain_drift():
            return None
        trained = self.results[(self.results.ensemble == "trained") & (self.results.step != 1)]
        moves, drifts = (
            trained[trained.quantity == q] for q in ("output_move", self._drift_quantity)
        )
        early = [rows for _, rows in _at_time(drifts, "min").groupby("layer")]
        early += [_at_time(moves, "min"), _at_time(moves, "max")]
        late = (self._exponent(rows) for _, rows in self._drifts.groupby("layer"))
        if not all(exponent.holds for exponent in late):
            return None
        if not all(_is_level(self._exponent(rows), rows) for rows in early):
            return None
        return Regime(
            FEATURES,
            "The drift of their last hidden layer, which is how far its activations move relative "
            f"to their size, goes as width to the power {self.features.spelled_out}. Their first "
            "update is unknown or too noisy to judge, but neither that drift nor their outputs' "
            "move changes with width at the next step that was saved.",
        )

    def _classify_by_distance(self) -> Regime:
        """Classifies without a first update or hidden layers. It can tell only a kernel regime."""
        distances = self._final_distances
        moved = self._exponent(self._final_rows("trained", "output_move"))
        # A network that hardly trains is close to its linearisation too, so that distance counts
        # only if the outputs' move holds with width.
        if "twin" in set(self.results.ensemble) or moved.holds:
            if self.distance.falls:
                return Regime(KERNEL, f"{_DISTANCE} falls as width to the power {self.distance}.")
            if len(distances) and (distances.value < 10 * _ROUNDING).all():
                return Regime(KERNEL, f"{_DISTANCE} is only rounding.")
        if len(self.training) and self.training.initial_loss.isna().all():
            return Regime(UNCLEAR, "Without step 0 it cannot be seen how far training moves them.")
        if "output_move" not in set(self.results.quantity):
            return Regime(
                UNCLEAR,
                "This table does not say how far they moved. Run --mode=analyze to add that.",
            )
        lacks = "Their first update was not measured at three widths"
        cure = self.advice.first_update
        if len(self._first_moves) >= 3:
            lacks = "No hidden layer was measured at three widths"
            cure = self.advice.hidden_layers
        if not self.distance.high < 0:
            lacks += ", and they are not seen to approach a fixed kernel"
        return self._unclear(f"{lacks}.", cure)

    def _exponent(self, rows: pd.DataFrame) -> Exponent:
        return trends.fit(WidthSeries.from_rows(rows, self.members))

    def _final_rows(self, ensemble: str, quantity: str, split: str = "train") -> pd.DataFrame:
        """Returns a quantity's rows at the last time that three widths reached."""
        rows = self.results[
            (self.results.ensemble == ensemble) & (self.results.quantity == quantity)
        ]
        return _at_time(rows[rows.split == split], "max")

    @functools.cached_property
    def _final_distances(self) -> pd.DataFrame:
        """The test `output_rms`, or no rows if it is taken from the feature-learning limit."""
        rows = self._final_rows("gap", "output_rms", "test")
        return rows.iloc[:0] if "extrapolated" in set(self.results.ensemble) else rows

    @functools.cached_property
    def _drift_quantity(self) -> str:
        """`learned_drift` if every width has it, since weight decay is not feature learning."""
        plain, learned = (
            self._final_rows("trained", q) for q in ("feature_drift", "learned_drift")
        )
        same = len(learned) and list(plain.step) == list(learned.step)
        return "learned_drift" if same else "feature_drift"

    @functools.cached_property
    def _drifts(self) -> pd.DataFrame:
        return self._final_rows("trained", self._drift_quantity)

    @functools.cached_property
    def _last_layer_drifts(self) -> pd.DataFrame:
        return self._drifts[self._drifts.layer.isin([self._drifts.layer.max()])]

    @functools.cached_property
    def _first_moves(self) -> pd.DataFrame:
        """The outputs' moves in the first update that has any. A warm-up may start at rate 0."""
        moves = self.first_steps[self.first_steps.quantity == "relative_move"]
        return moves[moves.step.isin(moves.step[~(moves.value < _ROUNDING)].sort_values()[:1])]

    def _never_moves(self) -> bool:
        moved = self._final_rows("trained", "output_move").value
        at_first = len(self.first_steps) > 0 and self._first_moves.empty
        return at_first and len(moved) > 0 and (moved < _ROUNDING).all()

    def _wide_ones_blow_up(self) -> bool:
        """Whether training stopped early at the widest width, but not at the narrowest."""
        if self.training.empty:
            return False
        narrowest, widest = (self.training.sort_values("width").cause.iloc[i] for i in (0, -1))
        unexplained = not (self.output.holds or self.output.falls)
        return pd.isna(narrowest) and pd.notna(widest) and (widest == "diverged" or unexplained)

    def _layer_exponents(self, quantity: str, step: int) -> dict[int, Exponent]:
        """Returns each hidden layer's exponent of width in a quantity of `first_steps.csv`."""
        rows = self.first_steps[
            (self.first_steps.quantity == quantity) & (self.first_steps.step == step)
        ]
        return {
            layer: self._exponent(group)
            for layer, group in rows.dropna(subset="value").groupby("layer")
        }

    def _first_to_grow(self) -> str:
        """Names the first layer whose initial size or first drift grows with width."""
        step = self._first_moves.step.min() if len(self._first_moves) else 1
        exponents = (
            *self._layer_exponents("feature_size", 0).items(),
            *self._layer_exponents("feature_drift", step).items(),
        )
        # The networks are already known to diverge, so the weaker test suffices to name a layer.
        return _name_first_layer([layer for layer, exponent in exponents if exponent.likely_grows])

    def _first_to_shrink(self) -> str:
        """Names the first layer whose initial size falls with width.

        The drifts cannot locate it, since a signal that vanishes on its way stalls every layer.
        """
        sizes = self._layer_exponents("feature_size", 0)
        return _name_first_layer([layer for layer, exponent in sizes.items() if exponent.falls])


def _is_level(exponent: Exponent, rows: pd.DataFrame) -> bool:
    """Whether an early move, which was fitted to `rows`, neither grows nor falls with width.

    One network's early move depends on the luck of its initial outputs, so its interval is wide.
    Without errors it is enough that the exponent is nearer to 0 than to ±½, and that its interval
    contains 0 and excludes ±1. The layers' final drift must still pass the full test.
    """
    likely = abs(exponent.value) < 0.25 and -1 < exponent.low <= 0 <= exponent.high < 1
    return exponent.holds or (likely and rows.stderr.isna().any())


def _describe_drift(exponent: Exponent) -> str:
    return "never moves" if math.isnan(exponent.value) else f"has the power {exponent}"


def _name_first_layer(layers: list[int]) -> str:
    return f"hidden layer {min(layers):.0f}" if layers else "the read-out"


def _at_time(rows: pd.DataFrame, which: str) -> pd.DataFrame:
    """Returns the rows of the `min` or `max` time after the start that three widths reached."""
    times = rows.tau.fillna(rows.step.astype(float))
    reached = rows.width[times > 0].groupby(times).nunique()
    time = reached.index[reached >= 3].to_series().agg(which)
    return rows[times == time].sort_values("width", kind="stable")


def table(
    results: pd.DataFrame,
    first_steps: pd.DataFrame | None,
    training: pd.DataFrame | None,
    members: int,
    advice: Advice = Advice(),  # noqa: B008
) -> pd.DataFrame:
    """Classifies the regime at each weight variance at which three widths have begun to train.

    Args:
      results: `results.csv`.
      first_steps: `first_steps.csv`, or None if the run has none.
      training: `widths.csv`, or None if the run has none.
      members: The size of each ensemble.
      advice: What to tell the user to do about a regime that has no limit, or is unclear.

    Returns:
      `regimes.csv`, with `COLUMNS`.
    """
    if first_steps is None:
        first_steps = results.iloc[:0]
    if training is None:
        training = results.iloc[:0]
    begun = training if len(training) else results[results.ensemble == "trained"]
    rows = []
    for variance, group in begun.groupby("weight_variance", dropna=False):
        if group.width.nunique() < 3:
            continue
        tables = (t[t.weight_variance.isin([variance])] for t in (results, first_steps, training))
        evidence = _RegimeEvidence(*tables, members=members, advice=advice)  # type: ignore[misc]
        regime = evidence.classify()
        row = {"weight_variance": variance, "regime": regime.name, "reason": regime.reason}
        for name, exponent in (
            ("output", evidence.output),
            ("feature", evidence.features),
            ("distance", evidence.distance),
        ):
            for suffix, number in zip(("", "_low", "_high"), exponent, strict=True):
                row[f"{name}_exponent{suffix}"] = round(number, 3)
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)
