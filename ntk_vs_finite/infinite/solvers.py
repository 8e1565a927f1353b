"""Which solver takes which recipe and size, and the curvature that sizes its steps."""

import abc
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg

from ntk_vs_finite.config import Settings
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import memory, neurons, spectrum
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.infinite.large import gram, iterative, many_inputs, variances
from ntk_vs_finite.infinite.large.long_walk import LongStepped
from ntk_vs_finite.infinite.limit import FlowLimit, Limit, Moments
from ntk_vs_finite.infinite.prior import Prior
from ntk_vs_finite.infinite.spectral import Spectral
from ntk_vs_finite.infinite.stepped import Stepped
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.training.batches import Batches
from ntk_vs_finite.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Solver(abc.ABC):
    """For one data set. What it leaves out, it says in `notes`."""

    data: Dataset
    seed: int
    notes: list[str]

    @abc.abstractmethod
    def under_flow(self, network: InfiniteNetwork, recipe: Recipe) -> FlowLimit:
        """For the squared loss, whatever the batches."""

    @abc.abstractmethod
    def step_by_step(self, network: InfiniteNetwork, recipe: Recipe) -> Limit: ...

    @abc.abstractmethod
    def posterior(self, network: InfiniteNetwork, noise: float) -> Moments | None:
        """The Bayesian network's. None if it cannot be found."""

    @abc.abstractmethod
    def gibbs(self, network: InfiniteNetwork) -> Iterator[tuple[Estimate, ...]]:
        """I(X;T), I(Y;T) and their difference, for each hidden layer."""

    @abc.abstractmethod
    def largest_eigenvalue(self, network: InfiniteNetwork) -> float: ...

    def under_steps(self, network: InfiniteNetwork, recipe: Recipe) -> Limit:
        return (self.step_by_step if takes_steps(recipe) else self.under_flow)(network, recipe)


class Exact(Solver):
    """Holds whole kernels, and decomposes them."""

    def under_flow(self, network: InfiniteNetwork, recipe: Recipe) -> FlowLimit:
        return Spectral(network, self.data, recipe, self.seed)

    def step_by_step(self, network: InfiniteNetwork, recipe: Recipe) -> Limit:
        return Stepped(network, self.data, recipe, self.seed)

    def posterior(self, network: InfiniteNetwork, noise: float) -> Moments:
        x = self.data.train.x
        prior = Prior.of(network.train(x), network.test(self.data.test.x, x))
        return prior.posterior(self.data.train.y, noise)

    def gibbs(self, network: InfiniteNetwork) -> Iterator[tuple[Estimate, ...]]:
        return neurons.of_layers(network, self.data, self.seed)

    def largest_eigenvalue(self, network: InfiniteNetwork) -> float:
        return spectrum.largest_eigenvalue(network, self.data.train.x)


class Iterative(Solver):
    """Only multiplies by kernels, and samples the untrained ensemble."""

    def under_flow(self, network: InfiniteNetwork, recipe: Recipe) -> FlowLimit:
        lower = " and i_theta_d_lower" if self.data.noise_variance else ""
        self._note_left_out(f"The table of modes{lower}")
        if not recipe.center:
            self._note_draws()
        return iterative.Iterative(network, self.data, recipe, self.seed, self.notes)

    def step_by_step(self, network: InfiniteNetwork, recipe: Recipe) -> Limit:
        self._note_left_out("The table of modes")
        return LongStepped(network, self.data, recipe, self.seed, self.notes)

    def posterior(self, network: InfiniteNetwork, noise: float) -> Moments | None:
        if (found := iterative.posterior(network, self.data, noise, self.seed)) is None:
            self.notes.append(
                f"At σw² = {network.weight_variance:g} the iterative solver has not converged for "
                "nngp, whose rows are left out. A larger finite.ridge would help."
            )
        else:
            self._note_left_out("log_evidence")
            self._note_draws()
        return found

    def gibbs(self, network: InfiniteNetwork) -> Iterator[tuple[Estimate, ...]]:
        return many_inputs.of_layers(network, self.data, self.seed)

    def largest_eigenvalue(self, network: InfiniteNetwork) -> float:
        return iterative.largest_eigenvalue(network, self.data.train.x)

    def _note_left_out(self, what: str) -> None:
        self.notes.append(
            f"{what} would need the whole spectrum, which the iterative solver does not find. "
            "Only infinite.solver=exact gives that."
        )

    def _note_draws(self) -> None:
        draws = variances.count(len(self.data.train))
        self.notes.append(
            f"The iterative solver takes the limit's variances from {draws} wide untrained "
            "networks. Rows that rest on them have a standard error. The variance at a single "
            f"point, as in Run.predictions, has one of up to {(2 / draws) ** 0.5:.0%}."
        )


Check = Callable[[], None]  # Raises UserError unless the exact solver fits.


def _exact(exact_fits: Check, data: Dataset, seed: int, notes: list[str]) -> Solver:
    exact_fits()
    return Exact(data, seed, notes)


def _iterative(exact_fits: Check, data: Dataset, seed: int, notes: list[str]) -> Solver:
    memory.check_iterative(data)
    return Iterative(data, seed, notes)


def _auto(exact_fits: Check, data: Dataset, seed: int, notes: list[str]) -> Solver:
    try:
        return _exact(exact_fits, data, seed, notes)
    except UserError as too_large:
        try:
            solver = _iterative(exact_fits, data, seed, notes)
        except UserError as also:
            raise UserError(f"{too_large} {also}") from None
        notes.append(
            f"The exact solver does not fit in memory on {len(data.train):,} training points, so "
            "infinite.solver=auto takes the iterative one."
        )
        return solver


CHOICES = {"exact": _exact, "iterative": _iterative, "auto": _auto}


def takes_steps(recipe: Recipe) -> bool:
    """Whether the limit must be walked through each update, and not mode by mode."""
    return bool(recipe.batch_size) or not recipe.objective.quadratic


def for_analysis(settings: Settings, model: Layered, data: Dataset, notes: list[str]) -> Solver:
    """Raises UserError if the one that the settings ask for does not fit in memory."""
    solver = _chosen(settings, lambda: memory.check_closed_form(model, data), data, notes)
    memory.check_tile(InfiniteNetwork(model, 1.0), data.train.x)
    return solver


def release() -> None:
    """Frees whatever kernel is still held, on every process."""
    gram.release()


def curvature(
    settings: Settings,
    network: InfiniteNetwork,
    data: Dataset,
    recipe: Recipe,
    batches: Batches | None,
) -> float:
    """The largest that the objective has at infinite width: on the whole set, or on a batch."""
    x = data.train.x
    if batches is None:
        solver = _chosen(settings, lambda: memory.check_kernel(data), data, [])
        return recipe.curvature(solver.largest_eigenvalue(network), len(x), len(x))
    blocks = (network.train(x[rows]).ntk for rows in np.unique(np.sort(batches.first_few), axis=0))
    largest = max(
        linalg.eigvalsh(block, subset_by_index=[len(block) - 1] * 2)[0] for block in blocks
    )
    return recipe.curvature(float(largest), batches.size, len(x))


def _chosen(settings: Settings, exact_fits: Check, data: Dataset, notes: list[str]) -> Solver:
    release()  # Or its memory would count as taken.
    return CHOICES[settings.infinite.solver](exact_fits, data, settings.seed, notes)
