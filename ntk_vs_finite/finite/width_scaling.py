"""Measures how a run's networks and its optimiser scale with width, where the run needs that.

An exponent is the power of the width by which a tensor's gradient or update grows. A user's module
is "as written" if it is not rescaled by these exponents.
"""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.scaling import curvature, measure
from ntk_vs_finite.scaling.exponents import Exponents
from ntk_vs_finite.scaling.module import RescaledModule
from ntk_vs_finite.training.optimizers import Loss, Optimizer, Update
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)

_CURVATURE_POINTS = 256
_MEASURING = "Measuring how the network and the optimiser scale with width"


class Curvature(NamedTuple):
    """The curvature from which a width's learning rate is chosen, if the config sets none.

    Attributes:
      value: The objective's largest curvature before training.
      clock: How many times faster than the base width it trains, for the same sum of rates.
    """

    value: float
    clock: float = 1.0


class _SearchesLine(UserError):
    """The optimiser evaluates the objective at parameters of its own choosing."""


def measure_exponents(setup: TrainingSetup, data: Dataset) -> Exponents | None:
    """Measures the exponents that the run needs, or returns None at no cost if it needs none.

    Args:
      setup: What the run trains, with the traits of the user's optimiser.
      data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.

    Raises:
      UserError: If a tensor, a layer or the optimiser cannot be scaled. It names the cause.
    """
    model, optimizer = setup.model, setup.recipe.optimizer
    known_rates = model.rich and optimizer.entrywise  # The built-in layers have them in a table.
    with blaming(_MEASURING):
        if isinstance(model, RescaledModule):
            log.info("%s.", _MEASURING)
            nonlinear = None if optimizer.linear else _as_optax(optimizer, setup.step_rule.fixed)
            return measure.measure_exponents(_width_pair(setup, data), nonlinear)
        if setup.rate_from_module_kernel:
            return _width_pair(setup, data).gradient_exponents(strict=False)
        if setup.scales_optimizer and not known_rates:
            return _for_built_in_layers(setup, data)
    return None


def module_curvatures(
    setup: TrainingSetup, data: Dataset, widths: Sequence[values.Width]
) -> list[Curvature]:
    """Returns the curvature of a user's module at each width, from its mean kernel.

    A module that is rescaled with width (under `ntk` or `mup`) has the base width's curvature at
    every width. A module that is used as written grows sharper as it widens, so each of its widths
    is measured.
    """
    assert setup.exponents is not None
    examples = setup.recipe.batch_size or len(data.train)
    each = data.context or 1  # The number of predictions that an example makes.
    sampled = min(examples, math.ceil(_CURVATURE_POINTS / each))
    x = data.train.x[evenly_spaced(len(data.train), sampled)]
    pair, base = _width_pair(setup, data, setup.exponents.measured_at), setup.base_width
    measured = [base if setup.model.scaled_with_width else values.first_width(w) for w in widths]
    distinct = sorted({base, *measured})
    with blaming(_MEASURING):
        eigenvalues = curvature.largest_eigenvalues(pair, setup.exponents, as_inputs(x), distinct)
    at = {
        width: setup.recipe.curvature(
            largest * examples / len(x), examples * each, len(data.train) * each
        )
        for width, largest in zip(distinct, eigenvalues, strict=True)
    }
    if not 0 < at[base] < np.inf:
        raise UserError(
            "The learning rate is chosen from the loss's initial curvature, and that is "
            f"{at[base]}. Standardise the data, and check that the module's outputs are finite and "
            "depend on its parameters."
        )
    return [Curvature(at[width], at[width] / at[base]) for width in measured]


def _for_built_in_layers(setup: TrainingSetup, data: Dataset) -> Exponents | None:
    """Measures only the optimiser's exponents, since these layers' gradients need no rescaling."""
    pair = _width_pair(setup, data)
    optimizer = _as_optax(setup.recipe.optimizer, setup.step_rule.fixed)
    try:
        if setup.model.rich and pair.classify(optimizer).entrywise:
            return None
        return measure.measure_exponents(pair, optimizer, normalized=True)
    except _SearchesLine:
        if setup.model.rich:
            raise
        return None  # Under `ntk` it finds the length of its steps by itself.


def _width_pair(setup: TrainingSetup, data: Dataset, narrow: int = 0) -> measure.WidthPair:
    outputs = setup.recipe.task.output_shape(setup.recipe.objective, data)[-1]
    valid_widths = [setup.base_width, *map(values.first_width, setup.finite.widths)]
    if not setup.model.scaled_with_width:  # The user may never have thought of the base width.
        valid_widths = valid_widths[1:]
    return measure.WidthPair(
        lambda width: setup.model.unscaled_network(width, outputs, setup.weight_variances[0]),
        as_inputs(data.train.x[evenly_spaced(len(data.train), measure.POINTS)]),
        narrow or measure.narrow_width(valid_widths),
        setup.base_width,
    )


def _as_optax(optimizer: Optimizer, rate: float | None) -> optax.GradientTransformation:
    assert rate is not None  # An optimiser that is not linear has a default.
    optimizer = optimizer.with_rate(rate)

    def update(grads: Params, state: optax.OptState, params: Params) -> tuple[Params, Params]:
        loss = Loss(jax.numpy.ones(()), refuse_line_search)
        return optimizer.apply(Update(rate, loss=loss), grads, state, params)

    return optax.GradientTransformation(optimizer.init, update)


def refuse_line_search(params: Params) -> jax.Array:
    """Stands in for the objective where an optimiser sees rescaled parameters."""
    raise _SearchesLine(
        "finite.optimizer cannot be scaled with width: it searches along a line, and so sets the "
        "length of its own steps. Use it with the built-in layers under ntk, or with a module and "
        "model.parameterization unset. Residual branches must not be scaled either."
    )
