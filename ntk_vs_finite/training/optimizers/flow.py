"""Gradient flow, integrated with damped Chebyshev (Runge–Kutta–Chebyshev) steps.

A step of length `h` needs a number of gradients that grows as `√h`, where plain descent needs a
number that grows as `h`. This makes late times affordable.
"""

import math
from collections.abc import Iterator

import jax
import numpy as np
import optax

from ntk_vs_finite.training import schedule
from ntk_vs_finite.training.optimizers.base import Descent, RepeatedStep, Update

State = dict[str, optax.Updates]


class Flow(Descent):
    """Follows gradient flow in long steps, each of which consists of several updates.

    An update is `v ← momentum · v − rate · ∇L`, then `θ ← θ + v`. `chebyshev` gives the rates and
    the momenta.
    """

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
        """Yields Chebyshev steps from τ = `start` to exactly τ = `end`.

        Each lasts about a fifth of the time so far, or `rate` if that is longer. All are then
        shortened by one factor, so that the last ends at `end`.
        """
        span, max_curvature = end - start, self.max_curvature(rate)
        lengths: list[float] = []
        while sum(lengths) < span * (1 - 1e-12):
            lengths.append(max(rate, 0.2 * (start + sum(lengths))))
        for length in lengths:
            schedule.checked_step_count(math.sqrt(length * max_curvature), self.fewer_steps)
            yield RepeatedStep(*chebyshev(length * span / sum(lengths), max_curvature), repeats=1)


def chebyshev(length: float, max_curvature: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the learning rates and the momenta of one damped Chebyshev step, `(stages,)` each.

    With `s` stages and `ω₀ = 1 + 2/s² = cosh θ`, the Chebyshev polynomials are `Tⱼ(ω₀) = cosh jθ`.
    `s` is the least number with `length · max_curvature ≤ (1 + ω₀)/ω₁`, where `ω₁ = Tₛ/Tₛ′`. That
    bound stays below `4s²/3`.

    Args:
      length: The time τ that the step covers.
      max_curvature: The curvature up to which the step must be stable.
    """
    stages = max(1, math.isqrt(int(0.75 * length * max_curvature)))
    while True:
        omega0 = 1 + 2 / stages**2
        theta = 2 * math.asinh(1 / stages)
        omega1 = math.sinh(theta) / (stages * math.tanh(stages * theta))
        if length * max_curvature <= (1 + omega0) / omega1:
            break
        stages += 1
    t = np.cosh(np.arange(stages + 1) * theta)
    rates = np.concatenate([[omega1 / omega0], 2 * omega1 * t[1:-1] / t[2:]])
    return length * rates, np.concatenate([[0], t[:-2] / t[2:]])
