"""Which shape a module gets when the inputs have three axes."""

from unittest import mock

import flax.linen as nn
import numpy as np
import pytest
from flax import nnx
from support import rows, run

import ntk_vs_finite
from ntk_vs_finite import UserError, config, preflight
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.plan import Plan

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

X = np.random.default_rng(0).normal(size=(15, 6, 4)).astype(np.float32)
Y = X[:, -1, 0]


def read_out_of(body):
    class Mine(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(body(self.width, x))

    return Mine


def flat(h):
    return h.reshape(len(h), -1)


class NnxRnn(nnx.Module):
    def __init__(self, width, rngs):
        self.rnn = nnx.RNN(nnx.GRUCell(4, width, rngs=rngs))
        self.last = nnx.Linear(width, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(self.rnn(x)[:, -1])


Gru = read_out_of(lambda n, x: nn.RNN(nn.GRUCell(n))(x)[:, -1])
Cnn = read_out_of(lambda n, x: flat(nn.relu(nn.Conv(n, (3, 3))(x))))
CASES = {
    "nnx rnn": (NnxRnn, False),
    "1-D convolution": (read_out_of(lambda n, x: flat(nn.Conv(n, (3,))(x))), False),
    "mean over time": (read_out_of(lambda n, x: flat(nn.Dense(n)(x).mean(1))), False),
    "flattened images": (Cnn, True),
    "1x1 convolution": (read_out_of(lambda n, x: flat(nn.Conv(n, (1, 1))(x))), True),
    "averaged images": (read_out_of(lambda n, x: nn.Conv(n, (3, 3))(x).mean((1, 2))), True),
    "pooling": (read_out_of(lambda n, x: flat(nn.avg_pool(x, (2, 2), padding="SAME"))), True),
}


@pytest.mark.parametrize(("module", "expected"), CASES.values(), ids=CASES)
def test_only_a_module_for_images_gets_a_channel_axis(module, expected):
    model = UserModule(module)
    assert model.needs_channel_axis(8, X, outputs=1) is expected
    if module is NnxRnn:
        model.check([8], X, outputs=1)


def test_a_module_that_takes_neither_shape_is_refused_with_both_causes():
    with pytest.raises(UserError, match=r"neither .* \(6, 4\).*\(7, 6, 1\).*\(7, 6, 4, 1\)"):
        UserModule(read_out_of(lambda n, x: x)).needs_channel_axis(8, X, outputs=1)


@pytest.mark.parametrize(
    ("module", "x", "noted"),
    [(Cnn, X, True), (None, X, False), (CASES["mean over time"][0], X[..., None], False)],
    ids=["grey images", "built-in layers", "the user's own axis"],
)
def test_images_keep_their_channel_axis(module, x, noted):
    plan = Plan.from_config(config.parse({}, {"model.module": module}), config.Rules())
    data = preflight.choose_input_shape(plan.setup, data_lib.load(plan.settings.data, (x, Y)))
    assert data.test.x.shape[1:] == (6, 4, 1)
    assert any("(6, 4, 1), as images" in note for note in data.notes) == noted


def test_an_rnn_trains_on_sequences_and_its_folder_keeps_their_shape(tmp_path, caplog):
    keys = {"model.module": Gru, "finite.optimizer": "adam", "finite.steps": (2,)}
    keys |= {"finite.widths": (4,), "finite.members": 3, "finite.measure": "gibbs"}
    keys |= {"finite.linearized": False}
    run(keys, tmp_path, train=(X, Y), mode="train")
    note = "The module gets points of shape (6, 4), as you gave them."
    assert note in caplog.text
    with mock.patch.object(UserModule, "needs_channel_axis", side_effect=AssertionError):
        run(keys, tmp_path, train=(X, Y))
        loaded = ntk_vs_finite.load(tmp_path, module=Gru)
    assert loaded.notes.count(note) == 1
    assert set(rows(loaded.results, "trained", "feature_drift").layer) == {1}
    module, variables = loaded.member(4, 1)
    assert type(module) is Gru
    z = module.apply(variables, loaded.data.test.x)
    np.testing.assert_allclose(z, loaded.predictions(4).members[1], atol=1e-5)
