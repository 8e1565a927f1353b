"""What the tolerance is a share of, for each quantity."""

import math
from typing import NamedTuple

from ntk_vs_finite.analysis.places import Places
from ntk_vs_finite.scoring.quantities import DISTANCES, Key

# Each of these is minus the loss, or nearly, plus a constant that says nothing of the network.
_LIKE_THE_LOSS = ("marginal_log_likelihood", "i_zy_lower")
_ACCURACIES = ("accuracy", "ensemble_accuracy")


class Magnitude(NamedTuple):
    """`negligible` if it has all but vanished since an earlier time."""

    value: float
    negligible: bool = False


def scale(
    places: Places, ensembles: tuple[str, ...], key: Key, time: float, target_rms: float
) -> Magnitude:
    if key.quantity == "probability_rms":
        return Magnitude(1.0)
    if key.quantity in DISTANCES:
        return Magnitude(target_rms, not target_rms > 0)
    if key.quantity in _LIKE_THE_LOSS:
        key = Key("loss", key.split)
    if key.quantity == "gen_gap":
        key = Key("accuracy", "test")
    origin = 1 if key.quantity in _ACCURACIES else 0
    sizes = {
        at: abs(value - origin) for at, value in limit(places, key, ensembles).items() if at <= time
    }
    size = sizes.get(time, math.nan)
    return Magnitude(size, not size > max(0.01 * max(sizes.values(), default=0), 1e-9))


def limit(places: Places, key: Key, ensembles: tuple[str, ...]) -> dict[float, float]:
    """By time, in the first of `ensembles` that has it."""
    found = (places[name][key] for name in ensembles if key in places.get(name, ()))
    return {time: rows[-1].value for time, rows in next(found, {}).items()}
