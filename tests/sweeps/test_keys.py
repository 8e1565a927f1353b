"""The values of a sweep's flags, and the names of its folders."""

import numpy as np
import pytest

from ntk_vs_finite.cli import flags
from ntk_vs_finite.sweeps import command, keys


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
    parsed, _ = flags.parse(["launch.py", f"--sweep.{flag}"])
    assert command.read(parsed.sweep) == {flag.partition("=")[0]: expected}


def test_no_two_values_share_a_folder():
    alike = ["a/b", "a b", "a-b", "A-b", "..", ".", "é", "è", "x" * 300, "x" * 301]
    names = {keys.slug(value).lower() for value in alike}
    assert len(names) == len(alike)
    assert all(len(name) < 50 and "/" not in name and name.isascii() for name in names)
