"""Repeats the first updates of one of the user's networks, to check the config against them.

The limit is computed from the config, so a wrong learning rate, loss or scaling there would compare
the networks with the limit of other ones. With the parameters at step 0 we can train as the config
says, and see whether we arrive at the user's next checkpoint.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import member
from ntk_vs_finite.finite.member import SharedArrays
from ntk_vs_finite.finite.updates import ScaledOptimizer
from ntk_vs_finite.importing.checkpoints import module
from ntk_vs_finite.importing.checkpoints.errors import Unreadable
from ntk_vs_finite.importing.checkpoints.module import ModuleLoader, SavedNetwork
from ntk_vs_finite.importing.checkpoints.pattern import Checkpoint, Listing
from ntk_vs_finite.limits import config_agreement
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, RunningState
from ntk_vs_finite.training.eval_times import AtSteps
from ntk_vs_finite.training.optimizers import InitContext
from ntk_vs_finite.training.schedule import BLOCK, Block
from ntk_vs_finite.training.setup import TrainingSetup

# Another device or order of summation leaves the two trainings far closer than this share of the
# outputs' move, and a mistake that matters leaves them further apart.
_TOLERANCE = 0.1
_CANDIDATES = 4  # If this many pairs of checkpoints cannot be used, neither can the rest.


class Outcome(NamedTuple):
    """How the repeated updates compare with the user's.

    Attributes:
      error: The distance between the two networks' training outputs, over the saved one's move.
      ratio: How far the saved network has moved along our move, as a multiple of that.
    """

    error: float
    ratio: float

    @property
    def agrees(self) -> bool:
        """Whether the config's training leads to the user's checkpoint."""
        return self.error <= _TOLERANCE


@dataclasses.dataclass(frozen=True)
class Replay:
    """One network at step 0 and at its next checkpoint, with all that is needed to train it.

    Attributes:
      loader: The loader of that width.
      checkpoint: The later checkpoint.
      rate: The learning rate at that width.
      updates: The updates that lead to it.
      start: The network at step 0.
      end: The network in the later checkpoint.
    """

    loader: ModuleLoader
    checkpoint: Checkpoint
    rate: float
    updates: Block
    start: SavedNetwork
    end: SavedNetwork

    def outcome(self, center: bool) -> Outcome:
        """Trains as the config says, with or without subtracting the initial outputs."""
        spec = self.loader.spec
        recipe = dataclasses.replace(spec.recipe.at(self.rate), center=center)
        spec, shared = dataclasses.replace(spec, recipe=recipe), self.loader.shared
        moves = _moves(spec, self.start, self.end, shared, self.updates)
        ours, theirs = (np.asarray(move, np.float64).ravel() for move in moves)
        if not np.isfinite(ours).all():
            return Outcome(math.inf, math.nan)
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) if theirs.any() else 1.0
        return Outcome(
            float(error), float(ours @ theirs / (ours @ ours)) if ours.any() else math.inf
        )

    def doubt(self, outcome: Outcome) -> str:
        """Returns a warning for the report if the outcome does not agree, and otherwise ""."""
        if outcome.agrees:
            return ""
        finding = "Our outputs overflowed."
        if outcome.error < math.inf:
            finding = (
                f"Our outputs ended {outcome.error:.3g} times as far from yours as yours had moved."
            )
        if 0 < outcome.ratio < math.inf:
            finding += (
                f" Yours moved about as under {outcome.ratio:.2g} times the config's learning rate."
            )
        return (
            f"The config does not describe how {self.checkpoint.path} was trained. We repeated its "
            f"{int(self.updates.length)} update(s) as the config says. {finding} Check the data, "
            "finite.learning_rate, finite.optimizer and model.parameterization. Our squared loss "
            "is half the squared error, summed over the training points. If yours is the mean "
            "squared error, multiply your rate by 2 / (points × outputs). "
            f"{config_agreement.CONSEQUENCE}"
        )


def find(
    setup: TrainingSetup,
    data: Dataset,
    listing: Listing,
    rates: dict[int, float],
    item: str | None,
) -> Replay | None:
    """Picks a network whose first updates can be repeated, or returns None if there is none.

    They cannot be if they were random, as with dropout or unknown batches, if the first checkpoint
    comes late, or if it was saved in a type that is too coarse.

    Args:
      setup: How the networks were trained.
      data: The data, sorted by `Dataset.canonical`.
      listing: The user's checkpoints.
      rates: The learning rate of each width.
      item: Where the parameters are in a checkpoint, if the user has said so.
    """
    unknown_batches = setup.recipe.batch_size and setup.given_batches is None
    if unknown_batches or setup.model.has_train_mode or setup.recipe.optimizer.noisy:
        return None
    begun = (own for own in listing.by_network() if own[0].number == 0)
    pairs = [(own[0], later) for own in begun for later in own[1:3]]
    # A narrow network is the cheapest, but at the base width no rescaling can be seen.
    pairs.sort(key=lambda pair: (pair[1].number > BLOCK, pair[0].width == setup.base_width))
    for pair in pairs[:_CANDIDATES]:
        loader = ModuleLoader.for_width(setup, data, pair[0].width, item)
        if replay := _prepare(setup, loader, pair, rates[pair[0].width]):
            return replay
    return None


def was_centered(first: Replay | None) -> bool:
    """Finds out whether a μP loop has subtracted each network's initial outputs.

    Our own runs do so by default, and many loops do not. A checkpoint does not say which was done,
    so the first updates are repeated in both ways.

    Raises:
      UserError: If `first` is None, or if neither way leads to the user's checkpoint.
    """
    why = "the first updates cannot be repeated here to find out."
    if first:
        outcomes = {center: first.outcome(center) for center in (True, False)}
        if outcomes[center := min(outcomes, key=lambda center: outcomes[center].error)].agrees:
            return center
        why = f"neither fits. {first.doubt(outcomes[center])}"
    raise UserError(
        "Under model.parameterization=mup, set model.center to True if your loop subtracts each "
        "network's initial outputs, and to False if it does not. A checkpoint does not say which, "
        f"and {why}"
    )


def _prepare(
    setup: TrainingSetup, loader: ModuleLoader, pair: Sequence[Checkpoint], rate: float
) -> Replay | None:
    if pair[1].number > BLOCK:
        return None
    try:
        first, second = map(loader.load, pair)
    except Unreadable:  # It is named when the checkpoints are read.
        return None
    start, end, steps = first.state, second.state, second.step(pair[1])
    if start is None or end is None or first.step(pair[0]) or steps > BLOCK:
        return None
    # Under a warm-up the first update has a rate of 0, and shows nothing.
    unmoved = all(map(np.array_equal, jax.tree.leaves(start.params), jax.tree.leaves(end.params)))
    if unmoved or module.is_lost_to_rounding(start.params, end):
        return None
    schedule = AtSteps(setup.recipe.optimizer, (steps,)).schedule(rate)
    schedule = dataclasses.replace(schedule, batches=setup.given_batches)
    if len(schedule.rows(0, steps)) < steps:
        return None
    return Replay(loader, pair[1], rate, schedule.block(0, steps), start, end)


@functools.partial(jax.jit, static_argnums=0)
def _moves(
    spec: NetworkSpec, start: SavedNetwork, end: SavedNetwork, shared: SharedArrays, updates: Block
) -> tuple[jax.Array, jax.Array]:
    """Returns how far our updates and the user's have moved the training outputs."""
    saved, (train, test) = module.in_measured_units(spec, start.params, end.params), shared.data
    running, key = RunningState(statistics=start.statistics), jax.random.key(0)
    optimizer = ScaledOptimizer.for_network(spec, saved.initial, train.first_input)
    state = member.init(spec, jnp.uint32(0), shared)._replace(
        init_params=saved.initial,
        optimizer=optimizer.init(saved.initial, InitContext((key, key), train.size, test.size)),
        running=running,
    )
    trained = member.advance(spec, state, shared, updates).params
    network = FlaxNetwork(spec, shared.weight_variance, running)
    before, ours, theirs = (
        train.map(lambda x, params=params: network.apply(params, x)[0])  # type: ignore[misc]
        for params in (saved.initial, trained.current, saved.current)
    )
    return ours - before, theirs - before
