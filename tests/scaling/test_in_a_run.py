"""What a run measures, what it stores, and how it compares the widths of a module as written."""

import json
from unittest import mock

import flax.linen as nn
import numpy as np
import optax
import pandas as pd
import pytest
from support import SMALL, plan, rows, run, settings

from ntk_vs_finite import UserError
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite import width_scaling
from ntk_vs_finite.scaling import measure

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

KEYS = SMALL | {"finite.measure": (), "finite.steps": (3,), "model.depth": 1}
KEYS |= {"infinite.kernel": "analytic"}


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        hidden = nn.tanh(nn.Dense(self.width)(x))
        return nn.Dense(1)(hidden)


def test_the_widths_of_a_module_as_written_are_at_one_stage_of_training(tmp_path):
    """On one clock the wider networks would have trained several times as far."""
    keys = KEYS | {"model.module": Mlp, "finite.widths": (64, 512), "finite.members": 8}
    found = run(keys | {"taus": 0.002}, tmp_path)
    narrow, wide = rows(found.results, "trained", "output_move").itertuples()
    assert narrow.step == wide.step and wide.value == pytest.approx(narrow.value, rel=0.3)
    training = pd.read_csv(tmp_path / "widths.csv")
    assert training.clock[0] == 1 and 5 < training.clock[1] < 8


def test_a_resumed_run_keeps_its_exponents_and_the_base_width_is_as_written(tmp_path):
    keys = KEYS | {"model.module": Mlp, "finite.optimizer": "adamw", "finite.weight_decay": 1}
    keys |= {"model.base_width": 16}
    scaled = keys | {"model.parameterization": "ntk"}
    run(scaled, tmp_path / "scaled", mode="train")
    saved = json.loads((tmp_path / "scaled" / "exponents.json").read_text())["tensors"]
    assert saved["Dense_1/kernel"] == {"size": 1, "gradient": 1, "update": 1}
    with mock.patch.object(measure, "WidthPair", side_effect=AssertionError):
        grown = run(scaled | {"finite.members": 8}, tmp_path / "scaled", mode="train")
        written = run(keys, tmp_path / "written", mode="train")
    np.testing.assert_allclose(
        grown.predictions(16).members[:4], written.predictions(16).members, atol=1e-6
    )


def test_under_mup_a_clip_that_never_acts_gives_the_numbers_of_sgd(tmp_path):
    def clipped(learning_rate):
        return optax.chain(optax.clip_by_global_norm(1e3), optax.sgd(learning_rate))

    keys = KEYS | {"model.parameterization": "mup", "finite.learning_rate": 0.01, "taus": 0.03}
    plain, scaled = (
        run(keys | {"finite.optimizer": each}, tmp_path / str(i), mode="train").predictions(16)
        for i, each in enumerate(("sgd", clipped))
    )
    assert (tmp_path / "1" / "exponents.json").exists()
    np.testing.assert_allclose(scaled.members, plain.members, atol=1e-6)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"model.parameterization": "mup"},
        {"model.parameterization": "lecun", "finite.optimizer": "adam"},
    ],
)
def test_runs_that_need_no_exponents_measure_none(keys):
    with mock.patch.object(measure, "WidthPair", side_effect=AssertionError):
        data = data_lib.load(settings(KEYS).data)
        assert width_scaling.measure_exponents(plan(KEYS | keys).setup, data) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.parameterization": "lecun"}, "a module draws its own weights"),
        (
            {"model.parameterization": "ntk", "finite.optimizer": "langevin"},
            "adds noise, for which .* has no scaling",
        ),
    ],
)
def test_what_cannot_rescale_a_module_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        plan({"model.module": Mlp} | keys)
