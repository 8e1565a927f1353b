"""The stepped limit against neural-tangents' `gradient_descent`, under cross-entropy.

Both get the same kernels and initial outputs in float64, go to the same time, and give the outputs
on both splits. Ours takes the networks' 500 steps, and theirs integrates the flow that those
approach. Neither is timed while it compiles.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import cost, timed
from ntk_vs_finite import config, data

POINTS, TEST, CLASSES, STEPS = 1000, 500, 10, 500


def problem(networks: int) -> tuple[Any, ...]:
    """Returns the plan, its rate, both splits' NTKs, the targets and both splits' starts."""
    from ntk_vs_finite.plan import Plan

    keys = {"finite.objective": "cross_entropy", "finite.steps": STEPS}
    plan, rng = Plan.from_config(config.parse({}, keys), config.Rules()), np.random.default_rng(0)
    x = data.load(config.DataSettings(train_size=POINTS, test_size=TEST))
    targets = np.eye(CLASSES)[x.train.x[:, :CLASSES].argmax(1)]
    network = plan.limits.problem.build_kernel(1.5)
    ntk, cross = network.on_train(x.train.x).ntk, network.on_test(x.test.x, x.train.x).ntk
    rate = plan.setup.step_rule.rate(
        plan.setup.recipe.curvature(np.linalg.eigvalsh(ntk)[-1], POINTS, POINTS)
    )
    starts = (rng.standard_normal((n, networks, CLASSES)) for n in (POINTS, TEST))
    return plan, rate, ntk, cross, targets, *starts


def clocked(solve: Callable[[], np.ndarray]) -> tuple[float, Any]:
    """Times a second call of `solve`, and returns its CPU seconds beside its result."""
    solve()
    before = time.process_time()
    seconds, outputs = timed(solve)
    return seconds, (time.process_time() - before, outputs)


def ours(networks: int) -> tuple[float, Any]:
    """Times our simulation of so many networks."""
    from ntk_vs_finite.infinite.solvers.stepped.simulation import simulate
    from ntk_vs_finite.infinite.solvers.stepped.updaters import DenseUpdater

    plan, rate, ntk, cross, targets, train, test = problem(networks)

    def solve() -> np.ndarray:
        schedule = plan.setup.schedule(rate, POINTS)
        [end] = simulate(plan.setup.recipe, schedule, DenseUpdater(ntk), targets, train)
        return np.concatenate([train + end.moved, test + np.tensordot(cross, end.alpha, 1)])

    return clocked(solve)


def theirs(networks: int) -> tuple[float, Any]:
    """Times neural-tangents on the same networks."""
    import jax
    import jax.numpy as jnp

    from ntk_vs_finite.models.layers import tangents

    _, rate, ntk, cross, targets, train, test = problem(networks)
    jax.config.update("jax_enable_x64", True)

    def loss(z: Any, y: Any) -> Any:
        return -jnp.mean(jnp.sum(jax.nn.log_softmax(z) * y, axis=1))

    @jax.jit
    def solve(ntk: Any, cross: Any, train: Any, test: Any) -> Any:
        predict = tangents.load("predict").gradient_descent(loss, ntk, targets)
        over_networks = jax.vmap(
            lambda a, b: jnp.concatenate(predict(STEPS * rate, a, b, cross)), 1, 1
        )
        return over_networks(train, test)

    return clocked(lambda: np.asarray(solve(ntk, cross, train, test)))


def stepped() -> str:
    """Compares the two libraries on one network and on eight."""
    lines = []
    for networks in (1, 8):
        one, other = cost(ours, networks), cost(theirs, networks)
        apart = np.abs(one.result[1] - other.result[1]).max()
        lines.append(
            f"{networks} networks: {one} ({one.result[0]:.1f} CPU s) against {other} "
            f"({other.result[0]:.1f} CPU s); logits of up to {np.abs(one.result[1]).max():.0f} "
            f"differ by {apart:.0e}"
        )
    return "; ".join(lines)
