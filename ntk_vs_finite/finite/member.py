"""One member's training state, and the pure functions that initialise, train and measure it.

A member is one network of an ensemble. Each function takes the static description of the network,
then the member, then the arrays that all members share. `ensemble.py` compiles them and maps them
over the members.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.data.dataset import Sequences
from ntk_vs_finite.estimators import path
from ntk_vs_finite.finite.updates import ScaledOptimizer
from ntk_vs_finite.measuring import curvature, measurement
from ntk_vs_finite.measuring.chunks import Chunk, ChunkedData, ChunkedSplit
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, RunningState, TrainedParams
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.training.optimizers import InitContext, Loss, SinglePoints, Update
from ntk_vs_finite.training.schedule import Block

# Outputs carry rounding errors of about 1e-7 of their size. Moves smaller than this share of the
# outputs are merged with the following ones, so that rounding noise does not count as distance.
_MIN_MOVE = 1e-4

# The examples of one update. They are indices into the training set, of which none at all stand for
# the whole set. A corpus stays on the host, so its batches come as the tokens themselves.
Batch = jax.Array | Sequences


class SharedArrays(NamedTuple):
    """The arrays that all members of a width share.

    Attributes:
      data: The training set and the test set.
      path: The training examples of `Recipe.path_rows`, or None if those are all of them.
      weight_variance: σw². It is an array so that all its values share one compiled program.
      seed: The config's seed.
    """

    data: ChunkedData
    path: ChunkedSplit | None
    weight_variance: jax.Array
    seed: jax.Array


class Member(NamedTuple):
    """All that a checkpoint holds of one network. `store/fields.py` has each part's name there.

    The network's path is the curve that its outputs on the training set trace during training.

    Attributes:
      init_params: The parameters before training.
      delta: Their change since then. Updates are added to this, because float32 would round a wide
        network's small updates away if they were added to the parameters themselves.
      optimizer: The optimiser's state.
      path_anchor: The last position on the network's path that its length was measured to.
      path_length: The Fisher length of the path up to there.
      losses: The objective at the start, at its lowest, and before the latest step, `(3,)`.
      loss_rose: Whether the objective has ever risen by more than rounding could explain.
      eigenvector: The power iteration's estimate of the Hessian's top eigenvector. It is empty
        under an optimiser whose curvature is not checked.
      running: The statistics and the random key of a user's module, if it has any.
    """

    init_params: Params
    delta: Params
    optimizer: optax.OptState
    path_anchor: jax.Array
    path_length: jax.Array
    losses: jax.Array
    loss_rose: jax.Array
    eigenvector: Params
    running: RunningState

    @property
    def params(self) -> TrainedParams:
        """The parameters, now and before training."""
        return TrainedParams.from_delta(self.init_params, self.delta)


def init(spec: NetworkSpec, index: jax.Array, shared: SharedArrays) -> Member:
    """Returns the untrained state of the ensemble's member number `index`.

    Its random parameters depend only on that number, the run's seed and the width.
    """
    train, test = shared.data
    key = jax.random.fold_in(jax.random.key(shared.seed), index)
    key = jax.random.fold_in(key, values.first_width(spec.width))
    params_key, *optimizer_keys = jax.random.split(key, 3)
    module = spec.module(shared.weight_variance)
    init_params, statistics = forward.init(module, params_key, train.first_input)
    running = RunningState(statistics=statistics)
    network = FlaxNetwork(spec, shared.weight_variance, running)  # With no key: evaluation mode.
    if spec.model.has_train_mode:
        running = running | RunningState(key=jax.random.key_data(jax.random.fold_in(params_key, 1)))
    delta = optax.tree.zeros_like(init_params)
    loss, _, predictions = network.loss_and_grad(init_params, delta, train, train.size)
    optimizer = ScaledOptimizer.for_network(spec, init_params, train.first_input)
    params = TrainedParams.from_delta(init_params, delta)
    return Member(
        init_params=init_params,
        delta=delta,
        optimizer=optimizer.init(init_params, InitContext(optimizer_keys, train.size, test.size)),
        path_anchor=_path_position(network, params, shared, predictions),
        path_length=jnp.zeros((), jnp.float32),
        losses=jnp.full(3, loss),
        loss_rose=jnp.zeros((), bool),
        eigenvector=init_params if spec.recipe.optimizer.checks_curvature else (),
        running=running,
    )


def advance(spec: NetworkSpec, member: Member, shared: SharedArrays, block: Block) -> Member:
    """Returns the member after `block`, which is a run of consecutive updates of the schedule."""
    constant = {"init_params": member.init_params, "eigenvector": member.eigenvector}

    def without_constants(member: Member) -> Member:  # The loop need not carry them.
        return member._replace(init_params=(), eigenvector=())

    def update(i: jax.Array, carry: Member) -> Member:
        return without_constants(_update(spec, carry._replace(**constant), shared, block, i))

    trained = jax.lax.fori_loop(0, block.length, update, without_constants(member))
    return trained._replace(**constant)


def check_curvature(
    spec: NetworkSpec, member: Member, shared: SharedArrays, rows: Batch, iterations: jax.Array
) -> tuple[Params, jax.Array]:
    """Estimates the largest curvature of the objective at a member's current parameters.

    Args:
      spec, shared: What all members of the ensemble have in common.
      member: The member, whose `eigenvector` is where the power iteration starts.
      rows: The examples to take the objective on.
      iterations: The number of power iterations.

    Returns:
      The new estimate of the Hessian's top eigenvector, and the curvature.
    """
    network, train = FlaxNetwork(spec, shared.weight_variance, member.running), shared.data.train
    return curvature.power_iteration(
        network,
        member.params,
        _batch(spec, train, rows),
        train.size,
        member.eigenvector,
        iterations,
    )


def measure(
    spec: NetworkSpec, names: frozenset[str], member: Member, shared: SharedArrays
) -> dict[str, jax.Array]:
    """Measures one member, and returns the arrays by name.

    `names` selects the measurements, as in `measurement.measure`. If it includes `outputs`, the
    result also has what only training knows: the path length and the optimiser's running sums.
    """
    network, params = FlaxNetwork(spec, shared.weight_variance, member.running), member.params
    guess = member.eigenvector if spec.recipe.optimizer.checks_curvature else None
    measured = measurement.measure(network, params, shared.data, names, guess)
    if "outputs" not in names:
        return measured
    predictions = measured["train"].reshape(shared.data.train.size, -1, measured["train"].shape[1])
    position = _path_position(network, params, shared, predictions)
    length = member.path_length + path.distance(member.path_anchor, position)
    return measured | {"path_length": length} | spec.recipe.optimizer.totals(member.optimizer)


def _batch(spec: NetworkSpec, train: ChunkedSplit, batch: Batch) -> ChunkedSplit:
    """Returns the examples of an update."""
    if not isinstance(batch, Sequences):
        return train.take(batch) if len(batch) else train
    vocabulary_size = spec.output_shape[-1]
    targets = spec.recipe.objective.token_targets(batch.y, vocabulary_size).astype(jnp.float32)
    examples = Chunk(batch.x, targets, jax.nn.one_hot(batch.y, vocabulary_size, dtype=jnp.float32))
    return ChunkedSplit.from_examples(examples, train.chunk_size)


def _update(
    spec: NetworkSpec, member: Member, shared: SharedArrays, block: Block, i: jax.Array
) -> Member:
    """Takes the block's update number `i`."""
    network, train = FlaxNetwork(spec, shared.weight_variance, member.running), shared.data.train
    params = member.params
    batch = _batch(spec, train, jax.tree.map(lambda array: array[i], block.batches))
    loss, grads, predictions = network.loss_and_grad(
        params.initial, params.delta, batch, train.size
    )

    def example_gradient(split: str, row: jax.Array) -> Params:
        example = getattr(shared.data, split).take(row[None])
        return network.loss_and_grad(params.initial, params.delta, example, train.size)[1]

    def loss_at(other: Params) -> jax.Array:
        delta = optax.tree.sub(other, params.initial)
        return network.loss_and_grad(params.initial, delta, batch, train.size)[0]

    examples = SinglePoints(example_gradient, train.size)
    update = Update(block.rates[i], block.momentum[i], examples, Loss(loss, loss_at))
    optimizer = ScaledOptimizer.for_network(spec, params.initial, train.first_input)
    changes, optimizer_state = optimizer.apply(update, grads, member.optimizer, params)

    # The path is that of the whole training set in evaluation mode.
    reusable = not (spec.recipe.batch_size or spec.model.has_train_mode)
    position = _path_position(network, params, shared, predictions if reusable else None)
    member = _extend_path(member, position, block.on_path[i])
    return _track_loss(member, loss, block.completes_step[i])._replace(
        delta=optax.apply_updates(member.delta, changes),
        optimizer=optimizer_state,
        running=network.next_running_state(params.current, batch),
    )


def _path_position(
    network: FlaxNetwork, params: TrainedParams, shared: SharedArrays, on_train: jax.Array | None
) -> jax.Array:
    """Returns the position on the path, reusing predictions on the training set if it can."""
    train, predictions = shared.data.train, on_train
    if predictions is None or shared.path is not None:
        predictions = (shared.path or train).map(lambda x: network.predict(params, x))
    return measurement.path_position(network.spec.recipe.objective, predictions, train.size)


def _extend_path(member: Member, position: jax.Array, on_path: jax.Array) -> Member:
    """Adds the chord up to `position`, if the path runs through it and the move is large enough."""
    move = path.distance(member.path_anchor, position)
    counted = on_path & (move > _MIN_MOVE * jnp.linalg.norm(position))
    return member._replace(
        path_anchor=jnp.where(counted, position, member.path_anchor),
        path_length=member.path_length + jnp.where(counted, move, 0),
    )


def _track_loss(member: Member, loss: jax.Array, completes_step: jax.Array) -> Member:
    """Notes the loss and whether it rose, unless this is a stage inside one step of `flow`."""
    first, lowest, _ = member.losses
    losses = jnp.stack([first, jnp.minimum(lowest, loss), loss])
    return member._replace(
        losses=jnp.where(completes_step, losses, member.losses),
        loss_rose=member.loss_rose | (completes_step & (loss > 1.05 * lowest + 1e-5 * first)),
    )
