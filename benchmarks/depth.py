"""Checks that scaled residual branches learn alike at every depth, and that their twins follow."""

import itertools

import jax
import numpy as np
import optax

from benchmarks import runs
from ntk_vs_finite import config
from ntk_vs_finite.finite.updates import ScaledOptimizer
from ntk_vs_finite.measuring.network import NetworkSpec, TrainedParams
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.branches import by_tensor
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.training.observed import DataSize, Observed
from ntk_vs_finite.training.optimizers import Update

_WIDTH, _POINTS, _NETWORKS, _RATE = 64, 8, 16, 1e-3
_DEPTHS = {"resnet": (8, 32), "transformer": (4, 16)}


def depth_rule() -> str:
    """Measures how far the branches' first update moves the outputs, at two depths.

    Each line also has what the same update would do if only the branches' outputs were scaled, and
    not their learning rates.
    """
    lines = []
    for kind, optimizer, exponent in itertools.product(_DEPTHS, ("sgd", "adam"), (0.5, 1.0)):
        keys = {"model.kind": kind, "finite.optimizer": optimizer}
        keys |= {"model.branch_exponent": exponent}  # type: ignore[dict-item]
        power = 2 * exponent - 1 if optimizer == "sgd" else exponent - 1
        depths = np.array(_DEPTHS[kind])
        effects = np.array([_effect({**keys, "model.depth": int(depth)}) for depth in depths])
        with_rule, without = (
            ", ".join(f"{effect:.3g}" for effect in row)
            for row in (effects, effects / depths**power)
        )
        lines.append(
            f"{kind} at depths {_DEPTHS[kind]}, {optimizer}, exponent {exponent:g}: {with_rule} "
            f"(without the rule {without})"
        )
    return "\n  ".join(lines)


def depth_twins() -> str:
    """Fits how fast residual networks with an exponent of 1 approach their twins with width."""
    shared = {
        "model.kind": "resnet",
        "model.depth": 4,
        "model.branch_exponent": 1.0,
        "data.train_size": 16,
        "data.test_size": 16,
        "finite.widths": (32, 128, 512),
        "finite.members": 8,
        "finite.measure": (),
    }
    recipes = {
        "sgd": {"taus": 1.0},
        "adam": {"finite.learning_rate": 0.003, "finite.steps": (0, 20)},
    }
    lines = []
    for name, keys in recipes.items():
        conclusions = runs.results({**shared, **keys, "finite.optimizer": name})
        law = runs.last(conclusions.verdicts, "output_rms")
        gaps = conclusions.table.query("quantity == 'output_rms' and split == 'test'")
        last = gaps.sort_values("step").groupby("width").value.last()
        lines.append(
            f"{name}: {', '.join(f'{gap:.3g}' for gap in last)}, with an exponent of "
            f"{law.exponent:.2f} ({law.exponent_low:.2f} to {law.exponent_high:.2f})"
        )
    return "\n  ".join(lines)


def _effect(keys: runs.Keys) -> float:
    """Returns the root mean square change of the outputs, over the learning rate.

    The change is that from the branches' part of the first update, to first order.
    """
    size = DataSize(_POINTS, _POINTS, outputs=1)
    setup = Plan.from_config(config.parse({}, keys), config.Rules(), Observed(data_size=size)).setup
    spec = NetworkSpec(setup.model, setup.recipe, _WIDTH, (1,))
    network, rng = spec.module(setup.weight_variances[0]), np.random.default_rng(0)
    x = rng.standard_normal((_POINTS, 4, 8), np.float32)
    residuals = rng.standard_normal((_POINTS, 1), np.float32)

    def change(key: jax.Array) -> jax.Array:
        def outputs(params: Params) -> jax.Array:
            return forward.apply_eval(network, params, x)[0]

        params = forward.init(network, key, x)[0]
        jvp = jax.linearize(outputs, params)[1]
        [grads] = jax.linear_transpose(jvp, params)(residuals)
        optimizer = ScaledOptimizer.for_network(spec, params, jax.numpy.asarray(x))
        start = TrainedParams.from_delta(params, optax.tree.zeros_like(params))
        state = setup.recipe.optimizer.init(params)
        update = optimizer.apply(Update(_RATE), grads, state, start)[0]
        in_branch = by_tensor(setup.model.branches, lambda branch: branch.scale != 1, params)
        return jvp(optax.tree.mul(update, in_branch))

    # Without `jit`, all depths share the same few small programs.
    changes = np.asarray(jax.vmap(change)(jax.random.split(jax.random.key(0), _NETWORKS)))
    return float(np.sqrt(np.mean(changes**2))) / _RATE
