"""How a run's folder recognises a user's module or activation, and notices an edit to it."""

import json
import shutil
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from support import SMALL, contents, module_with, run, value

import ntk_vs_finite
from ntk_vs_finite import (
    ACTIVATIONS,
    Nonlinearity,
    UserError,
)

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")
SHORT = SMALL | {"taus": 0.3, "finite.widths": 8, "finite.members": 3}
SHORT |= {"infinite.kernel": "analytic"}


def with_half_the_gradient(u):
    return (nn.relu(u) + jax.lax.stop_gradient(nn.relu(u))) / 2


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    return run(SHORT | {"model.module": module_with(nn.relu)}, tmp_path_factory.mktemp("begun"))


@pytest.mark.parametrize("fingerprint", [True, False], ids=["now", "from an older release"])
@pytest.mark.parametrize(
    ("edited", "part"),
    [
        (module_with(nn.tanh), "outputs"),
        (module_with(with_half_the_gradient), "its gradients differ"),
    ],
    ids=["tanh", "half the gradient"],
)
def test_an_edited_module_is_known_behind_a_zero_read_out(
    begun, tmp_path, edited, part, fingerprint
):
    folder = shutil.copytree(begun.workdir, tmp_path / "copy")
    if not fingerprint:
        [header] = folder.glob("checkpoints/*/*/setup.json")
        header.write_text(json.dumps(json.loads(header.read_text()) | {"fingerprint": None}))
    before = contents(folder)
    for mode in ("all", "analyze"):
        with pytest.raises(UserError, match=f"not the one that .* was begun with.*{part}"):
            run(SHORT | {"model.module": edited}, folder, mode=mode)
    assert contents(folder) == before


def test_the_same_function_in_other_words_resumes(begun):
    again = module_with(lambda u: jnp.where(u > 0, u, 0))
    assert run(SHORT | {"model.module": again}, begun.workdir).results.equals(begun.results)


def test_a_run_with_its_own_activation_opens_without_it_and_knows_another(tmp_path):
    keys = SHORT | {"model.activation": "mine", "finite.measure": ()}
    with mock.patch.dict(ACTIVATIONS, mine=Nonlinearity(jnp.abs, lambda stax: stax.Abs())):
        loss = value(run(keys, tmp_path).results, "trained", "loss", "test")
    later = ntk_vs_finite.load(tmp_path)
    assert value(later.results, "trained", "loss", "test") == loss
    assert any(axes.lines for axes in later.plot("loss").axes)
    assert later.predictions(8).members.shape == (3, 9, 1)
    run(keys, tmp_path, mode="report")
    with pytest.raises(UserError, match=r"'mine' is not one of .* give the --config"):
        later.predictions()
    with (
        mock.patch.dict(ACTIVATIONS, mine=ACTIVATIONS["relu"]),
        pytest.raises(UserError, match="not the one that"),
    ):
        run(keys, tmp_path)
