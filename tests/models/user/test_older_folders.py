"""Folders that a release wrote before modules had inferred layers or any scaling."""

import shutil

import flax.linen as nn
import numpy as np
import optax
import pytest
from support import DATA, without_figures

import ntk_vs_finite

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(1)(x)


def old_config(model, **finite):
    return {
        "taus": (0.01, 0.03),
        "data": {"train_size": 12, "test_size": 8},
        "model": model,
        "finite": {"widths": (8, 16), "members": 3, "steps": (2, 5), "measure": ()} | finite,
    }


# The config that wrote each folder of the archive.
CONFIGS = {
    "module": old_config({"module": Mlp}),
    "module_mup": old_config({"module": Mlp, "parameterization": "mup"}),
    "adam": old_config({"depth": 2}, optimizer="adam"),
    "lamb": old_config({"depth": 2, "parameterization": "mup"}, optimizer=optax.lamb),
}


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(DATA / "runs" / "format-2-modules.tar.gz", tmp_path, filter="data")
    return tmp_path


def test_a_module_that_was_begun_without_hidden_layers_grows_without_them(old):
    before = ntk_vs_finite.load(old / "module", module=Mlp).predictions(16).members
    with without_figures():
        grown = ntk_vs_finite.run(old_config({"module": Mlp}, widths=(8, 16, 24)), old / "module")
    trained = grown.results[grown.results.ensemble == "trained"]
    assert set(trained.width) == {8, 16, 24}
    assert "feature_drift" not in set(trained.quantity)
    np.testing.assert_array_equal(grown.predictions(16).members, before)


@pytest.mark.parametrize(("name", "members"), [("module_mup", 3), ("adam", 4), ("lamb", 3)])
def test_an_old_run_grows_under_the_scaling_that_it_was_trained_with(name, members, old):
    """A width whose checkpoints are removed trains again to the numbers that the release gave."""
    config = CONFIGS[name]
    code = {"module": config["model"].get("module")}
    before = ntk_vs_finite.load(old / name, **code).predictions(16).members
    shutil.rmtree(next(old.glob(f"{name}/checkpoints/*/width_16")))
    grown = config | {"finite": config["finite"] | {"members": members}}
    again = ntk_vs_finite.run(grown, old / name, mode="train")
    np.testing.assert_allclose(again.predictions(16).members[:3], before, atol=1e-5)
    assert not (old / name / "exponents.json").exists()
