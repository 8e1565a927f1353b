"""Finds out how a network treats token ids, and refuses one that would give wrong results.

Wherever a function takes `x`, that is the training inputs as `(sequences, positions)` ids.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models import forward, probing

_BATCH = 7  # Other axes rarely have this length.
_FAR = 2**30  # An id beyond any vocabulary.
_ROUNDING = 1e-4  # A relative change of the outputs that is taken for rounding.


def uses_inputs_as_indices(network: nn.Module, shape: tuple[int, ...]) -> bool:
    """Returns whether a network looks up its inputs in a table, or makes them one-hot.

    Args:
      network: The Flax module, which is only traced.
      shape: The shape of one input.
    """
    try:
        jaxpr = forward.trace_init(network, jax.ShapeDtypeStruct((_BATCH, *shape), np.int32)).jaxpr
    except Exception:  # Code that is not meant for integers of this shape can fail in any way.
        return False
    return _reaches_a_lookup(jaxpr.jaxpr, [True])


def _reaches_a_lookup(jaxpr: jax.extend.core.Jaxpr, are_ids: Sequence[bool]) -> bool:
    """Follows the marked arguments of a program through its integer operations."""
    ids = {id(var) for var, is_id in zip(jaxpr.invars, are_ids, strict=True) if is_id}
    for equation in jaxpr.eqns:
        marked = [id(var) in ids for var in equation.invars]
        if not any(marked):
            continue
        name = equation.primitive.name
        if name in ("gather", "dynamic_slice") and any(marked[1:]):
            return True
        # A one-hot encoding compares the ids with an array, and a padding mask with one number.
        if name == "eq" and not all(marked) and equation.invars[marked.index(False)].aval.shape:  # type: ignore[attr-defined]
            return True
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            if len(inner.invars) == len(marked) and _reaches_a_lookup(inner, marked):
                return True
        ids |= {id(v) for v in equation.outvars if jnp.issubdtype(v.aval.dtype, jnp.integer)}  # type: ignore[attr-defined]
    return False


def predicted_vocabulary(network: nn.Module, x: np.ndarray) -> int:
    """Returns the number of tokens among which a next-token module chooses.

    Raises:
      UserError: If its outputs are not `(sequences, positions, vocabulary)`.
    """
    expected = (_BATCH, x.shape[1])
    z = forward.trace_init(network, jax.ShapeDtypeStruct(expected, x.dtype)).out_info
    shape: tuple[int, ...] = getattr(z, "shape", ())
    if shape[:-1] != expected:
        raise UserError(
            f"For data.task=next_token, model.module must map (sequences, positions) ids to "
            f"(sequences, positions, vocabulary). Given {expected}, it returns "
            f"{shape or type(z).__name__}."
        )
    return shape[-1]


def check_largest_id(network: nn.Module, x: np.ndarray, largest: int) -> None:
    """Raises UserError if the network's embedding has no row for the id `largest`.

    JAX does not fail on such an id. Depending on how the row is looked up it gives NaN, or the last
    row, or zeros. The last two show because other ids then give the very same outputs.
    """
    if not uses_inputs_as_indices(network, x.shape[1:]):
        return

    @jax.jit
    def outputs(ids: jax.Array) -> jax.Array:
        params, statistics = probing.perturbed_init(network, jnp.asarray(x[:1]))
        constant = jnp.broadcast_to(ids.reshape(-1, *[1] * (x.ndim - 1)), (4, *x.shape[1:]))
        return forward.apply_eval(network, params, constant, statistics)[0]

    z, below, far_above, far_below = np.asarray(
        outputs(np.array([largest, largest - 1, _FAR, -_FAR], np.int32))
    )
    same = functools.partial(probing.close, reference=z, rtol=1e-6)
    if np.isnan(z).any() or (same(far_above) and (same(below) or same(far_below))):
        raise UserError(
            f"The data has the token id {largest}, which is outside the vocabulary of "
            f"model.module. Give its embedding at least {largest + 1} rows."
        )


def check_causal(network: nn.Module, x: np.ndarray, vocabulary_size: int) -> None:
    """Raises UserError unless each position of a next-token module sees only its own prefix.

    Each token of one sequence is changed in turn, and no output before it may change, in evaluation
    or in training mode. The hidden layers must have an axis for the positions, too.
    """
    positions = x.shape[1]

    @jax.jit
    def changes(x: jax.Array) -> jax.Array:
        """Returns how much each position's outputs (columns) change with each token (rows)."""
        params, statistics = probing.perturbed_init(network, x)

        def outputs(changed: jax.Array) -> jax.Array:
            ids = jnp.where(jnp.arange(positions) == changed, (x + 1) % vocabulary_size, x)
            z, hidden = forward.apply_eval(network, params, ids, statistics)
            _check_hidden_layers(hidden, x.shape)
            if not forward.takes_train_argument(network):
                return z
            key = jax.random.key(0)
            return jnp.concatenate(
                [z, forward.apply_train(network, params, ids, statistics, key)[0]]
            )

        z = jax.lax.map(outputs, jnp.arange(-1, positions))
        return jnp.abs(z[1:] - z[0]).max((1, 3)) / z[0].std()

    leaks = np.tril(np.asarray(changes(x[:2])) > _ROUNDING, -1)
    if leaks.any():
        token, position = np.argwhere(leaks)[0]
        raise UserError(
            f"model.module lets a position see its own target or a later token: its output at "
            f"position {position} changes with the token at position {token}. Its loss would not "
            "be that of a prediction. Give attention a causal mask, as nn.make_causal_mask does, "
            "and let no other layer, such as a convolution or BatchNorm, look ahead."
        )


def _check_hidden_layers(hidden: Sequence[jax.Array], leading: tuple[int, ...]) -> None:
    for number, layer in enumerate(hidden, start=1):
        if layer.shape[:2] != leading or layer.ndim < 3:
            raise UserError(
                f"Hidden layer {number} of model.module has the shape {layer.shape} for inputs of "
                f"shape {leading}. For data.task=next_token it must be (sequences, positions, "
                "features). Mark such layers with self.sow('intermediates', 'hidden', h)."
            )
