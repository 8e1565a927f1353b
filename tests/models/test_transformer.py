"""The built-in transformer: what it computes, which keys it takes, and its folder."""

import math

import jax
import numpy as np
import pytest
import scipy.special
from support import plan, run

from ntk_vs_finite import UserError
from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.experiment import environment
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.branches import Branch
from ntk_vs_finite.models.transformer import Transformer
from ntk_vs_finite.models.user import hidden_layers
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store.folder import DataSummary, Folder

KEYS = {"model.kind": "transformer", "model.head_size": 4, "finite.widths": (8,)}
TOKENS = np.array([[0, 3, 1, 4, 4], [2, 2, 0, 1, 3]], np.int32)


def by_hand(params, tokens, scale, unit):
    """One sequence's logits and residual streams, position by position and head by head."""

    def norm(h, p):
        return (h - h.mean()) / np.sqrt(h.var() + 1e-6) * p["scale"] + p["bias"]

    def dense(h, p):
        return h @ p["kernel"] + p.get("bias", 0)

    def gelu(u):
        return u * (1 + np.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))) / 2

    def attend(seen, p):
        q = dense(seen[-1], p["query"])
        k, v = dense(seen, p["key"]), dense(seen, p["value"])
        heads = (slice(0, 4), slice(4, 8))
        mixed = [scipy.special.softmax(k[:, head] @ q[head] / 2) @ v[:, head] for head in heads]
        return dense(np.concatenate(mixed), p["out"])

    stream, streams = params["tokens"]["embedding"][tokens] + params["positions"]["embedding"], []
    for name in ("block_1", "block_2"):
        p = jax.tree.map(lambda stored: unit * stored, params[name])
        normalized = np.array([norm(h, p["attention_norm"]) for h in stream])
        for t in range(len(tokens)):
            stream[t] += scale * attend(normalized[: t + 1], p["attention"])
            up = dense(norm(stream[t], p["feed_forward_norm"]), p["feed_forward"]["up"])
            stream[t] += scale * dense(gelu(up), p["feed_forward"]["down"])
        streams.append(stream.copy())
    return np.array(
        [dense(norm(h, params["final_norm"]), params["read_out"]) for h in stream]
    ), streams


@pytest.mark.parametrize(("scale", "rate", "every_position"), [(1, 1, True), (0.5, 4, False)])
def test_it_is_the_usual_causal_decoder(scale, rate, every_position):
    network = Transformer(8, 2, 4, 5, 3, every_position, Branch(scale, rate))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), TOKENS)["params"]
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)
    outputs, hidden = jax.jit(lambda p: forward.apply_eval(network, p, TOKENS))(params)
    for row, tokens in enumerate(TOKENS):
        logits, streams = by_hand(params, tokens, scale, math.sqrt(rate))
        np.testing.assert_allclose(
            outputs[row], logits if every_position else logits[-1], atol=1e-4
        )
        np.testing.assert_allclose([h[row] for h in hidden], streams, atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"finite.widths": (8, 10)}, "width 10 is not a multiple of model.head_size=4"),
        ({"finite.widths": ((8, 8),)}, "share one width"),
        ({"model.parameterization": "mup", "model.base_width": 6}, "model.base_width: the width 6"),
        ({"model.parameterization": "lecun"}, "use ntk or mup"),
        ({"model.activation": "tanh"}, "model.activation does not apply"),
        ({"model.weight_variances": (1.0, 2.0)}, "model.weight_variances does not apply"),
        ({"model.bias_variance": 0.5}, "model.bias_variance does not apply"),
        ({"model.kind": "mlp"}, "model.head_size acts only under model.kind=transformer"),
        ({"model.kind": "transfomer"}, "resnet, transformer"),
    ],
)
def test_keys_that_cannot_apply_are_refused_by_name(keys, message):
    with pytest.raises(UserError, match=message):
        plan(KEYS | keys)


def test_a_table_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match="transformer needs sequences"):
        run(KEYS | {"data.train_size": 8, "data.test_size": 4}, tmp_path)
    assert not list(tmp_path.glob("checkpoints"))


def test_a_folder_rebuilds_the_network_without_any_code(tmp_path):
    split = Split(TOKENS, np.eye(3)[:2] - 1 / 3, np.arange(2))
    data = Dataset(split, split, "words", classes=tuple("xyz"), vocabulary=tuple("abcde"))
    begun, folder = plan(KEYS).with_data(data), Folder.at(tmp_path)
    folder.write_header(begun.settings, begun.rules, DataSummary.from_dataset(data), environment())
    model = Plan.from_config(folder.settings(), folder.rules()).as_trained(folder).setup.model
    assert model == begun.setup.model
    assert not model.scaled_with_width
    assert not model.missing_code()
    network = hidden_layers.as_written(model.network(8, 3, math.nan))
    assert network == Transformer(8, 2, 4, vocabulary_size=5, outputs=3, every_position=False)
