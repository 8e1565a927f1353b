"""Classifies what networks become as they widen: kernel machines, feature learners, or neither.

The regime follows from how two things scale with width: the outputs' move in the first update, and
each hidden layer's drift by the end of training.

A layer's drift is how far its activations have moved, relative to their initial size. The time τ is
the sum of the learning rates so far.
"""

import math
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.analysis.verdicts.regime_evidence import ROUNDING, RegimeEvidence, at_time
from ntk_vs_finite.training.advice import Advice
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

_DISTANCE = "Their distance from the same training under a fixed kernel"


class Regime(NamedTuple):
    """A regime's name, and sentences that give the evidence and any cure."""

    name: str
    reason: str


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
        evidence = RegimeEvidence(*tables, members=members)  # type: ignore[misc]
        regime = _classify(evidence, advice)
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


def _classify(seen: RegimeEvidence, advice: Advice) -> Regime:
    """Returns the regime. Divergence and freezing are ruled out before the drift is read."""
    output, features = seen.output, seen.features
    way = " towards the targets" if output is not seen.whole_move else ""
    moves = f"The first update moves their outputs{way} as width to the power {output.spelled_out}"
    if output.grows or seen.wide_ones_blow_up():
        sign = moves if output.grows else "The widest blew up, and the narrowest did not"
        return Regime(
            DIVERGING,
            f"{sign}. It starts in {seen.first_to_grow()}, whose initial weights or learning "
            f"rate are too large for wide networks. {advice.rescale}",
        )
    if output.falls:
        return Regime(
            FROZEN,
            f"{moves}. It starts in {seen.first_to_shrink()}, whose initial weights or "
            f"learning rate are too small for wide networks. {advice.rescale}",
        )
    if seen.never_moves():
        return Regime(
            FROZEN,
            "Training leaves their outputs where they were, to within rounding. It starts in "
            f"{seen.first_to_shrink()}. Let gradients through it, or raise the learning rate, "
            "and use a new folder.",
        )
    if len(seen.first_moves) < 3 or len(seen.last_layer_drifts) < 3:
        return _features_from_later_steps(seen) or _classify_by_distance(seen, advice)
    layers = {layer: seen.exponent(rows) for layer, rows in seen.drifts.groupby("layer")}
    if output.holds and not seen.last_layer_drifts.value.any():
        return Regime(KERNEL, f"{moves}, and their last hidden layer never moves.")
    evidence = (
        f"{moves}. The drift of their last hidden layer, which is how far its activations move "
        f"relative to their size, has the power {features}."
    )
    if seen.drift_quantity == "learned_drift":
        evidence += " That does not count the drift that weight decay alone causes."
    holding = [layer for layer, exponent in layers.items() if seen.keeps_moving(layer, exponent)]
    cure = f"{advice.more_members} {advice.wider}"
    is_level = _is_level(output, seen.first_moves)
    # One network's first move may be too noisy to say anything, and then later ones decide.
    is_noisy = not is_level and seen.first_moves.stderr.isna().any()
    if is_noisy and (regime := _features_from_later_steps(seen)):
        return regime
    if is_level and features.falls and not holding:
        return Regime(KERNEL, evidence)
    if is_level and len(holding) == len(layers):
        if not seen.decay_may_explain_drift():
            return Regime(FEATURES, evidence)
        cure = (
            "Weight decay alone could move them that far. To tell, train without it in a new "
            "folder."
        )
    elif holding and (odd := [n for n in layers if (n in holding) != (max(layers) in holding)]):
        evidence += f" Hidden layer {odd[0]:.0f} {_describe_drift(layers[odd[0]])}."
    return _unclear(seen, evidence, cure)


def _unclear(seen: RegimeEvidence, evidence: str, cure: str) -> Regime:
    if seen.distance.high < 0:
        evidence += f" {_DISTANCE} falls as width to the power {seen.distance}."
    return Regime(UNCLEAR, f"{evidence} {cure}")


def _features_from_later_steps(seen: RegimeEvidence) -> Regime | None:
    """Recognises feature learning in networks whose first update is unknown or too noisy.

    The outputs' move and every layer's drift must then hold with width at the next time that
    was saved, as well as at the last. Only that shows that wider ones train no faster.
    """
    if len(seen.last_layer_drifts) < 3 or seen.decay_may_explain_drift():
        return None
    trained = seen.results[(seen.results.ensemble == "trained") & (seen.results.step != 1)]
    moves, drifts = (trained[trained.quantity == q] for q in ("output_move", seen.drift_quantity))
    early = [rows for _, rows in at_time(drifts, "min").groupby("layer")]
    early += [at_time(moves, "min"), at_time(moves, "max")]
    late = (seen.exponent(rows) for _, rows in seen.drifts.groupby("layer"))
    if not all(exponent.holds for exponent in late):
        return None
    if not all(_is_level(seen.exponent(rows), rows) for rows in early):
        return None
    return Regime(
        FEATURES,
        "The drift of their last hidden layer, which is how far its activations move relative "
        f"to their size, goes as width to the power {seen.features.spelled_out}. Their first "
        "update is unknown or too noisy to judge, but neither that drift nor their outputs' "
        "move changes with width at the next step that was saved.",
    )


def _classify_by_distance(seen: RegimeEvidence, advice: Advice) -> Regime:
    """Classifies without a first update or hidden layers. It can tell only a kernel regime."""
    distances = seen.final_distances
    moved = seen.exponent(seen.final_rows("trained", "output_move"))
    # A network that hardly trains is close to its linearisation too, so that distance counts
    # only if the outputs' move holds with width.
    if "twin" in set(seen.results.ensemble) or moved.holds:
        if seen.distance.falls:
            return Regime(KERNEL, f"{_DISTANCE} falls as width to the power {seen.distance}.")
        if len(distances) and (distances.value < 10 * ROUNDING).all():
            return Regime(KERNEL, f"{_DISTANCE} is only rounding.")
    if len(seen.training) and seen.training.initial_loss.isna().all():
        return Regime(UNCLEAR, "Without step 0 it cannot be seen how far training moves them.")
    if "output_move" not in set(seen.results.quantity):
        return Regime(
            UNCLEAR,
            "This table does not say how far they moved. Run --mode=analyze to add that.",
        )
    lacks = "Their first update was not measured at three widths"
    cure = advice.first_update
    if len(seen.first_moves) >= 3:
        lacks = "No hidden layer was measured at three widths"
        cure = advice.hidden_layers
    if not seen.distance.high < 0:
        lacks += ", and they are not seen to approach a fixed kernel"
    return _unclear(seen, f"{lacks}.", cure)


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
