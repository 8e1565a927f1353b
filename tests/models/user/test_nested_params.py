"""An optimiser sees an NNX module's parameters as nested as its author does."""

import jax
import numpy as np
import optax

from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.optimizers.user import UserOptimizer


def test_a_layer_that_is_frozen_by_its_path_stays_where_it_is():
    def label(path, _):
        return "frozen" if path[0].key == "fc" else "trained"

    def function(learning_rate):
        rules = {"frozen": optax.set_to_zero(), "trained": optax.adam(learning_rate)}
        return optax.multi_transform(rules, lambda tree: jax.tree.map_with_path(label, tree))

    names = ("fc/kernel", "fc2/kernel", "fc_out/bias", "layers/10/kernel", "layers/2/kernel")
    params = {name: np.ones(size, "f") for size, name in enumerate(names, start=1)}
    optimizer = UserOptimizer("mine", function, rate=0.5)
    updates, _ = optimizer.apply(Update(0.5), params, optimizer.init(params), params)
    for name, value in params.items():
        np.testing.assert_allclose(updates[name], (name != "fc/kernel") * -0.5 * value, rtol=1e-4)
