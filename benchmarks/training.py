"""Training against a bare matmul, against a plain Optax loop, and `flow` against `sgd`."""

import tempfile
from typing import Any

import numpy as np

from benchmarks.harness import cost, timed
from ntk_vs_finite import config, data
from ntk_vs_finite.plan import Plan

STEPS = 100


def problem(points: int, width: int, members: int) -> tuple[Plan, data.Dataset]:
    settings = config.parse(
        {
            "data": {"train_size": points, "test_size": points},
            "finite": {"widths": width, "members": members, "learning_rate": 1e-4},
        }
    )
    return Plan.from_config(settings, config.Rules()), data.load(settings.data)


def our_steps(points: int, width: int, members: int) -> tuple[float, Any]:
    """`STEPS` steps of all members, path length included."""
    import jax

    from ntk_vs_finite.finite.devices import Devices
    from ntk_vs_finite.finite.ensemble import Ensemble

    plan, dataset = problem(points, width, members)
    ensemble = Ensemble.build(plan.setup, dataset, 1.5, width, Devices.from_devices(jax.devices()))
    block = plan.setup.eval_times.schedule(1e-4).block(0, STEPS)
    states = [ensemble.init()]

    def train() -> None:
        states.append(jax.block_until_ready(ensemble.advance(states.pop(), block)))

    return timed(train, repeats=3, warm_up=True)


def optax_loop(points: int, width: int, members: int) -> tuple[float, Any]:
    import jax
    import optax

    plan, dataset = problem(points, width, members)
    module, optimizer = plan.setup.model.network(width, 1, 1.5), optax.sgd(1e-4)
    x, y = (jax.numpy.asarray(a, np.float32) for a in (dataset.train.x, dataset.train.y))

    @jax.jit
    def step(params: Any, state: Any, x: Any, y: Any) -> Any:
        grads = jax.grad(lambda params: optax.l2_loss(module.apply(params, x), y).sum())(params)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state

    starts = [module.init(jax.random.key(i), x) for i in range(members)]

    def train() -> None:
        for params in starts:
            state = optimizer.init(params)
            for _ in range(STEPS):
                params, state = step(params, state, x, y)
            jax.block_until_ready(params)

    return timed(train, repeats=3, warm_up=True)


def matmuls(points: int, width: int) -> tuple[float, Any]:
    import jax

    a, b = (
        jax.random.normal(jax.random.key(0), shape) for shape in ((points, width), (width, width))
    )
    product = jax.jit(lambda a, b: jax.numpy.matmul(a, b, precision="highest"))

    def multiply() -> None:
        for _ in range(STEPS):
            result = product(a, b)
        result.block_until_ready()

    return timed(multiply, repeats=3, warm_up=True)


def flop_rate() -> str:
    points, members, lines = 1000, 3, []
    for width in (512, 1024):
        ours, bare = cost(our_steps, points, width, members), cost(matmuls, points, width)
        # Two products for the first layer, whose input needs no gradient, and three for the others.
        work = members * 2 * points * (2 * 30 * width + 3 * width**2 + 3 * width)
        rate, peak = (
            STEPS * f / c.seconds / 1e9 for f, c in ((work, ours), (2 * points * width**2, bare))
        )
        lines.append(
            f"width {width}: {rate / peak:.0%}, {rate:.0f} against {peak:.0f} GFLOP/s, in "
            f"{ours.gigabytes:.2f} against {bare.gigabytes:.2f} GB"
        )
    return "; ".join(lines)


def many_members() -> str:
    ours, loop = cost(our_steps, 64, 32, 64), cost(optax_loop, 64, 32, 64)
    return f"{loop.seconds / ours.seconds:.1f}× faster: {ours} against {loop}"


def slow_problem() -> dict[str, Any]:
    """A noisy wave in four dimensions. The Gaussian data are fitted exactly long before the end."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 256, 4))
    y = np.sin(x.sum(-1) / 2) + 0.1 * rng.normal(size=(2, 256))
    return {"train": (x[0], y[0]), "test": (x[1], y[1])}


def to_late_time(optimizer: str) -> tuple[float, Any]:
    """Times training alone, with its compilation, checks of the curvature and checkpoints."""
    from scipy import linalg

    import ntk_vs_finite
    from ntk_vs_finite.finite import trainer

    given: dict[str, Any] = {
        "data": {"standardize": False},
        "model": {"activation": "erf", "weight_variances": 1.0},
        "finite": {
            "widths": 64,
            "members": 3,
            "optimizer": optimizer,
            "headroom": 16,
            "max_tau": "inf",
        },
    }
    problem, arrays = (
        Plan.from_config(config.parse(given), config.Rules()).limits.problem,
        slow_problem(),
    )
    top = linalg.eigvalsh(problem.build_kernel(1.0).on_train(arrays["train"][0]).ntk)[-1]
    given["taus"] = (5e4 / top, 1e5 / top)
    with tempfile.TemporaryDirectory() as workdir:
        seconds, _ = timed(lambda: ntk_vs_finite.run(given, workdir, mode="train", **arrays))
        table = ntk_vs_finite.run(given, workdir, mode="analyze", **arrays).results
    plan = Plan.from_config(config.parse(given), config.Rules())
    steps = plan.setup.eval_times.schedule(plan.setup.step_rule.rate(top))
    # A round of power iteration is a gradient and its tangent: about three gradients' work.
    rounds = trainer.COLD_ITERATIONS + trainer.WARM_ITERATIONS * (
        len(steps.curvature_check_steps()) - 1
    )
    figures = table[table.width.notna()].set_index(["ensemble", "quantity", "split", "tau"]).value
    return seconds, (len(steps.rates) + 3 * rounds, figures.sort_index())


def late_times() -> str:
    flow, sgd = cost(to_late_time, "flow"), cost(to_late_time, "sgd")
    (few, ours), (many, theirs) = flow.result, sgd.result
    compared = [
        ("gap", "output_rms", "test"),
        ("trained", "path_length", "train"),
        ("trained", "loss", "test"),
    ]
    errors = [f"{key[1]} {ours[key].iloc[-1] / theirs[key].iloc[-1] - 1:+.1%}" for key in compared]
    half, whole = theirs["trained", "loss", "train"]
    return (
        f"{many / few:.0f}× fewer gradients and {sgd.seconds / flow.seconds:.0f}× less time: "
        f"{flow} against {sgd}; {', '.join(errors)}; "
        f"training loss {half:.2g} at half time, {whole:.2g} at the end"
    )
