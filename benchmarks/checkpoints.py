"""Imports the checkpoints of a plain training loop: are the rows right, and what does it cost?"""

import collections
import pathlib
import tempfile
import time
from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax
import pandas as pd
from flax.training.train_state import TrainState

import ntk_vs_finite
from benchmarks import harness, plain_loop
from benchmarks.plain_loop import Mlp
from ntk_vs_finite import config

RATE = 0.005
_PLACE = ["ensemble", "width", "step", "tau", "split", "layer", "quantity"]


def checkpoint_formats() -> str:
    """The largest difference between our own run's rows and those of each format's checkpoints."""
    widths, steps, (x, y), test = (16, 32, 64), range(5), *_data()
    keys = {"finite.widths": widths, "finite.members": 3, "data.standardize": False}
    keys |= {"taus": [RATE * step for step in steps]}
    with tempfile.TemporaryDirectory() as name, _without_report():
        root, patterns, lines = pathlib.Path(name), {}, []
        ours = ntk_vs_finite.run(_config(keys), root / "ours", train=(x, y), test=test)
        for width in widths:
            for member in range(3):
                module, variables = ours.member(width, member, step=0)
                state = TrainState.create(apply_fn=module.apply, tx=_SGD, **variables)
                for now in plain_loop.train(state, x, y, steps):
                    for form in plain_loop.FORMATS:
                        patterns[form] = plain_loop.save(now, root / form, form, width, member)
        for form, pattern in patterns.items():
            run = ntk_vs_finite.from_checkpoints(
                _config(keys), root / f"run {form}", pattern, train=(x, y), test=test
            )
            lines.append(f"{form}: {_difference(ours.results, run.results)}")
    return "\n  ".join(["", *lines])


def one_seed(trials: int = 6) -> str:
    """The regime that is named from one network at each of five widths, over several seeds."""
    widths, (x, y), test = (32, 64, 128, 256, 512), *_data()
    counts: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    for scheme in ("mup", "ntk"):
        base = ntk_vs_finite.scale_to_width(Mlp, x, _SGD, 64, parameterization=scheme)
        scalings, modules = {w: base.at(w) for w in widths}, {w: Mlp(w) for w in widths}
        # The regime is judged without a kernel, since sampling one would take most of the time.
        keys = {"model.parameterization": scheme, "model.center": False, "finite.measure": ()}
        keys |= {"infinite.kernel": "analytic"}
        for trial in range(trials):
            with tempfile.TemporaryDirectory() as name, _without_report():
                root = pathlib.Path(name)
                for width, scaling in scalings.items():
                    state = _initial_state(modules[width], x, 1000 * trial, scaling.optimizer)
                    for now in plain_loop.train(state, x, y, (0, 1, 10, 50), scaling.output_scale):
                        pattern = plain_loop.save(now, root, "npz", width, 0)
                for saved in ("with step 1", "without"):
                    run = ntk_vs_finite.from_checkpoints(
                        _config(keys), root / saved, pattern, train=(x, y), test=test
                    )
                    counts[f"{scheme}, {saved}"][run.regimes.regime[0]] += 1
                    for path in root.glob("w*/*/0001.npz"):
                        path.unlink()
    return "; ".join(f"{case}: {dict(count)}" for case, count in counts.items())


def many_checkpoints() -> str:
    """The CPU time and the peak memory of a whole import, and with ten times the checkpoints."""
    widths, (x, y), _ = (256, 512, 1024), *_data()
    lines = []
    with tempfile.TemporaryDirectory() as name:
        for saves in (3, 30):
            root = pathlib.Path(name) / str(saves)
            pattern = _save_sweep(root, widths, x, y, range(0, 30, 30 // saves))
            size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) / 1e9
            first = harness.cost(_import, pattern, root / "run")
            count = saves * len(widths) * 3
            lines.append(f"{count} checkpoints of {size:.2f} GB: {first}")
        lines.append(f"the same again: {harness.cost(_import, pattern, root / 'run')}")
    return "; ".join(lines)


_SGD = optax.sgd(RATE)


def _save_sweep(
    root: pathlib.Path, widths: Sequence[int], x: np.ndarray, y: np.ndarray, steps: Collection[int]
) -> str:
    base = ntk_vs_finite.scale_to_width(Mlp, x, _SGD, 64, parameterization="ntk")
    for width in widths:
        module, optimizer = Mlp(width), base.at(width).optimizer
        for member in range(3):
            for now in plain_loop.train(_initial_state(module, x, member, optimizer), x, y, steps):
                pattern = plain_loop.save(now, root, "StandardCheckpointer", width, member)
    return pattern


def _import(pattern: str, workdir: pathlib.Path) -> tuple[float, None]:
    settings, (train, test) = _config({"model.parameterization": "ntk"}), _data()
    start = time.process_time()
    ntk_vs_finite.from_checkpoints(settings, workdir, pattern, train=train, test=test)
    return time.process_time() - start, None


def _initial_state(
    module: Mlp, x: np.ndarray, seed: int, optimizer: optax.GradientTransformation
) -> TrainState:
    params = module.init(jax.random.key(seed + module.width), x)["params"]
    return TrainState.create(apply_fn=module.apply, params=params, tx=optimizer)


def _data() -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    x = np.random.default_rng(0).normal(size=(2, 32, 6)).astype(np.float32)
    y = np.sin(2 * x[..., :1]) + x[..., 1:2] / 2
    return (x[0], y[0]), (x[1], y[1])


def _config(keys: dict[str, Any]) -> dict[str, Any]:
    defaults = {"model.module": Mlp, "finite.learning_rate": RATE}
    return config.to_dict(config.parse({}, defaults | keys))


def _without_report() -> Any:
    return mock.patch("ntk_vs_finite.report.write")


def _difference(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """Says how many rows two tables share, and their largest difference over a quantity's size."""
    ours, theirs = (table.assign(tau=table.tau.round(9)) for table in (ours, theirs))
    both = ours.merge(theirs, on=_PLACE)
    size = both.value_x.abs().groupby(both.quantity).transform("max")
    error = ((both.value_x - both.value_y).abs() / size).groupby(both.quantity).max()
    sharpness, rest = error["sharpness"], error.drop("sharpness")
    return (
        f"{len(both)} of our {len(ours)} rows, within {rest.max():.1e} ({rest.idxmax()}), and the "
        f"sharpness within {sharpness:.1e}"
    )
