"""Measures each tensor's exponents, by comparing untrained networks of two widths.

Let `z` be a network's outputs. A tensor's `‖∂z/∂tensor‖²` grows as `width^a`, and the effect of its
first update on `z` grows as `width^b`. These powers `a` and `b` are its exponents.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.scaling import optimizer_probes
from ntk_vs_finite.scaling.draws import GradientDraw, Untrained
from ntk_vs_finite.scaling.exponents import Exponents, TensorExponents, tensor_names

WIDTH_RATIO = 8  # The larger of the two widths is this many times the smaller.
LEAST_WIDTH = 32  # In narrower networks the corrections of order 1/width blur the exponents.
NO_GRADIENT = 1e-5  # A gradient's norm below this share of the largest one is rounding noise.

# Few points keep the gradient's rank below the width, as it is in a wide network.
POINTS = 8
_DRAWS_AT_A_TIME, _MOST_DRAWS = 8, 128
# An exponent is rounded only if it lies within this share of the spacing from a possible value.
_MOST_OFFSET = 0.35


class UnclearExponent(UserError):
    """An exponent lies between two possible values at the widths at which it was measured."""


class _Slopes(NamedTuple):
    """The exponents of several quantities, with their standard errors."""

    values: np.ndarray
    errors: np.ndarray

    def rounded(self, spacing: float) -> np.ndarray:
        return np.round(self.values / spacing) * spacing + 0.0  # Adding 0 turns −0 into 0.

    def doubtful(self, spacing: float) -> np.ndarray:
        offsets = np.abs(self.values - self.rounded(spacing))
        return (offsets > _MOST_OFFSET * spacing) | (offsets + 3 * self.errors > spacing / 2)


@dataclasses.dataclass(frozen=True)
class WidthPair:
    """Untrained networks of one family at two widths, on a few inputs.

    Attributes:
      network: Builds the module of a width, without any rescaling.
      x: Inputs, `(points, ...)`, of which a few are used.
      narrow: The smaller width. The other is `WIDTH_RATIO` times as large.
      base_width: The width at which the optimiser is not rescaled.
    """

    network: Callable[[int], nn.Module]
    x: np.ndarray
    narrow: int
    base_width: int

    @property
    def widths(self) -> tuple[int, int]:
        """The two widths."""
        return self.narrow, WIDTH_RATIO * self.narrow

    @functools.cached_property
    def fill_vectors(self) -> bool:
        """Whether vectors of zeros must be filled in, because a scale of zero hides a gradient."""
        grads = self._samplers[0](0, False).grads
        return not all(leaf.any() for leaf in jax.device_get(jax.tree.leaves(grads)))

    def normalized_exponents(self) -> Exponents:
        """Returns each tensor's exponents with `a = 0`, or with no `a` if it has no gradient.

        Raises:
          UserError: If the two widths do not have the same tensors.
        """
        narrow, wide = (sampler(0, self.fill_vectors) for sampler in self._samplers)
        names = tensor_names(narrow.params)
        if different := set(names) ^ set(tensor_names(wide.params)):
            raise UserError(
                f"The module cannot be scaled: it has the tensor {min(different)} at only one of "
                f"the widths {self.widths}. It must have the same tensors at every width."
            )
        norms = np.sqrt(_squared_norms(wide.grads))
        sizes = [[leaf.size for leaf in jax.tree.leaves(draw.params)] for draw in (narrow, wide)]
        growth = (2 * np.log(np.divide(sizes[1], sizes[0])) / math.log(WIDTH_RATIO)).round() / 2
        tensors = (
            TensorExponents(float(size), 0.0 if norm > NO_GRADIENT * norms.max() else None)
            for size, norm in zip(growth, norms, strict=True)
        )
        return Exponents(tuple(zip(names, tensors, strict=True)), self.narrow)

    def gradient_exponents(self, strict: bool = True) -> Exponents:
        """Measures `a`, the exponent of each tensor's `‖∂z/∂tensor‖²`.

        Args:
          strict: Whether the network is to be rescaled. It must then have whole exponents, and
            activations that do not grow. Otherwise a doubtful exponent is left as measured.

        Raises:
          UserError: If the network cannot be scaled. It names the tensor or the layer.
        """
        names, tensors = zip(*self.normalized_exponents().tensors, strict=True)
        if strict:
            self._check_activations()
        counts = np.array([tensor.gradient is not None for tensor in tensors])
        slopes = self._slopes(lambda _, draw: _squared_norms(draw.grads), counts, spacing=1)
        doubtful = slopes.doubtful(1) & counts
        if strict and doubtful.any():
            raise self._between_two_values("squared gradient", names, slopes, doubtful, spacing=1)
        exponents = np.where(doubtful, slopes.values.round(2), slopes.rounded(1))
        measured = (
            tensor._replace(gradient=float(a)) if has_gradient else tensor
            for tensor, a, has_gradient in zip(tensors, exponents, counts, strict=True)
        )
        return Exponents(tuple(zip(names, measured, strict=True)), self.narrow)

    def classify(self, optimizer: optax.GradientTransformation) -> optimizer_probes.OptimizerKind:
        """Tries the optimiser on the narrower network's parameters."""
        network, x = self.network(self.narrow), self.x[:1]
        shapes = jax.eval_shape(functools.partial(forward.init, network), jax.random.key(0), x)[0]
        params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return optimizer_probes.classify(optimizer, params)

    def update_exponents(
        self,
        exponents: Exponents,
        optimizer: optax.GradientTransformation,
        kind: optimizer_probes.OptimizerKind,
    ) -> Exponents:
        """Returns `exponents` with each tensor's `b`, measured under an optimiser of that `kind`.

        Raises:
          UserError: If the optimiser cannot be scaled. It names the tensor and the cause.
        """
        if kind.relative_steps and kind.decayed:
            raise UserError(
                f"The optimiser cannot be scaled: it decays {kind.decayed[0]}, and also sizes its "
                "steps by the parameters, so no factor keeps both the same at every width. Turn "
                "its weight decay off, or use one such as AdamW, whose decay is a separate term."
            )
        exponents = dataclasses.replace(
            exponents, entrywise=kind.entrywise, relative_steps=kind.relative_steps
        )

        @functools.partial(jax.jit, static_argnums=0)
        def effects(width: int, draw: GradientDraw) -> jax.Array:
            # Each gradient is given the very norm that `a` predicts. Otherwise its noise, and its
            # corrections of order 1/width, would enter `b` as well.
            m, grads = width / self.base_width, draw.grads
            directions = jax.tree.map(lambda g: g / jnp.maximum(jnp.linalg.norm(g), 1e-30), grads)
            grads = optax.tree.div(directions, exponents.multipliers(m, grads))
            given = optax.tree.mul(grads, exponents.gradient_factors(m, grads))
            # Parameters of zero take any weight decay out of the update.
            shown = optax.tree.scale(float(kind.relative_steps), draw.params)
            updates = optimizer_probes.first_update(optimizer, given, shown, kind.delay)
            return jnp.abs(jnp.array(jax.tree.leaves(jax.tree.map(jnp.vdot, grads, updates))))

        names, tensors = zip(*exponents.tensors, strict=True)
        moves = np.asarray(effects(self.narrow, self._samplers[0](0, self.fill_vectors)) > 0)
        counts = moves & [tensor.gradient is not None for tensor in tensors]
        slopes = self._slopes(effects, counts, spacing=0.5)
        if (doubtful := slopes.doubtful(0.5) & counts).any():
            raise self._between_two_values("update's effect", names, slopes, doubtful, spacing=0.5)
        updated = (
            tensor._replace(update=float(b) if measured else None)
            for tensor, b, measured in zip(tensors, slopes.rounded(0.5), counts, strict=True)
        )
        return dataclasses.replace(exponents, tensors=tuple(zip(names, updated, strict=True)))

    @functools.cached_property
    def _samplers(self) -> list[Callable[[int, bool], GradientDraw]]:
        x = self.x[evenly_spaced(len(self.x), POINTS)]
        return [Untrained(self.network(w)).gradient_sampler(x) for w in self.widths]

    def _slopes(
        self, measure: Callable[[int, GradientDraw], jax.Array], counts: np.ndarray, spacing: float
    ) -> _Slopes:
        """Estimates the exponent of each positive quantity that `measure` returns.

        It draws networks until those marked in `counts` round safely to a multiple of `spacing`.
        """
        samples: list[list[jax.Array]] = []
        while True:
            for number in range(len(samples), len(samples) + _DRAWS_AT_A_TIME):
                pair = zip(self.widths, self._samplers, strict=True)
                samples.append(
                    [measure(w, sample(number, self.fill_vectors)) for w, sample in pair]
                )
            measured = np.array(jax.device_get(samples), np.float64)
            # A draw may have no gradient by chance, as when all of a layer's few ReLUs are off.
            with np.errstate(all="ignore"):
                logs = np.ma.masked_invalid(np.log(measured[:, 1] / measured[:, 0]))
            logs /= math.log(WIDTH_RATIO)
            errors = logs.std(0, ddof=1) / np.sqrt(logs.count(0))
            slopes = _Slopes(logs.mean(0).filled(0), np.ma.filled(errors, np.inf))
            if len(samples) >= _MOST_DRAWS or not (slopes.doubtful(spacing) & counts).any():
                return slopes

    def _check_activations(self) -> None:
        """Raises UserError if the activations grow with width, which no learning rate repairs."""
        count = len(self._samplers[0](0, self.fill_vectors).activations)
        slopes = self._slopes(lambda _, draw: draw.activations, np.zeros(count, bool), spacing=0.5)
        if not (growing := np.flatnonzero(slopes.values - 3 * slopes.errors > 0.25)).size:
            return
        layer = int(growing[0])
        where = "its outputs grow" if layer == count - 1 else f"its hidden layer {layer + 1} grows"
        raise UserError(
            f"The module cannot be scaled: before training, {where} as width^"
            f"{slopes.values[layer]:.1f}, and no learning rate can mend that. Give "
            f"{' and '.join(self._matrices_before(layer)[-3:]) or 'its weights'} an initialiser "
            "whose variance is 1/fan-in, such as lecun_normal()."
        )

    def _matrices_before(self, layer: int) -> list[str]:
        """The weight matrices on which a layer depends, and the layer before it does not."""
        network, x = self.network(self.narrow), jnp.asarray(self.x[:POINTS])
        params = self._samplers[0](0, True).params
        statistics = forward.init(network, jax.random.key(0), x)[1]

        def reaching(layer: int) -> list[str]:
            def square(params: Params) -> jax.Array:
                z, hidden = forward.apply_eval(network, params, x, statistics)
                return jnp.sum(jnp.square((*hidden, z)[layer] - 1))

            named = zip(
                tensor_names(params), jax.tree.leaves(jax.grad(square)(params)), strict=True
            )
            return [name for name, grad in named if grad.ndim > 1 and grad.any()]

        earlier = reaching(layer - 1) if layer else []
        return [name for name in reaching(layer) if name not in earlier]

    def _between_two_values(
        self, what: str, names: Sequence[str], slopes: _Slopes, doubtful: np.ndarray, spacing: float
    ) -> UnclearExponent:
        i = int(doubtful.argmax())
        below = math.floor(slopes.values[i] / spacing) * spacing
        return UnclearExponent(
            f"{names[i]} cannot be scaled: from width {self.widths[0]} to {self.widths[1]} its "
            f"{what} goes as width^{slopes.values[i]:.2f} ± {slopes.errors[i]:.2f}, which stays "
            f"between {below:g} and {below + spacing:g}. Check that every size and multiplier in "
            "the module is a constant or a power of the width."
        )


def measure_exponents(
    pair: WidthPair, optimizer: optax.GradientTransformation | None, normalized: bool = False
) -> Exponents:
    """Measures the exponents that rescale a network and its optimiser.

    If one is unclear, all are measured once more in networks four times as wide.

    Args:
      pair: The untrained networks.
      optimizer: The optimiser, or None for a linear one, whose `b` is always `a/2`.
      normalized: Whether every `a` is known to be 0, as in the built-in layers.

    Raises:
      UserError: If a tensor, a layer or the optimiser cannot be scaled. It names the cause.
    """

    def measure(pair: WidthPair) -> Exponents:
        exponents = pair.normalized_exponents() if normalized else pair.gradient_exponents()
        if optimizer is not None:
            exponents = pair.update_exponents(exponents, optimizer, pair.classify(optimizer))
        return exponents

    try:
        return measure(pair)
    except UnclearExponent:
        if pair.narrow > 2 * LEAST_WIDTH:  # Wider ones might not fit in memory.
            raise
    return measure(dataclasses.replace(pair, narrow=4 * pair.narrow))


def narrow_width(valid_widths: Sequence[int]) -> int:
    """Returns the smaller width to measure at: a multiple of a width that the module accepts."""
    return min(width * math.ceil(LEAST_WIDTH / width) for width in valid_widths)


@jax.jit
def _squared_norms(tree: Params) -> jax.Array:
    return jnp.array([jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(tree)])
