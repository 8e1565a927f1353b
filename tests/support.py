"""What many tests share. Settings are dicts by dotted key, as the flags name them."""

import contextlib
import hashlib
import os
import pathlib
import subprocess
import sys
from unittest import mock

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import ntk_vs_finite
from ntk_vs_finite import config
from ntk_vs_finite.plan import Plan

ROOT = pathlib.Path(__file__).parents[1]
DATA = ROOT / "tests" / "fixtures"
PLACE = ["ensemble", "weight_variance", "width", "step", "tau", "split", "layer", "quantity"]

# The smallest run that has all six ensembles.
SMALL = {
    "taus": (0.05, 0.3, 1.0, float("inf")),
    "data.train_size": 12,
    "data.test_size": 9,
    "model.activation": "erf",
    "model.weight_variances": (1.0,),
    "finite.widths": (16,),
    "finite.members": 4,
    "finite.max_tau": 1.0,
}
KEPT = SMALL | {"finite.keep": "all"}


def settings(keys):
    return config.parse({}, keys)


def plan(keys):
    return Plan.from_config(settings(keys), config.Rules())


def training_setup(keys):
    return plan(keys).setup


@contextlib.contextmanager
def without_figures():
    """Skips the figures and the forecast, which outlast a small run. The page is still written."""
    with (
        mock.patch("ntk_vs_finite.report.saving.render", lambda draw: {"png": b"", "pdf": b""}),
        mock.patch("ntk_vs_finite.analysis.forecast.is_automatic", return_value=False),
    ):
        yield


def run(keys, workdir, **arguments):
    with without_figures():
        return ntk_vs_finite.run(config.to_dict(settings(keys)), workdir, **arguments)


def closed_form(path, workdir, keys=()):
    """A file as both training and test set, as it is, with no finite networks."""
    source = {"data.name": "file", "data.path": path, "data.test_path": path}
    return run(source | {"data.standardize": False, "finite.widths": ()} | dict(keys), workdir)


def rows(table, ensemble, quantity, split=None, **place):
    place |= {"ensemble": ensemble, "quantity": quantity} | ({"split": split} if split else {})
    return table[np.all([table[name].isin([wanted]) for name, wanted in place.items()], axis=0)]


def value(*arguments, **place):
    [found] = rows(*arguments, **place).value
    return found


def slope(widths, values):
    return np.polyfit(np.log(np.asarray(widths, float)), np.log(values), 1)[0]


def assert_same_table(ours, theirs, tolerance=0.0):
    """A gap is a difference, so rounding is measured against the quantity's own size."""
    pd.testing.assert_frame_equal(ours[PLACE], theirs[PLACE])
    size = theirs.value.abs().groupby(theirs.quantity).transform("max")
    for column in ("value", "stderr"):
        error = (ours[column].fillna(-1) - theirs[column].fillna(-1)).abs()
        assert (error <= tolerance * size).all(), ours.assign(error=error / size).nlargest(
            5, "error"
        )


def assert_summarizes_the_estimators(finished, limit, information="i_zx_lower"):
    """A run's summary must give all three for its networks and for the ensemble `limit`."""
    summary = finished.summary().set_index("quantity")
    estimators = summary.loc[[information, "path_length", "gibbs_i_xt"]]
    assert estimators[["finite", "limit"]].notna().all(axis=None), list(estimators.verdict)
    assert list(estimators.gap) == pytest.approx(list(estimators.finite - estimators.limit))
    values = finished.results.groupby(["ensemble", "quantity"]).value.last()
    assert list(estimators.limit) == list(values[limit][estimators.index])


def contents(folder):
    """A digest of each file, to show that a folder was left untouched."""
    files = (path for path in pathlib.Path(folder).rglob("*") if path.is_file())
    return {p: hashlib.sha256(p.read_bytes()).digest() for p in files if p.name != ".lock"}


def saved(folder, kind):
    found = folder.glob(f"checkpoints/*/*/trained_0/{kind}_*")
    return sorted(found, key=lambda path: int(path.name.split("_")[1]))


def flags(keys, workdir):
    named = [f"--config.{name}={given}" for name, given in keys.items()]
    return ["--config=from_file", "--config.data.name=gaussian", f"--workdir={workdir}", *named]


def start(*arguments, devices=1, platform="cpu"):
    """The command in a process of its own, with that many simulated devices."""
    return subprocess.Popen(
        [sys.executable, ROOT / "launch.py", *arguments],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": platform},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def images(points, side=6, classes=2, seed=0):
    """Noisy copies of one pattern for each class."""
    patterns = np.random.default_rng(0).normal(size=(classes, side, side, 1))
    labels = np.arange(points) % classes
    noise = np.random.default_rng(seed + 1).normal(size=(points, side, side, 1))
    return (patterns[labels] + noise).astype(np.float32), labels


def module_with(activation, **options):
    """Returns a module with one hidden layer, and a read-out that starts at zero."""

    class Mine(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            h = activation(nn.Dense(self.width, **options)(x))
            return nn.Dense(1, kernel_init=nn.initializers.zeros)(h)

    return Mine
