"""The steps that a run takes. They follow from the config and one curvature, and hit each τ."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError

MAX_STEPS = 20_000_000
ADAM_RATE = 1e-3


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Every update of a run.

    Attributes:
      rates, decays: `(steps,)`, each update's learning rate, and its momentum under `flow`.
      on_path: `(steps + 1,)`, whether the parameters after that many updates are a point of the
        path. The stages inside a `flow` step are not.
      marks: The steps at which to measure, each with its τ, or with NaN in a run that has none.
      limit: The curvature up to which the steps are stable. Infinite where none applies.
    """

    rates: np.ndarray
    decays: np.ndarray
    on_path: np.ndarray
    marks: dict[int, float]
    limit: float

    def watches(self) -> list[int]:
        """When to look at the curvature: often while it moves fast, and at every mark."""
        if math.isinf(self.limit):
            return []
        steps, whole = [0], np.flatnonzero(self.on_path)
        for mark in self.marks:
            while steps[-1] < mark:
                due = min(steps[-1] + np.clip(steps[-1], 4, 128), mark)
                steps.append(int(whole[np.searchsorted(whole, due)]))
        return steps


def stability(finite: config.FiniteSettings) -> float:
    """The largest stable product of learning rate and curvature."""
    return 2 * (1 + finite.momentum) if finite.optimizer == "momentum" else 2.0


def learning_rate(finite: config.FiniteSettings, curvature: float) -> float:
    """The rate of a plain step, for a loss whose largest curvature starts at `curvature`."""
    return finite.learning_rate or stability(finite) / (finite.headroom * curvature)


def check_rate(finite: config.FiniteSettings, curvature: float, weight_variance: float) -> None:
    largest = stability(finite) / curvature
    if learning_rate(finite, curvature) >= largest:
        raise UserError(
            f"finite.learning_rate={finite.learning_rate:g} would diverge: the largest stable rate "
            f"is {largest:.4g} at weight variance {weight_variance:g}. Leave it unset, or try "
            f"{largest / finite.headroom:.2g}, since networks grow sharper as they train."
        )


def build(settings: config.Settings, rate: float) -> Schedule:
    finite = settings.finite
    limit = stability(finite) / rate if finite.optimizer in config.DESCENTS else math.inf
    if not settings.timed:
        steps = _allowed(finite.steps[-1], "Lower finite.steps.")
        marks = dict.fromkeys(finite.steps, math.nan)
        return Schedule(
            np.full(steps, rate), np.zeros(steps), np.ones(steps + 1, bool), marks, limit
        )

    rates, decays, on_path = [np.zeros(0)], [np.zeros(0)], [np.ones(1, bool)]
    marks, steps, now = {}, 0, 0.0
    for tau in settings.trained_taus:
        for length, repeats in _even_steps(finite, rate, now, tau):
            if finite.optimizer == "flow":
                cure = "Lower finite.max_tau."
                _allowed(steps + math.sqrt(length * limit), cure)
                stage_rates, stage_decays = chebyshev(length, limit)
            else:
                cure = "Lower finite.max_tau, or set finite.optimizer=flow, which needs far fewer."
                stage_rates, stage_decays = np.array([length * _friction(finite)]), np.zeros(1)
            stages = len(stage_rates)
            steps = _allowed(steps + stages * repeats, cure)
            rates.append(np.tile(stage_rates, repeats))
            decays.append(np.tile(stage_decays, repeats))
            on_path.append(np.tile(np.arange(stages) == stages - 1, repeats))
        marks[steps], now = tau, tau
    return Schedule(
        np.concatenate(rates), np.concatenate(decays), np.concatenate(on_path), marks, limit
    )


def _allowed(steps: float, cure: str) -> int:
    if steps > MAX_STEPS:
        raise UserError(f"Training would take more than the limit of {MAX_STEPS:,} steps. {cure}")
    return int(steps)


def _friction(finite: config.FiniteSettings) -> float:
    """A step's learning rate over the time that it covers."""
    return 1 - finite.momentum if finite.optimizer == "momentum" else 1.0


def _even_steps(
    finite: config.FiniteSettings, rate: float, start: float, end: float
) -> Iterator[tuple[float, int]]:
    """Lengths in τ, with their repeats, that lead from `start` exactly to `end`."""
    span, plain = end - start, rate / _friction(finite)
    if not span:
        return
    if finite.optimizer != "flow":
        repeats = math.ceil(span / plain * (1 - 1e-12))
        yield span / repeats, repeats
        return
    lengths: list[float] = []
    while sum(lengths) < span * (1 - 1e-12):
        lengths.append(max(plain, 0.2 * (start + sum(lengths))))
    for length in lengths:
        yield length * span / sum(lengths), 1


def chebyshev(length: float, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Rates `h aⱼ` and decays `mⱼ` of one damped Chebyshev step, stable up to curvature `limit`.

    With `ω₀ = 1 + 2/s² = cosh θ`, the polynomials are `Tⱼ = cosh jθ`. The number of stages `s` is
    the least with `length · limit ≤ (1 + ω₀)/ω₁`, a bound that stays below `4s²/3`.
    """
    stages = max(1, math.isqrt(int(0.75 * length * limit)))
    while True:
        omega0 = 1 + 2 / stages**2
        theta = 2 * math.asinh(1 / stages)
        omega1 = math.sinh(theta) / (stages * math.tanh(stages * theta))
        if length * limit <= (1 + omega0) / omega1:
            break
        stages += 1
    t = np.cosh(np.arange(stages + 1) * theta)
    rates = np.concatenate([[omega1 / omega0], 2 * omega1 * t[1:-1] / t[2:]])
    return length * rates, np.concatenate([[0], t[:-2] / t[2:]])
