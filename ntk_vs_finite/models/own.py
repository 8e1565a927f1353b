"""A user's own Flax module as a model."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.models import hidden, probing
from ntk_vs_finite.models.layer import Shape
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.parameterizations import Scalar

_ROWS = 7  # Of the batch on which shapes are checked. Few other axes have this length.
_NARROW = re.compile(r":(bf16|f16|f[468]\w*?e\d\w*)\[")  # A type in a jaxpr, as in `a:bf16[7]`
_FLOAT32 = (
    "Rounding that coarse would pass for path length and for a gap. Use float32 throughout, as "
    "dtype and as param_dtype."
)


@dataclasses.dataclass(frozen=True)
class OwnModule(Model):
    """`factory(width=…)` builds it. Read back from a run's folder, `factory` is only its name."""

    factory: Callable[..., nn.Module] | str

    timed = own_reference = has_own_code = True

    @property
    def description(self) -> str:
        return f"Flax module {values.name_of(self.factory)}"

    @property
    def why_no_kernel(self) -> str:
        return "model.module has no analytic kernel; the same network as model.layers has one"

    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> nn.Module:
        self.check_code()
        assert callable(self.factory)
        return self.factory(width=width)

    def sweep(self, weight_variances: tuple[float, ...]) -> tuple[float, ...]:
        """It sets its own scale, so it has one entry, NaN."""
        return (math.nan,)

    def missing_code(self) -> str | None:
        if callable(self.factory):
            return None
        return (
            f"This run trains your own module, {self.factory}, whose code its folder does not "
            "hold. Give it again: with --config, or as `module` to `load`."
        )

    def check(self, widths: Sequence[values.Width], x: np.ndarray, outputs: int) -> None:
        for width in widths:
            with blaming(f"model.module(width={width}) on inputs {(_ROWS, *x.shape[1:])}"):
                _check_form(self.network(width, outputs, math.nan), x.shape[1:], outputs)
        with blaming(f"model.module(width={widths[0]}) on a single point"):
            mixes = probing.mixes_points(self.network(widths[0], outputs, math.nan), x)
        if mixes:
            raise UserError(
                "model.module mixes the points within a batch: what it gives for one depends on "
                "the others. Its Jacobian, its chunks and its test outputs would all be wrong. "
                "Normalise each point by itself, as LayerNorm does."
            )


def _check_form(network: nn.Module, shape: Shape, outputs: int) -> None:
    """All that shapes and dtypes tell."""
    x = jax.ShapeDtypeStruct((_ROWS, *shape), jnp.float32)
    variables = jax.eval_shape(network.init, jax.random.key(0), x)
    if set(variables) != {"params"}:
        raise UserError(
            f"model.module must hold parameters and nothing else, but has {sorted(variables)}."
        )
    traced = jax.jit(functools.partial(hidden.apply, network)).trace(variables["params"], x)
    z, layers = traced.out_info
    if not isinstance(z, jax.ShapeDtypeStruct):
        raise UserError(f"model.module must return one array, but returns a {type(z).__name__}.")
    if z.shape[:1] != (_ROWS,) or z.size != _ROWS * outputs:
        raise UserError(
            f"model.module gives outputs of shape {z.shape[1:]} for each point, but this data "
            f"needs ({outputs},)."
        )
    for layer in layers:
        if getattr(layer, "shape", ())[:1] != (_ROWS,):
            raise UserError(
                f"model.module sows a hidden layer that is not one array with a row for each of "
                f"the {_ROWS} points: {jax.tree.map(lambda leaf: leaf.shape, layer)}."
            )
    if dtypes := {str(leaf.dtype) for leaf in jax.tree.leaves(variables)} - {"float32"}:
        raise UserError(f"model.module has parameters of {min(dtypes)}. {_FLOAT32}")
    if narrow := _NARROW.search(str(traced.jaxpr)):
        dtype = re.sub("f", "float", narrow[1], count=1)
        raise UserError(f"model.module computes in {dtype}. {_FLOAT32}")
