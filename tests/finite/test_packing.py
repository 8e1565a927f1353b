"""Trees with their small leaves joined."""

import jax
import numpy as np
import pytest

from ntk_vs_finite.finite.packing import pack, unpack

SMALL, LARGE = (3, 2), (129, 128)


@pytest.mark.parametrize("shapes", [(SMALL,), (LARGE,), (LARGE, (), LARGE, SMALL, (5,))])
def test_a_tree_comes_back_as_it_was(shapes):
    rng = np.random.default_rng(0)
    tree = {str(i): rng.standard_normal(shape, np.float32) for i, shape in enumerate(shapes)}
    packed = pack(tree)
    assert len(packed.large) == shapes.count(LARGE)
    np.testing.assert_equal(jax.device_get(unpack(packed, jax.tree.map(np.zeros_like, tree))), tree)
