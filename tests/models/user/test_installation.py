"""A user's module where Flax cannot import NNX, and the version bounds that prevent that."""

import sys
import tomllib

import flax
import flax.linen as nn
import numpy as np
import pytest
from packaging.requirements import Requirement
from support import ROOT

from ntk_vs_finite import (
    UserError,
)
from ntk_vs_finite.models.user import hidden_layers
from ntk_vs_finite.models.user.module import UserModule

X = np.random.default_rng(0).normal(size=(8, 3))


class Linen(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.Dense(self.width)(x))


@pytest.fixture
def broken_nnx(monkeypatch):
    monkeypatch.setitem(sys.modules, "flax.nnx", None)  # Importing it now raises.
    monkeypatch.delattr(flax, "nnx", raising=False)
    for name in [name for name in sys.modules if name.startswith("ntk_vs_finite.")]:
        if name.endswith(".nnx"):
            monkeypatch.delattr(sys.modules[name.removesuffix(".nnx")], "nnx")
            monkeypatch.delitem(sys.modules, name)


@pytest.mark.parametrize("factory", [Linen, lambda width: Linen(width)])
def test_a_linen_module_needs_no_nnx(broken_nnx, factory):
    model = UserModule(factory)
    model.check([4], X, outputs=1)
    assert hidden_layers.as_written(model.network(4, 1, 1.0)) == Linen(4)


def test_a_failed_import_of_nnx_is_blamed_on_the_installation(broken_nnx):
    with pytest.raises(UserError, match=r"^The installed Flax \S+ cannot import NNX under JAX"):
        UserModule(lambda width, rngs: None).check([4], X, outputs=1)


def test_the_bounds_hold_the_pins_and_exclude_the_jax_that_breaks_nnx():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {r.name.lower(): r.specifier for r in map(Requirement, project["dependencies"])}
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split()[0].lower().split("==") for line in lines if not line.startswith("#"))
    assert [name for name in bounds if pins[name.replace("ml-", "ml_")] not in bounds[name]] == []
    assert "0.12.2" not in bounds["jax"]
