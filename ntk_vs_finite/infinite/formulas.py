"""Ways to compute the kernels of some layers between two tiles of points, in float64."""

import dataclasses
import functools
import math
import warnings
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.infinite import arctangent
from ntk_vs_finite.models.layers import Layer, LayerContext, Shape, kernel, sequential, tangents
from ntk_vs_finite.models.parameterizations import Scaling
from ntk_vs_finite.store import disk_cache


@dataclasses.dataclass(frozen=True)
class Formula:
    """stax's own, on tiles of `size` points of that `shape`.

    Attributes:
      get: The fields of stax's `Kernel` that it gives.
      span: The tiles along each side of a block, which is what is kept, and shared out.
      cheap: Whether an accelerator computes a block in less time than it would take to fetch.
    """

    cheap: ClassVar[bool] = False

    layers: tuple[Layer, ...]
    widths: tuple[int, ...]
    scaling: Scaling
    get: tuple[str, ...]
    shape: Shape
    size: int
    span: int

    @property
    def arguments(self) -> tuple:
        """Those that make another formula for the same kernel."""
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def tile(self, a: np.ndarray, b: np.ndarray, device: jax.Device) -> tuple[jax.Array, ...]:
        """Starts it on that device. Fewer points are padded, so that one program serves."""
        with jax.enable_x64(True):
            return self.evaluate(*(jax.device_put(self._padded(x), device) for x in (a, b)))

    def evaluate(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        return kernel.evaluate(self.layers, self.widths, self.scaling, a, b, self.get)

    @functools.cached_property
    def digest(self) -> str:
        """Of the very program, so it changes with a user's activation and with any library."""
        with jax.enable_x64(True):
            x = jax.ShapeDtypeStruct((self.size, *self.shape), jnp.float64)
            return disk_cache.digest(jax.jit(self.evaluate).lower(x, x).as_text())

    def _padded(self, x: np.ndarray) -> np.ndarray:
        whole = x if len(x) == self.size else np.resize(x, (self.size, *self.shape))
        return whole.astype(np.float64, copy=False)


class Vectorised(Formula):
    """The same to rounding, and for ReLU several times as fast. It takes longer to compile."""

    def evaluate(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        return _vectorised(self, a, b)


class FromProducts(Formula):
    """That too, for layers that see only inner products. On a CPU, BLAS takes those."""

    cheap = True

    def tile(self, a: np.ndarray, b: np.ndarray, device: jax.Device) -> tuple[jax.Array, ...]:
        if device.platform != "cpu":
            return super().tile(a, b, device)
        a, b = (self._padded(x).reshape(self.size, -1) for x in (a, b))
        squares = (np.einsum("ij,ij->i", x, x) for x in (a, b))
        with jax.enable_x64(True), jax.default_device(device):
            return _from_products(self, a @ b.T, *squares)

    def evaluate(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        a, b = (x.reshape(self.size, -1) for x in (a, b))
        return _from_products(self, a @ b.T, (a * a).sum(1), (b * b).sum(1))


@functools.partial(jax.jit, static_argnums=0)
def _vectorised(formula: Formula, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(arctangent.vectorised(functools.partial(Formula.evaluate, formula), a, b))


@functools.partial(jax.jit, static_argnums=0)
def _from_products(formula: Formula, *products: jax.Array) -> tuple[jax.Array, ...]:
    """From `a bᵀ`, and the squared norms of the rows of `a` and of `b`."""
    features = math.prod(formula.shape)
    context = LayerContext(formula.shape, formula.widths)

    def through_layers(nngp: jax.Array, cov1: jax.Array, cov2: jax.Array) -> list[jax.Array]:
        blank = jnp.zeros((formula.size, features))  # For the shapes that stax records.
        inputs = tangents.load("stax").Identity()[2](blank, blank)
        inputs = inputs.replace(nngp=nngp, cov1=cov1, cov2=cov2, x1_is_x2=False)
        found = sequential.to_stax(formula.layers, context, formula.scaling)[2](inputs)
        return [getattr(found, name) for name in formula.get]

    with warnings.catch_warnings():  # The same two cautions as in `kernel.evaluate`.
        warnings.filterwarnings("ignore", "`FanIn` layers assume|Using JAX autodiff")
        return tuple(arctangent.vectorised(through_layers, *(p / features for p in products)))
