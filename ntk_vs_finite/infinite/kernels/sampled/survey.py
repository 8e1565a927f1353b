"""Finds out from untrained networks of two widths whether a model's kernel can be sampled.

The solvers need a kernel that settles as the width grows, that is the same for every output, and
whose initial outputs come from a linear read-out of mean zero. All of that shows on a few points,
where each tensor's share of the empirical NTK can be computed in full.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.infinite.kernels.analytic import wide_networks
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.scaling.exponents import tensor_names
from ntk_vs_finite.scaling.measure import WIDTH_RATIO
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.training.kernel_survey import KernelSurvey

_DRAWS = 64
_STANDARD_ERRORS = 3.0  # A finding must exceed its standard error by this factor.
_MOST_CHANGE = 1.5  # A kernel has not settled if its size changes by more between the two widths.
_MOST_ANISOTROPY = 0.05  # The kernels of two outputs may differ by this share of their size.
_LEAST_FLOOR = 0.005  # Randomness below this share of the whole kernel is ignored.
_ROUNDING = 1e-3


class _Probe(NamedTuple):
    """One untrained network on a few points. A stack of them has a further first axis.

    Attributes:
      kernels: `(tensors, points, points)`, each tensor's share of the NTK of one output direction.
      outputs: `(points, outputs)`.
      means, squares: `(tensors,)`, the mean and the mean square of each tensor's entries.
    """

    kernels: np.ndarray
    outputs: np.ndarray
    means: np.ndarray
    squares: np.ndarray


@dataclasses.dataclass(frozen=True)
class Surveyor:
    """Examines the untrained networks of one model.

    Attributes:
      model: The family of networks. It must have no training mode.
      weight_variance: σw².
      x: A few inputs, `(points, *shape)`.
      outputs: The number of outputs for each point.
      width: The smaller of the two widths. The other is `WIDTH_RATIO` times as large.
      powers: As in `KernelSurvey`. None stands for a power of 0 in every tensor.
      target_width: The width whose kernel matters most, at which the tensors' shares are compared.
    """

    model: Model
    weight_variance: float
    x: np.ndarray
    outputs: int
    width: int
    powers: Sequence[int | None] | None
    target_width: int

    def survey(self) -> KernelSurvey:
        """Runs the networks, and returns what they show."""
        widths = self.width, WIDTH_RATIO * self.width
        narrow, wide = (self._probes(width, _DRAWS) for width in widths)
        read_out = self._read_out(narrow)
        obstacle = (
            self._why_outputs_differ(wide)
            or self._why_no_read_out(read_out)
            or _why_unsettled(narrow, wide, widths)
        )
        floors = _floors(narrow.kernels, wide.kernels)
        random = np.flatnonzero(floors > _LEAST_FLOOR)
        names = tensor_names(self._shapes)
        sizes = wide.kernels.mean((0, 2, 3)), np.square(wide.outputs).mean((0, 2))
        return KernelSurvey(
            obstacle=obstacle,
            fingerprint=disk_cache.digest(*(f"{value:.3e}" for value in np.concatenate(sizes))),
            width=self.width,
            powers=self._powers,
            read_out=read_out,
            random_tensors=tuple(names[i] for i in random[np.argsort(-floors[random])]),
            floor=float(np.linalg.norm(floors[random])),
        )

    @functools.cached_property
    def _shapes(self) -> Params:
        network = self.model.unscaled_network(self.width, self.outputs, self.weight_variance)
        init = functools.partial(forward.init, network)
        return jax.eval_shape(init, jax.random.key(0), self.x[:1])[0]

    @functools.cached_property
    def _powers(self) -> tuple[int | None, ...]:
        return tuple(self.powers or [0] * len(jax.tree.leaves(self._shapes)))

    def _probe(
        self, width: int, number: int, direction: int = 0, scales: np.ndarray | None = None
    ) -> _Probe:
        """Returns network `number`, with each tensor multiplied by its entry of `scales`."""
        vector = np.random.default_rng(direction).standard_normal(self.outputs, np.float32)
        scales = np.ones(len(self._powers)) if scales is None else scales
        arrays = (self.x, vector / np.linalg.norm(vector), scales.astype(np.float32))
        model = wide_networks.standing_for(self.model, self.target_width, width)
        probe = _run(model, width, self.outputs, self.weight_variance, number, *arrays)
        return _Probe(*(np.asarray(array, np.float64) for array in probe))

    def _probes(self, width: int, count: int, direction: int = 0) -> _Probe:
        """Returns a stack of networks, with their kernels scaled to the target width."""
        probes = [self._probe(width, number, direction) for number in range(count)]
        stack = _Probe(*map(np.stack, zip(*probes, strict=True)))
        weights = [0 if a is None else (self.target_width / width) ** a for a in self._powers]
        return stack._replace(kernels=stack.kernels * np.array(weights)[:, None, None])

    def _scaled_outputs(self, tensors: Sequence[int], scale: float) -> np.ndarray:
        scales = np.ones(len(self._powers))
        scales[list(tensors)] = scale
        return self._probe(self.width, 0, scales=scales).outputs

    def _read_out(self, narrow: _Probe) -> tuple[int, ...]:
        """Returns random tensors of mean zero, in all of which together the outputs are affine.

        They are tried in the order of how much of the outputs' variance each would explain.
        """
        unscaled = [(self.width / self.target_width) ** (a or 0) for a in self._powers]
        explained = np.einsum("dt,dtii->t", narrow.squares, narrow.kernels) * unscaled
        centred = np.abs(narrow.means.mean(0)) < 5 * narrow.means.std(0) / math.sqrt(_DRAWS)
        chosen: list[int] = []
        for tensor in map(int, np.argsort(-explained)):
            if not (centred[tensor] and explained[tensor] > 0):
                continue
            without, flipped = (self._scaled_outputs([*chosen, tensor], s) for s in (0, -2))
            curvature = flipped + 2 * narrow.outputs[0] - 3 * without
            if np.linalg.norm(curvature) < _ROUNDING * np.linalg.norm(narrow.outputs[0] - without):
                chosen.append(tensor)
                if not without.any():
                    break
        return tuple(sorted(chosen))

    def _why_no_read_out(self, read_out: Sequence[int]) -> str | None:
        rest, whole = (np.linalg.norm(self._scaled_outputs(read_out, s)) for s in (0, 1))
        if rest <= _ROUNDING * whole:
            return None
        return (
            "its initial outputs are not those of a linear read-out whose weights have mean zero; "
            "end the module with a dense layer, and leave any softmax or offset out of it"
        )

    def _why_outputs_differ(self, wide: _Probe) -> str | None:
        """Compares the mean kernels of two random combinations of the outputs."""
        if self.outputs == 1:
            return None
        other = self._probes(WIDTH_RATIO * self.width, _DRAWS // 2, direction=1)
        kernels = wide.kernels[: _DRAWS // 2]
        differences = (kernels - other.kernels).reshape(*kernels.shape[:2], -1)
        mean = differences.mean(0)
        # A mean square that is only noise is about as large as the variance of the mean.
        signal = np.square(mean).sum(1)
        noise = differences.var(0, ddof=1).sum(1) / len(differences)
        least = _MOST_ANISOTROPY * np.linalg.norm(kernels.mean(0).sum(0))
        differs = (signal > (_STANDARD_ERRORS + 1) ** 2 * noise) & (signal > least**2)
        if not differs.any():
            return None
        name = tensor_names(self._shapes)[np.argmax(differs * signal)]
        return (
            f"{name} gives each output a different kernel, as tied embeddings do; give the last "
            "layer weights of its own"
        )


def _why_unsettled(narrow: _Probe, wide: _Probe, widths: tuple[int, int]) -> str | None:
    """Compares the size of the initial outputs, and that of the scaled NTK, at the two widths."""
    for subject, sizes in {
        "variance of its initial outputs": [
            np.square(p.outputs).mean((1, 2)) for p in (narrow, wide)
        ],
        "scaled NTK": [np.einsum("dtii->d", p.kernels) for p in (narrow, wide)],
    }.items():
        means = np.mean(sizes, 1)
        if not np.isfinite(means).all():
            return f"the {subject} is not finite"
        if not means.all():  # A read-out that starts at zero gives zero at any width.
            continue
        error = np.linalg.norm(np.std(sizes, 1) / means) / math.sqrt(_DRAWS)
        ratio = means[1] / means[0]
        if abs(math.log(ratio)) > max(math.log(_MOST_CHANGE), (_STANDARD_ERRORS + 1) * error):
            return (
                f"the {subject} changes by a factor of {ratio:.2g} from width {widths[0]} to "
                f"{widths[1]}, so its kernel does not settle; give every layer initial weights of "
                "variance 1/fan-in, as lecun_normal() does"
            )
    return None


def _floors(narrow: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """Returns how random each tensor's kernel is at infinite width, as a share of the whole kernel.

    The squared distance of one draw from the mean is fitted as `floor + c/width`. The result is the
    root of that floor, or 0 if it is not clearly there.

    Args:
      narrow, wide: `(draws, tensors, points, points)` at two widths, `WIDTH_RATIO` apart.
    """
    before, after = (np.square(k - k.mean(0)).sum((2, 3)) for k in (narrow, wide))
    floors = (WIDTH_RATIO * after.mean(0) - before.mean(0)) / (WIDTH_RATIO - 1)
    # The distances have heavy tails where the floor is high, so their logarithms decide whether
    # they fall more slowly than 1/width. A kernel with no randomness gives NaN, and has no floor.
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.log(WIDTH_RATIO * after / before)
        slower = excess.mean(0) > _STANDARD_ERRORS * excess.std(0) / math.sqrt(len(wide))
    clear = slower & (floors > after.mean(0) / 2)
    return np.sqrt(np.where(clear, floors, 0)) / np.linalg.norm(wide.mean(0).sum(0))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    model: Model,
    width: int,
    outputs: int,
    weight_variance: jax.Array,
    number: jax.Array,
    x: jax.Array,
    direction: jax.Array,
    scales: jax.Array,
) -> tuple[jax.Array, ...]:
    """Computes the fields of a `_Probe`. The networks are the same in every run."""
    network = model.unscaled_network(width, outputs, weight_variance)
    key = jax.random.fold_in(jax.random.key(0x5A3B1E), number)
    params, statistics = forward.init(network, key, x[:1])
    tensors, structure = jax.tree.flatten(params)

    def projected(tensors: list[jax.Array], point: jax.Array) -> tuple[jax.Array, jax.Array]:
        z, _ = forward.apply_eval(
            network, jax.tree.unflatten(structure, tensors), point[None], statistics
        )
        return jnp.sum(z.ravel() * direction), z.ravel()

    scaled = [scales[i] * tensor for i, tensor in enumerate(tensors)]
    grads, z = jax.vmap(jax.grad(projected, has_aux=True), (None, 0))(scaled, x)
    rows = (grad.reshape(len(x), -1) for grad in grads)
    kernels = jnp.stack([jnp.matmul(row, row.T, precision="highest") for row in rows])
    means, squares = (jnp.stack([jnp.mean(t**power) for t in tensors]) for power in (1, 2))
    return kernels, z, means, squares
