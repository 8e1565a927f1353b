"""An optimiser sees an NNX module's parameters as nested as its author does."""

import jax
import numpy as np
import optax
from support import settings

from ntk_vs_finite import config
from ntk_vs_finite.store import migrations
from ntk_vs_finite.training import optimizers
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.optimizers.user import UserOptimizer


def test_a_layer_that_is_frozen_by_its_path_stays_where_it_is():
    def label(path, _):
        return "frozen" if path[0].key == "fc" else "trained"

    def function(learning_rate):
        rules = {"frozen": optax.set_to_zero(), "trained": optax.adam(learning_rate)}
        return optax.multi_transform(rules, lambda tree: jax.tree.map_with_path(label, tree))

    names = ("fc/kernel", "fc2/kernel", "fc-2/bias", "layers/10/kernel", "layers/2/kernel")
    params = {name: np.ones(size, "f") for size, name in enumerate(names, start=1)}
    optimizer = UserOptimizer("mine", function, rate=0.5)
    updates, _ = optimizer.apply(Update(0.5), params, optimizer.init(params), params)
    for name, value in params.items():
        np.testing.assert_allclose(updates[name], (name != "fc/kernel") * -0.5 * value, rtol=1e-4)


def test_a_mask_sees_the_flat_names_in_a_folder_that_was_begun_with_them():
    def decay_all_but_biases(learning_rate):
        def mask(tree):
            return jax.tree.map_with_path(lambda path, _: path[-1].key != "bias", tree)

        return optax.add_decayed_weights(learning_rate, mask)

    finite = settings({"finite.optimizer": decay_all_but_biases}).finite
    older = migrations.migrate_run({"format_version": 2, "config": {}})["rules"]
    params, grads = {"fc/bias": np.ones(1, "f")}, {"fc/bias": np.zeros(1, "f")}
    for rules, decay in ((config.Rules(), 0), (config.Rules(**older), 0.5)):
        optimizer = optimizers.from_config(finite, rules).with_rate(0.5)
        updates, _ = optimizer.apply(Update(0.5), grads, optimizer.init(params), params)
        assert updates["fc/bias"] == decay
