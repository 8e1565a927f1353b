"""A tree with its small leaves joined. Each sum over a tree is compiled once for each leaf."""

from typing import NamedTuple

import jax
from jax.flatten_util import ravel_pytree

from ntk_vs_finite.models.model import Params

_SMALL = 2**14  # Copying a larger leaf would soon cost more than compiling for it.


class Packed(NamedTuple):
    small: jax.Array
    large: list[jax.Array]


def pack(tree: Params) -> Packed:
    leaves = jax.tree.leaves(tree)
    return Packed(ravel_pytree(_small(leaves))[0], [leaf for leaf in leaves if leaf.size > _SMALL])


def unpack(packed: Packed, like: Params) -> Params:
    _, unravel = ravel_pytree(_small(jax.tree.leaves(like)))
    small, large = iter(unravel(packed.small)), iter(packed.large)
    return jax.tree.map(lambda leaf: next(large if leaf.size > _SMALL else small), like)


def _small(leaves: list[jax.Array]) -> list[jax.Array]:
    return [leaf for leaf in leaves if leaf.size <= _SMALL]
