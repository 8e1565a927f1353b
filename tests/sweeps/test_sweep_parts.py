"""A sweep's flags and its means over seeds."""

import itertools

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.cli import flags
from ntk_vs_finite.sweeps import averaging, command, keys


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("data.train_size=32,None,32.0", (32, None)),
        ("data.train_size=(32, 64)", (32, 64)),
        ("finite.optimizer=optax.lion,sgd", ("optax.lion", "sgd")),
        ("data.path=a/o'b.csv,'c,d.csv'", ("a/o'b.csv", "c,d.csv")),
        ("data.standardize=True,false", (True, False)),
        ("taus=(0.1,1),(1,inf)", ((0.1, 1.0), (1.0, np.inf))),
        ("taus=[[0.1,1],[1,10]]", ((0.1, 1.0), (1.0, 10.0))),
        ("taus=(0.1,1)", ((0.1, 1.0),)),
        ("model.weight_variances=1,2", ((1.0,), (2.0,))),
        ("finite.widths=(),((11,6),(7,6))", ((), ((7, 6), (11, 6)))),
    ],
)
def test_a_flag_gives_its_values(flag, expected):
    given, _ = flags.parse(["launch.py", f"--sweep.{flag}"])
    assert command.read(given.sweep) == {flag.partition("=")[0]: expected}


def test_no_two_values_share_a_folder():
    alike = ["a/b", "a b", "a-b", "A-b", "..", ".", "é", "è", "x" * 300, "x" * 301]
    names = {keys.slug(value).lower() for value in alike}
    assert len(names) == len(alike)
    assert all(len(name) < 50 and "/" not in name and name.isascii() for name in names)


def table(values, **columns):
    same = {"ensemble": "trained", "weight_variance": 1.0, "width": 8, "step": 5, "tau": 1.0}
    same |= {"split": "test", "layer": np.nan, "quantity": "loss", "stderr": 0.1, "unit": "u"}
    return pd.DataFrame(same | columns | {"value": values})


def test_seeds_that_reach_one_tau_in_different_steps_are_averaged():
    given = table([1.0, 2, 6, 7, 9], step=[5, 6, 7, 1, 3], tau=[1, 1, 1, np.nan, np.nan])
    found = averaging.over_seeds(given.assign(seed=[0, 1, 2, 0, 0]), [], ["seed"])
    np.testing.assert_allclose(found.value, [3, 7, 9])
    np.testing.assert_allclose(found.stderr, [(7 / 3) ** 0.5, np.nan, np.nan])
    np.testing.assert_array_equal(found[["step", "runs"]], [[np.nan, 3], [1, 1], [3, 1]])


def test_the_error_over_two_crossed_seeds_is_the_spread_of_their_mean():
    """Runs that share a seed share its luck. They are not independent."""
    rng, trials = np.random.default_rng(0), 2000
    shapes = [(trials, 4, 1), (trials, 1, 5), (trials, 4, 5)]
    values = sum(rng.normal(size=shape) for shape in shapes)
    trial, seed, split = np.transpose(list(itertools.product(*map(range, values.shape))))
    given = table(values.ravel(), trial=trial, seed=seed, split_seed=split)
    found = averaging.over_seeds(given, ["trial"], ["seed", "split_seed"])
    assert np.square(found.stderr).mean() == pytest.approx(1 / 4 + 1 / 5 + 1 / 20, rel=0.05)
