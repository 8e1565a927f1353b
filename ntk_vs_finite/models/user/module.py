"""The model that `model.module` names, and the checks that such a module can be measured."""

import dataclasses
import functools
import importlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import flax.errors
import flax.linen as nn
import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError, blaming, first_line
from ntk_vs_finite.models import forward, probing
from ntk_vs_finite.models.branches import NamedBranches
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.parameterizations import Scalar
from ntk_vs_finite.models.user import hidden_layers, input_shape, modes
from ntk_vs_finite.models.user.prefixes import PrefixNetwork

# The size of the batch on which shapes are checked. Other axes rarely have this length.
_BATCH = 7
# A floating-point type of under 32 bits, as a jaxpr prints it: `a:bf16[7]`.
_LOW_PRECISION = re.compile(r":(bf16|f16|f[468]\w*?e\d\w*)\[")
_ADD_TRAIN_ARGUMENT = (
    "Give its __call__ a `train` argument, and pass on `use_running_average=not train` or "
    "`deterministic=not train`."
)
_USE_FLOAT32 = (
    "Its rounding errors would count as movement of the outputs, and as distance from the limit. "
    "Use float32 throughout, as dtype and as param_dtype."
)


@dataclasses.dataclass(frozen=True)
class UserModule(Model):
    """A family of networks that a user's own Flax code builds. It has no analytic kernel.

    Attributes:
      factory: A class or function that builds a Linen module as `factory(width=…)`, or an NNX
        module as `factory(width=…, rngs=…)`. In a run that was read back from its folder it is
        only the name of that code, and no network can be built.
      has_train_mode: Whether the module computes something else in training than in evaluation.
      infers_layers: Whether a module that sows no hidden layer has them taken from its submodules.
      sets_any_mode_argument: Whether the mode is also passed as `training`, `is_training` or
        `deterministic`, and not only as `train`.
      built_in_name: What the report calls a module that comes with this package. It is empty for
        the user's own code.
      branches: The residual branches that the module is known to scale.
      takes_prefixes: Whether each network is wrapped in a `PrefixNetwork`.
    """

    factory: Callable[..., nn.Module] | str
    has_train_mode: bool = False
    infers_layers: bool = True
    sets_any_mode_argument: bool = True
    built_in_name: str = ""
    branches: NamedBranches = ()
    takes_prefixes: bool = False

    timed = True

    @property
    def has_user_code(self) -> bool:
        return not self.built_in_name

    @property
    def follows_kernel(self) -> bool:
        return not self.has_train_mode

    @property
    def compared_with_linearization(self) -> bool:
        return not self.has_train_mode

    @property
    def accepts_token_ids(self) -> bool:
        return True

    def on_prefixes(self) -> Self:
        return dataclasses.replace(self, takes_prefixes=True)

    def detect_train_mode(self, width: values.Width, x: np.ndarray) -> bool:
        with blaming(f"model.module(width={width}) in training mode"):
            batch = forward.abstract_batch(x, _BATCH)
            return forward.modes_differ(self.network(width, 1, math.nan), batch)

    def resolved(self, has_train_mode: bool) -> Self:
        return dataclasses.replace(self, has_train_mode=has_train_mode)

    @property
    def description(self) -> str:
        return self.built_in_name or f"Flax module {values.name_of(self.factory)}"

    def describe_layers(self, width: values.Width, x: np.ndarray) -> list[str]:
        return hidden_layers.describe(self.unscaled_network(width, 1, math.nan), x)

    @property
    def why_no_kernel(self) -> str:
        if self.has_train_mode:
            return (
                "model.module acts differently in training, as with BatchNorm or Dropout, so it "
                "has no kernel and no linearisation; a module with LayerNorm and no Dropout can "
                "have both"
            )
        return "a Flax module has no analytic kernel; infinite.kernel=sampled estimates its kernel"

    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> Any:
        self.check_code()
        assert callable(self.factory)
        if self.infers_layers:
            module = hidden_layers.with_hidden_layers(self._as_written, self.factory, width)
        else:
            module = self._as_written(width)
        return PrefixNetwork(module) if self.takes_prefixes else module

    def _as_written(self, width: values.Width) -> nn.Module:
        assert callable(self.factory)
        if _builds_nnx_module(self.factory):
            return _nnx_as_linen(self.factory, width, self.sets_any_mode_argument)
        module = self.factory(width=width)
        return modes.with_train_argument(module) if self.sets_any_mode_argument else module

    def weight_variances(self, configured: tuple[float, ...]) -> tuple[float, ...]:
        """Returns a single NaN, because a module draws its weights by its own initialisers."""
        return (math.nan,)

    def missing_code(self) -> str | None:
        if callable(self.factory):
            return None
        return (
            f"This run trains your own module, {self.factory}, whose code its folder does not "
            "hold. Give it again: with --config, or as `module` to `load`."
        )

    def needs_channel_axis(self, width: values.Width, x: np.ndarray, outputs: int) -> bool:
        with blaming(f"model.module(width={width}) on inputs {x.shape}"):
            return input_shape.needs_channel_axis(
                self.network(width, outputs, math.nan), x, outputs
            )

    def check(self, widths: Sequence[values.Width], x: np.ndarray, outputs: int) -> None:
        for width in widths:
            with blaming(f"model.module(width={width}) on inputs {(_BATCH, *x.shape[1:])}"):
                _check_shapes_and_dtypes(
                    self.network(width, outputs, math.nan),
                    forward.abstract_batch(x, _BATCH),
                    outputs,
                )
        with blaming(f"model.module(width={widths[0]}) on a single point"):
            mixes = probing.mixes_points(self.network(widths[0], outputs, math.nan), x)
        if mixes:
            raise UserError(
                "model.module mixes the points within a batch: what it gives for one depends on "
                "the others. Its kernel and its test outputs would then depend on how the data is "
                "batched. Normalise each point by itself, as LayerNorm does, or mix them only in "
                "training."
            )


def _builds_nnx_module(factory: Callable[..., object]) -> bool:
    """Returns whether `factory` is an NNX class, a partial of one, or a function of `rngs`."""
    inner = getattr(factory, "func", factory)
    if isinstance(inner, type):
        nnx = sys.modules.get("flax.nnx")  # Whoever defined an NNX class has imported it.
        return nnx is not None and issubclass(inner, nnx.Module)
    return "rngs" in inspect.signature(factory).parameters


def _nnx_as_linen(factory: Callable[..., object], width: values.Width, any_mode: bool) -> nn.Module:
    """Wraps an NNX module as a Linen one. NNX is imported only here, so Linen never needs it."""
    try:
        importlib.import_module("flax.nnx")
    except Exception as error:  # A mismatch with JAX shows as any of several errors.
        raise UserError(
            f"The installed Flax {flax.__version__} cannot import NNX under JAX {jax.__version__} "
            f"({type(error).__name__}: {first_line(error)}). The fault is in the installation. "
            "Install ntk-vs-finite again, which brings versions that work together."
        ) from error
    from ntk_vs_finite.models.user.nnx import NnxAsLinen

    return NnxAsLinen(factory, width, any_mode)


def _check_shapes_and_dtypes(network: nn.Module, x: jax.ShapeDtypeStruct, outputs: int) -> None:
    """Traces a network on the batch `x`, and raises UserError for any fault that shows."""
    params, statistics = jax.eval_shape(
        functools.partial(forward.init, network), jax.random.key(0), x
    )
    if statistics and not forward.takes_train_argument(network):
        raise UserError(
            f"model.module holds {', '.join(statistics)} beside its parameters, as BatchNorm does, "
            f"so it needs two modes. {_ADD_TRAIN_ARGUMENT}"
        )
    try:
        traced = jax.jit(functools.partial(forward.apply_eval, network)).trace(
            params, x, statistics
        )
    except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError):
        raise UserError(
            "model.module draws random numbers or updates its statistics when it is measured, as "
            f"Dropout and BatchNorm do in training. {_ADD_TRAIN_ARGUMENT}"
        ) from None
    z, layers = traced.out_info
    if not isinstance(z, jax.ShapeDtypeStruct):
        raise UserError(f"model.module must return one array, but returns a {type(z).__name__}.")
    if z.shape[:1] != (_BATCH,) or z.size != _BATCH * outputs:
        raise UserError(
            f"model.module gives outputs of shape {z.shape[1:]} for each point, but this data "
            f"needs ({outputs},). Change the size of its last layer."
        )
    for layer in layers:
        if getattr(layer, "shape", ())[:1] != (_BATCH,):
            raise UserError(
                f"model.module sows a hidden layer that is not one array with a row for each of "
                f"the {_BATCH} points: {jax.tree.map(lambda leaf: leaf.shape, layer)}."
            )
    if dtypes := {str(leaf.dtype) for leaf in jax.tree.leaves(params)} - {"float32"}:
        raise UserError(f"model.module has parameters of {min(dtypes)}. {_USE_FLOAT32}")
    if match := _LOW_PRECISION.search(str(traced.jaxpr)):
        dtype = re.sub("f", "float", match[1], count=1)
        raise UserError(f"model.module computes in {dtype}. {_USE_FLOAT32}")
