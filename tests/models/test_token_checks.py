"""What a module does with token ids, and the modules that are refused."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from token_modules import IDS, VOCABULARY, Attending

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models import token_checks
from ntk_vs_finite.models.user.module import UserModule

X = IDS[:20].reshape(4, 5).astype("int32")


class Reads(nn.Module):
    how: object
    rows: int = 5

    @nn.compact
    def __call__(self, x):
        return self.how(self.param("table", nn.initializers.normal(), (self.rows, 2)), x)


LOOKUPS = {
    "take": lambda table, x: jnp.take(table, x, axis=0),
    "cast and index": lambda table, x: table[x.astype(int)],
    "one-hot": lambda table, x: jax.nn.one_hot(x, len(table)) @ table,
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_lookup_is_seen_and_so_is_an_id_beyond_its_table(name):
    network = Reads(LOOKUPS[name], rows=4)
    assert token_checks.uses_inputs_as_indices(network, (5,))
    token_checks.check_largest_id(network, X, 3)
    with pytest.raises(UserError, match="id 4, which is outside the vocabulary"):
        token_checks.check_largest_id(network, X, 4)


@pytest.mark.parametrize(
    "how",
    [
        lambda table, x: x @ table,
        lambda table, x: jnp.where(x == 0, 0.0, x) @ table,
        lambda table, x: x[:, jnp.array([4, 3, 2, 1, 0])] @ table,
        lambda table, x: table[(x @ table).argmax(1)],
    ],
    ids=["dense", "masked", "reordered", "routed"],
)
def test_integers_that_are_used_as_numbers_are_not_ids(how):
    assert not token_checks.uses_inputs_as_indices(Reads(how), (5,))


def test_an_nnx_embedding_is_a_lookup():
    network = UserModule(lambda width, rngs: nnx.Embed(3, width, rngs=rngs)).network(4, 1, 1.0)
    assert token_checks.uses_inputs_as_indices(network, (5,))


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train)(nn.Embed(VOCABULARY, VOCABULARY)(x))


def test_a_module_is_refused_if_it_looks_ahead_even_by_one_token_or_only_in_training():
    token_checks.check_causal(Attending(4), X, VOCABULARY)
    for network in (Attending(4, sees=1), Normalized()):
        with pytest.raises(UserError, match="position 0 changes with the token at position 1"):
            token_checks.check_causal(network, X, VOCABULARY)
