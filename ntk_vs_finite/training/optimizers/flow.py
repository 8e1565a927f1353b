"""Gradient flow in damped Chebyshev steps, whose cost grows only as the root of their length."""

import math
from collections.abc import Iterator

import jax
import numpy as np
import optax

from ntk_vs_finite.training import schedule
from ntk_vs_finite.training.optimizers.base import Descent, RepeatedStep, Update

State = dict[str, optax.Updates]


class Flow(Descent):
    """Each stage is `v ← decay · v − rate · ∇L`, then `θ ← θ + v`."""

    monotone = needs_time = True
    needs_whole_set = "follows the gradient flow of the whole training set"
    fewer_steps = "Lower finite.max_tau."

    def transformation(self, update: Update) -> optax.GradientTransformation:
        def init(params: optax.Params) -> State:
            return {"velocity": optax.tree.zeros_like(params)}

        def stage(
            grads: optax.Updates, state: State, params: optax.Params | None = None
        ) -> tuple[optax.Updates, State]:
            velocity = jax.tree.map(
                lambda v, g: update.momentum * v - update.rate * g, state["velocity"], grads
            )
            return velocity, {"velocity": velocity}

        return optax.GradientTransformation(init, stage)

    def steps_between(self, start: float, end: float, rate: float) -> Iterator[RepeatedStep]:
        """Each is a fifth of the time so far, and no shorter than a plain step."""
        span, limit = end - start, self.max_curvature(rate)
        lengths: list[float] = []
        while sum(lengths) < span * (1 - 1e-12):
            lengths.append(max(rate, 0.2 * (start + sum(lengths))))
        for length in lengths:
            schedule.checked_step_count(math.sqrt(length * limit), self.fewer_steps)
            yield RepeatedStep(*chebyshev(length * span / sum(lengths), limit), repeats=1)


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
