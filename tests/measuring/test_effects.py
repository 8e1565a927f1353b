"""Each tensor's effect, against resetting that tensor by hand."""

import flax.linen as nn
import jax
import numpy as np
import optax
from support import settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.measuring.chunks import ChunkedData
from ntk_vs_finite.measuring.effects import tensor_effects
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, RunningState, TrainedParams
from ntk_vs_finite.models import forward
from ntk_vs_finite.scaling.exponents import tensor_names

DATA = data_lib.load(settings({"data.train_size": 7, "data.test_size": 3}).data)


def network_and_initial(keys, has_train_mode=False):
    setup = training_setup({"model.activation": "erf"} | keys)
    spec = NetworkSpec.for_data(setup.model.resolved(has_train_mode), setup.recipe, DATA, 8)
    key, x = jax.random.key(0), DATA.train.x.astype(np.float32)
    initial, statistics = jax.jit(lambda: forward.init(spec.module(1.5), key, x))()
    running = RunningState(statistics=statistics)
    if has_train_mode:
        running["key"] = jax.random.key_data(key)
    return FlaxNetwork(spec, 1.5, running), jax.device_get(initial)


def effects_program(network):
    train = ChunkedData.from_dataset(
        DATA, network.spec.recipe, 4
    ).train  # The last chunk is padded.
    return jax.jit(
        lambda initial, delta: tensor_effects(
            network, TrainedParams.from_delta(initial, delta), jax.device_put(train)
        )
    )


def noise(like, size):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: size * rng.standard_normal(leaf.shape, np.float32), like)


def test_an_effect_is_what_resetting_that_tensor_alone_changes():
    network, initial = network_and_initial({})
    delta, program = noise(initial, 3e-3), effects_program(network)
    effects = np.asarray(program(initial, delta)["effects"])
    current, structure = jax.tree.flatten(jax.tree.map(np.add, initial, delta))
    apply = jax.jit(lambda p: jax.tree.leaves(network.apply(structure.unflatten(p), DATA.train.x)))
    now = jax.device_get(apply(current))
    for i, leaf in enumerate(jax.tree.leaves(initial)):
        reset = jax.device_get(apply([*current[:i], leaf, *current[i + 1 :]]))
        moves = [np.sqrt(np.mean((a - b) ** 2)) for a, b in zip(now, reset, strict=True)]
        sizes = [1, *(np.sqrt(np.mean(h**2)) for h in now[1:])]
        np.testing.assert_allclose(effects[i], np.divide(moves, sizes), rtol=0.02)
    # A change that float32 cannot add to the weights is measured all the same.
    tiny = program(initial, optax.tree.scale(1e-7, delta))["effects"]
    np.testing.assert_allclose(tiny, 1e-7 * effects, rtol=0.05)


def test_decay_is_no_effect_except_in_a_tiny_tensor():
    network, initial = network_and_initial({"finite.weight_decay": 0.1})
    shrinkage, program = jax.tree.map(lambda p: -0.01 * p, initial), effects_program(network)
    effects = program(initial, shrinkage)["effects"]
    moved = [name for name, row in zip(tensor_names(initial), effects, strict=True) if row.any()]
    assert moved == ["read_out/bias"]
    learned = jax.tree.map(np.add, shrinkage, noise(initial, 1e-4))
    assert np.asarray(program(initial, learned)["effects"])[:, 0].all()


class Normalized(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, train):
        h = nn.relu(nn.BatchNorm(use_running_average=not train)(nn.Dense(self.width)(x)))
        self.sow("intermediates", "hidden", h)
        return nn.Dense(1)(h)


def test_a_bias_before_batch_norm_has_no_gradient_whatever_the_penalty():
    keys = {"model.module": Normalized, "finite.ridge": 1.0, "finite.weight_decay": 0.1}
    network, initial = network_and_initial(keys, True)
    norms = np.asarray(effects_program(network)(initial, noise(initial, 0.1))["gradient_norms"])
    names = np.array(tensor_names(initial))
    assert list(names[norms < 1e-5 * norms.max()]) == ["Dense_0/bias"]


def test_a_gain_whose_entries_all_learn_alike_is_not_taken_to_decay():
    keys = {"model.module": Normalized, "finite.weight_decay": 0.1}
    network, initial = network_and_initial(keys, True)
    delta = jax.tree.map(lambda p: -0.05 * p, initial)
    delta["BatchNorm_0"]["scale"] += np.linspace(0.0099, 0.0101, 8, dtype=np.float32)
    effects = effects_program(network)(initial, delta)["effects"]
    gain = tensor_names(initial).index("BatchNorm_0/scale")
    np.testing.assert_allclose(effects[gain, 1], 0.01 * 0.95, rtol=0.02)
