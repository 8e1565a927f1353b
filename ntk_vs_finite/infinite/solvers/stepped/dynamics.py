"""The dynamics of any objective under any linear optimiser, in batches or not, by simulation.

A twin is the infinitely wide network that starts from the same outputs as one finite network. The
twins are simulated together with a random sample of infinitely wide networks, which stands for the
whole ensemble. `α` holds a network's coefficients, as `simulation` defines them, and an eval step
is a step at which the networks are measured.
"""

import abc
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators import estimate, gaussian
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.kernels import KernelMatrices, blocks
from ntk_vs_finite.infinite.kernels.prior import Prior
from ntk_vs_finite.infinite.solution import (
    DIVERGED,
    Diverges,
    Moments,
    NetworkSample,
    Solved,
    SolverSnapshot,
    SplitOutputs,
)
from ntk_vs_finite.infinite.solvers.base import Dynamics
from ntk_vs_finite.infinite.solvers.distributed.dynamics import GramDynamics, needs_whole_spectrum
from ntk_vs_finite.infinite.solvers.stepped.simulation import SimulatedNetworks, Updater, simulate
from ntk_vs_finite.infinite.solvers.stepped.updaters import DenseUpdater, DistributedUpdater
from ntk_vs_finite.training.schedule import Schedule

# Exact moments need a simulation of a (points, points) matrix. Beyond this many points, the
# ensemble is only sampled.
EXACT_POINTS = 2048


def sample_size(points: int, outputs: int) -> int:
    """Returns how many networks stand for the ensemble. Each is less noisy on more outputs."""
    return int(np.clip(2**20 // (points * outputs) // 16 * 16, 32, 512))


class SteppedDynamics(Dynamics):
    """Simulates the twins and a sample of the ensemble. A subclass says how the kernel is held."""

    # How many entries of `α`, from one or more eval steps, are mapped to the test set together.
    _alpha_entries = 1

    def solve(self, schedule: Schedule, starts: SplitOutputs) -> Solved[SolverSnapshot]:
        if self.recipe.center:  # All networks start at zero, so the first stands for the ensemble.
            first, index = blocks.distinct_rows(np.concatenate([starts[s] for s in SPLITS], axis=1))
            samples = self._train(schedule, {split: starts[split][first] for split in SPLITS})
            return Solved([SolverSnapshot(now.part(slice(1)), now.part(index)) for now in samples])
        members, points, outputs = starts["train"].shape
        drawn = self._draw(sample_size(points, outputs), outputs)
        both = {split: np.concatenate([starts[split], drawn[split]]) for split in SPLITS}
        exact, snapshots = self._exact_moments(schedule), []
        for networks in self._train(schedule, both):
            ensemble: Moments | NetworkSample
            ensemble = sample = networks.part(slice(members, None))
            if moments := next(exact, None):
                length = {"path_length": estimate.from_draws(sample.path_length)}
                ensemble = moments._replace(totals=length | dict(moments.totals))
            # Copying the twins frees the rest of the sample where it is no longer needed.
            snapshots.append(SolverSnapshot(ensemble, networks.part(np.arange(members))))
        return Solved(snapshots)

    @abc.abstractmethod
    def _updater(self) -> Updater:
        """Returns a new updater that holds the NTK on the training set."""

    @abc.abstractmethod
    def _draw(self, networks: int, outputs: int) -> SplitOutputs:
        """Draws the initial outputs of networks from the ensemble."""

    @abc.abstractmethod
    def _test_moves(self, alpha: np.ndarray) -> np.ndarray:
        """Returns the NTK between the test and training points times `(points, columns)`."""

    def _exact_moments(self, schedule: Schedule) -> Iterator[Moments]:
        """Yields the ensemble's moments at each eval step, or nothing if they are not known."""
        yield from ()

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        return self.recipe.objective.targets(self.data, self.data.train)

    def _train(self, schedule: Schedule, starts: SplitOutputs) -> Iterator[NetworkSample]:
        """Yields the networks that begin at `starts`, at each eval step."""
        simulated = self._simulate_while_stable(schedule, starts["train"])
        together = math.ceil(self._alpha_entries / starts["train"].size)
        while group := list(itertools.islice(simulated, together)):
            alpha = np.stack([now.alpha for now in group], axis=1)
            moves = self._test_moves(alpha.reshape(len(alpha), -1)).reshape(-1, *alpha.shape[1:])
            for i, now in enumerate(group):
                train = starts["train"] + now.moved.swapaxes(0, 1)
                test = starts["test"] + moves[:, i].swapaxes(0, 1)
                distance = np.einsum("imk,imk->m", now.alpha, now.moved)
                trace = self._fisher_traces(train)
                yield NetworkSample(train, test, now.length, distance, starts["test"], trace)

    def _fisher_traces(self, train: np.ndarray) -> np.ndarray | None:
        """Returns each network's Fisher trace, unless that is the constant `fisher_trace`."""
        objective = self.recipe.objective
        return None if objective.quadratic else objective.fisher_weights(train) @ self._ntk_diagonal

    @functools.cached_property
    def _ntk_diagonal(self) -> np.ndarray:
        return self.kernel.diagonal(self.data.train.x, "ntk")

    def _simulate_while_stable(
        self, schedule: Schedule, start: np.ndarray
    ) -> Iterator[SimulatedNetworks]:
        """Simulates from `(networks, points, outputs)`, and raises Diverges if that is unstable."""
        recipe, most = self.recipe, math.inf  # The other objectives have bounded gradients.
        if recipe.objective.quadratic:
            most = (1 + DIVERGED) * float(np.linalg.norm(start - self._targets))
        for now in simulate(recipe, schedule, self._updater(), self._targets, start.swapaxes(0, 1)):
            # The largest entry comes first, since the norm of huge entries would overflow.
            if not (np.abs(now.moved).max() <= most and np.linalg.norm(now.moved) <= most):
                raise Diverges
            yield now


class DenseSteps(SteppedDynamics):
    """The exact solver's simulation. Under the squared loss it also gives exact moments."""

    @functools.cached_property
    def matrices(self) -> dict[str, KernelMatrices]:
        """The kernels between each split and the training set."""
        x = self.data.train.x
        return {"train": self.kernel.on_train(x), "test": self.kernel.on_test(self.data.test.x, x)}

    @property
    def fisher_trace(self) -> float:
        return self._targets.shape[1] * float(np.trace(self.matrices["train"].ntk))

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        return self.matrices["train"].ntk[rows[:, None], rows]

    def eigenmodes(self) -> tuple[np.ndarray, np.ndarray]:
        return algebra.eigenmodes(self.matrices["train"].ntk.copy())

    def _updater(self) -> Updater:
        return DenseUpdater(self.matrices["train"].ntk)

    def _draw(self, networks: int, outputs: int) -> SplitOutputs:
        return Prior.from_matrices(**self.matrices).draw(networks, outputs, self.seed)

    def _test_moves(self, alpha: np.ndarray) -> np.ndarray:
        return self.matrices["test"].ntk @ alpha

    def _exact_moments(self, schedule: Schedule) -> Iterator[Moments]:
        """Under the squared loss, training is a linear map `α = A (Y − z₀)`.

        The matrix `A` is the `α` of one network that starts at zero and has the targets `I`.
        """
        points, y = len(self._targets), self._targets
        if not self.recipe.objective.quadratic or points > EXACT_POINTS:
            return
        prior, start = self.matrices["train"].nngp, np.zeros((points, 1, points))
        untrained = gaussian.Gaussian(
            np.zeros_like(self.data.test.y), self.matrices["test"].variance
        )
        for now in simulate(self.recipe, schedule, self._updater(), np.eye(points), start):
            a, ntk_a, outputs = now.alpha[:, 0], now.moved[:, 0], {}
            for split, linear_map in (("train", ntk_a), ("test", self._test_moves(a))):
                nngp, _, initial = self.matrices[split]
                variance = initial + np.sum((linear_map @ prior - 2 * nngp) * linear_map, axis=1)
                variance = gaussian.without_rounding(variance, initial)
                outputs[split] = gaussian.Gaussian(linear_map @ y, variance)
            distance = np.sum((a @ y) * (ntk_a @ y)) + y.shape[1] * np.sum((a @ prior) * ntk_a)
            yield Moments(outputs, untrained, {"param_distance_sq": Estimate(float(distance))})


class DistributedSteps(GramDynamics, SteppedDynamics):
    """The iterative solver's simulation, which never holds the kernel in one place."""

    _alpha_entries = 2**27  # The test set's kernel is computed again for each product.

    def solve(self, schedule: Schedule, starts: SplitOutputs) -> Solved[SolverSnapshot]:
        snapshots = super().solve(schedule, starts).snapshots
        return Solved(snapshots, (needs_whole_spectrum("The table of modes"),))

    def _updater(self) -> Updater:
        return DistributedUpdater(self.gram, self.recipe.batch_size)

    def _draw(self, networks: int, outputs: int) -> SplitOutputs:
        return self.kernel.draw_outputs(self.data, networks, outputs, self.seed)

    def _test_moves(self, alpha: np.ndarray) -> np.ndarray:
        return self.gram.cross_times(self.data.test.x, alpha)
