"""Compiled programs that compute the kernels of built-in layers on one tile, in float64.

A large kernel matrix is cut into square blocks, and each block into square tiles. A tile is what
one call of a compiled program computes. stax is the layer library of neural-tangents.
"""

import dataclasses
import functools
import math
import warnings
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.infinite.kernels.analytic import arctangent
from ntk_vs_finite.models.layers import Layer, LayerContext, Shape, kernel, sequential, tangents
from ntk_vs_finite.models.parameterizations import Scaling
from ntk_vs_finite.store import disk_cache


@dataclasses.dataclass(frozen=True)
class Formula:
    """Computes the kernels after some layers on a square tile of points, exactly as stax does.

    Attributes:
      layers: The layers, first to last.
      widths: The width of each layer with weights. Some parameterisations' kernels depend on them.
      scaling: The parameterisation, with σw and σb.
      fields: The fields of stax's `Kernel` to return, such as `nngp` and `ntk`.
      shape: The shape of one input.
      size: The number of points along each side of a tile.
      span: The number of tiles along each side of a block.
      cheap: Whether an accelerator computes a block in less time than it would take to fetch it.
    """

    cheap: ClassVar[bool] = False

    layers: tuple[Layer, ...]
    widths: tuple[int, ...]
    scaling: Scaling
    fields: tuple[str, ...]
    shape: Shape
    size: int
    span: int

    @classmethod
    def like(cls, other: "Formula") -> Self:
        """Returns a formula of this class for the same kernels and tiles as `other`."""
        return cls(*(getattr(other, field.name) for field in dataclasses.fields(other)))

    @property
    def block_side(self) -> int:
        """The number of points along each side of a block."""
        return self.size * self.span

    def tile(self, a: np.ndarray, b: np.ndarray, device: jax.Device) -> tuple[jax.Array, ...]:
        """Starts computing each field between the points `a` and `b` on a device.

        Both are padded to `size` points, so that one compiled program serves every tile.
        """
        with jax.enable_x64(True):
            return self.evaluate(*(jax.device_put(self._padded(x), device) for x in (a, b)))

    def evaluate(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        """Returns each field between exactly `size` points on each side. JAX can trace it."""
        return kernel.evaluate(self.layers, self.widths, self.scaling, a, b, self.fields)

    @functools.cached_property
    def digest(self) -> str:
        """A digest of the program's text, which changes with a user's activation or a library."""
        with jax.enable_x64(True):
            x = jax.ShapeDtypeStruct((self.size, *self.shape), jnp.float64)
            return disk_cache.digest(jax.jit(self.evaluate).lower(x, x).as_text())

    def _padded(self, x: np.ndarray) -> np.ndarray:
        padded = x if len(x) == self.size else np.resize(x, (self.size, *self.shape))
        return padded.astype(np.float64, copy=False)


class VectorisedFormula(Formula):
    """A formula with a vectorised `atan2`: several times as fast for ReLU, but slow to compile."""

    def evaluate(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        """Returns each of the `fields` between two sets of exactly `size` points."""
        return _vectorised(self, a, b)


class ProductFormula(Formula):
    """A vectorised formula for layers that depend only on the inputs' inner products.

    On a CPU it takes those products with BLAS, which is faster there than XLA.
    """

    cheap = True

    def tile(self, a: np.ndarray, b: np.ndarray, device: jax.Device) -> tuple[jax.Array, ...]:
        if device.platform != "cpu":
            return super().tile(a, b, device)
        a, b = (self._padded(x).reshape(self.size, -1) for x in (a, b))
        squares = (np.einsum("ij,ij->i", x, x) for x in (a, b))
        with jax.enable_x64(True), jax.default_device(device):
            return _from_products(self, a @ b.T, *squares)

    def evaluate(self, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        """Returns each of the `fields` between two sets of exactly `size` points."""
        a, b = (x.reshape(self.size, -1) for x in (a, b))
        return _from_products(self, a @ b.T, (a * a).sum(1), (b * b).sum(1))


@functools.partial(jax.jit, static_argnums=0)
def _vectorised(formula: Formula, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(arctangent.vectorised(functools.partial(Formula.evaluate, formula), a, b))


@functools.partial(jax.jit, static_argnums=0)
def _from_products(formula: Formula, *products: jax.Array) -> tuple[jax.Array, ...]:
    """Returns the fields, given `a bᵀ` and the squared norms of the rows of `a` and of `b`."""
    features = math.prod(formula.shape)
    context = LayerContext(formula.shape, formula.widths)

    def through_layers(nngp: jax.Array, cov1: jax.Array, cov2: jax.Array) -> list[jax.Array]:
        blank = jnp.zeros((formula.size, features))  # stax records the inputs' shapes.
        inputs = tangents.load("stax").Identity()[2](blank, blank)
        inputs = inputs.replace(nngp=nngp, cov1=cov1, cov2=cov2, x1_is_x2=False)
        outputs = sequential.to_stax(formula.layers, context, formula.scaling)[2](inputs)
        return [getattr(outputs, name) for name in formula.fields]

    with warnings.catch_warnings():  # `kernel.evaluate` explains why these are harmless.
        warnings.filterwarnings("ignore", "`FanIn` layers assume|Using JAX autodiff")
        return tuple(arctangent.vectorised(through_layers, *(p / features for p in products)))
