"""A user's module or activation: what is refused, and how a folder knows it again."""

import json
import shutil
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import SMALL, contents, rows, run, value

import ntk_vs_finite
from ntk_vs_finite import ACTIVATIONS, Nonlinearity, UserError, estimators

pytestmark = pytest.mark.usefixtures("without_sharpness")

SHORT = SMALL | {"taus": 0.3, "finite.widths": 8, "finite.members": 3}


def module_with(activation, **options):
    class Mine(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            h = activation(nn.Dense(self.width, **options)(x))
            return nn.Dense(1, kernel_init=nn.initializers.zeros)(h)

    return Mine


def with_half_the_gradient(u):
    return (nn.relu(u) + jax.lax.stop_gradient(nn.relu(u))) / 2


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    return run(SHORT | {"model.module": module_with(nn.relu)}, tmp_path_factory.mktemp("begun"))


@pytest.mark.parametrize("fingerprint", [True, False], ids=["now", "from an older release"])
@pytest.mark.parametrize(
    ("edited", "part"), [(nn.tanh, "outputs"), (with_half_the_gradient, "its gradients differ")]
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
            run(SHORT | {"model.module": module_with(edited)}, folder, mode=mode)
    assert contents(folder) == before


def test_the_same_function_in_other_words_resumes(begun):
    again = module_with(lambda u: jnp.where(u > 0, u, 0))
    assert run(SHORT | {"model.module": again}, begun.workdir).results.equals(begun.results)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (module_with(nn.relu, dtype=jnp.bfloat16), "computes in bfloat16"),
        (module_with(lambda u: u.astype(jnp.float16).astype(u.dtype)), "computes in float16"),
        (module_with(nn.relu, param_dtype=jnp.bfloat16), "parameters of bfloat16"),
        (module_with(lambda h: h - h.mean(0)), "mixes the points within a batch"),
    ],
    ids=["bfloat16", "float16", "parameters", "mixing"],
)
def test_a_module_whose_numbers_would_be_wrong_is_refused(tmp_path, module, message):
    with pytest.raises(UserError, match=message):
        run(SHORT | {"model.module": module}, tmp_path)
    assert not list(tmp_path.iterdir())


class Block(nn.Module):
    width: int

    @nn.compact
    def __call__(self, h):
        h = nn.tanh(3 * nn.Dense(self.width)(h))
        self.sow("intermediates", "hidden", h)
        return h


class Nested(nn.Module):
    """Its layers are sown neither in the order of their names nor each module's together."""

    width: int

    @nn.compact
    def __call__(self, x, keep=lambda h: h):
        self.sow("intermediates", "hidden", keep(h := nn.relu(nn.Dense(self.width)(x))))
        h = keep(Block(self.width, name="z")(h))
        self.sow("intermediates", "hidden", keep(h := nn.relu(nn.Dense(self.width)(h))))
        return nn.Dense(1)(keep(Block(self.width, name="a")(h)))


def test_layers_sown_in_submodules_count_in_the_order_of_the_call(tmp_path):
    found = run(SHORT | {"model.module": Nested, "finite.measure": "gibbs"}, tmp_path)
    layers = []
    for index in range(3):
        module, variables = found.member(8, index)
        module.apply(variables, found.data.train.x, lambda h: (layers.append(h), h)[1])
    expected = np.reshape([estimators.gibbs_information(h).i_xt for h in layers], (3, 4)).mean(0)
    np.testing.assert_allclose(rows(found.results, "trained", "gibbs_i_xt").value, expected, 1e-3)


def test_a_run_with_its_own_activation_opens_without_it_and_knows_another(tmp_path):
    keys = SHORT | {"model.activation": "mine", "finite.measure": ()}
    with mock.patch.dict(ACTIVATIONS, mine=Nonlinearity(jnp.abs, lambda stax: stax.Abs())):
        loss = value(run(keys, tmp_path).results, "trained", "loss", "test")
    later = ntk_vs_finite.load(tmp_path)
    assert value(later.results, "trained", "loss", "test") == loss
    assert later.plot("loss").axes
    assert later.predictions(8).members.shape == (3, 9, 1)
    run(keys, tmp_path, mode="report")
    with pytest.raises(UserError, match=r"'mine' is not one of .* give the --config"):
        later.predictions()
    with (
        mock.patch.dict(ACTIVATIONS, mine=ACTIVATIONS["relu"]),
        pytest.raises(UserError, match="not the one that"),
    ):
        run(keys, tmp_path)
