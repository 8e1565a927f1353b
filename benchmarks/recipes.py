"""Checks that twins hold under other objectives, batches and optimisers."""

import itertools

import numpy as np
import optax

from benchmarks import runs


def cosine(learning_rate: float) -> optax.GradientTransformation:
    """Returns Nesterov momentum on a cosine schedule, as an example of a user's optimiser."""
    return optax.sgd(optax.cosine_decay_schedule(learning_rate, 12), momentum=0.8, nesterov=True)


def twins() -> str:
    """Finds the largest gap over all mixes of options at depth 0, where it should be rounding."""
    choices = {
        "finite.objective": ("squared", "cross_entropy"),
        "finite.batch_size": (None, 4),
        "finite.ridge": (0.0, 0.3),
        "model.center": (False, True),
        "finite.optimizer": ("sgd", "momentum", cosine),
    }
    fixed = {"model.depth": 0, "data.task": "classification", "finite.steps": 14, "taus": 0.5}
    fixed |= {"finite.widths": 1, "finite.members": 3}
    x, labels = np.random.default_rng(0).normal(size=(24, 4)), np.arange(24) % 3
    gaps = []
    for mix in itertools.product(*choices.values()):
        conclusions = runs.results(fixed | dict(zip(choices, mix, strict=True)), train=(x, labels))
        gaps.append(runs.last(runs.ensemble_rows(conclusions, "gap"), "output_rms").value)
    return f"the largest output_rms of {len(gaps)} mixes is {max(gaps):.1e}"


def exponents() -> str:
    """Fits the gap's exponent for a ReLU MLP on 200 Fashion-MNIST images, under three recipes."""
    base = runs.fashion(200, 200) | {"finite.members": 8, "finite.steps": 100, "taus": 0.1}
    changes: dict[str, dict] = {
        "cross-entropy": {"finite.objective": "cross_entropy", "finite.learning_rate": 0.5},
        "batches of 16": {"finite.batch_size": 16},
        "lecun": {"model.parameterization": "lecun"},
    }
    lines = []
    for name, change in changes.items():
        row = runs.last(runs.results(base | change).verdicts, "output_rms")
        interval = f"{row.exponent_low:.2f} to {row.exponent_high:.2f}"
        lines.append(f"{name}: {row.exponent:.2f} ({interval}) at step {row.step}")
    return "; ".join(lines)


def path_headroom() -> str:
    """Measures how the gap in a narrow ReLU network's path length depends on the step size."""
    keys = {"data.name": "single_index", "data.train_size": 128, "data.test_size": 16}
    keys |= {"finite.widths": 32, "finite.members": 6, "taus": 10, "finite.max_tau": 10}
    lines = []
    for headroom in (8, 32, 128):
        conclusions = runs.results(keys | {"finite.headroom": headroom})
        gap, matched, flow = (
            runs.last(runs.ensemble_rows(conclusions, ensemble), "path_length", "train").value
            for ensemble in ("gap", "matched", "infinite")
        )
        lines.append(f"headroom {headroom}: gap {gap:.3f}, matched {matched:.3f} of {flow:.3f}")
    return "; ".join(lines)
