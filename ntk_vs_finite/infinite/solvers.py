"""Which solver takes which recipe and size, and the curvature that sizes its steps."""

import abc
import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy import linalg

from ntk_vs_finite.config import Settings
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import memory, neurons, spectrum
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.large import gram, iterative, many_inputs, variances
from ntk_vs_finite.infinite.large.long_walk import LongStepped
from ntk_vs_finite.infinite.prior import Prior
from ntk_vs_finite.infinite.solution import Dynamics, FlowDynamics, Moments
from ntk_vs_finite.infinite.spectral import Spectral
from ntk_vs_finite.infinite.stepped import Stepped
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.training.batches import Batches
from ntk_vs_finite.training.recipe import Recipe

# `infinite.solver=auto` takes the exact solver if that needs at most this much memory, which a
# machine with 16 GB has to spare. It is a constant so that every machine makes the same choice.
AUTO_EXACT_BYTES = 12e9


@dataclasses.dataclass(frozen=True)
class Solver(abc.ABC):
    """For one data set. What it leaves out, it says in `notes`."""

    data: Dataset
    seed: int
    notes: list[str]

    @abc.abstractmethod
    def check_analysis(self, model: Layered) -> None:
        """Raises UserError unless this machine can solve that network's limit."""

    @abc.abstractmethod
    def check_curvature(self) -> None:
        """Raises UserError unless this machine can find `largest_eigenvalue`."""

    @abc.abstractmethod
    def under_flow(self, network: AnalyticKernel, recipe: Recipe) -> FlowDynamics:
        """For the squared loss, whatever the batches."""

    @abc.abstractmethod
    def step_by_step(self, network: AnalyticKernel, recipe: Recipe) -> Dynamics: ...

    @abc.abstractmethod
    def posterior(self, network: AnalyticKernel, noise: float) -> Moments | None:
        """The Bayesian network's. None if it cannot be found."""

    @abc.abstractmethod
    def gibbs(self, network: AnalyticKernel) -> Iterator[tuple[Estimate, ...]]:
        """I(X;T), I(Y;T) and their difference, for each hidden layer."""

    @abc.abstractmethod
    def largest_eigenvalue(self, network: AnalyticKernel) -> float: ...

    def under_steps(self, network: AnalyticKernel, recipe: Recipe) -> Dynamics:
        return (self.step_by_step if takes_steps(recipe) else self.under_flow)(network, recipe)


class Exact(Solver):
    """Holds whole kernels, and decomposes them."""

    def check_analysis(self, model: Layered) -> None:
        with self._naming_the_alternative():
            memory.check_closed_form(model, self.data)

    def check_curvature(self) -> None:
        with self._naming_the_alternative():
            memory.check_kernel(self.data)

    def under_flow(self, network: AnalyticKernel, recipe: Recipe) -> FlowDynamics:
        return Spectral(network, self.data, recipe, self.seed)

    def step_by_step(self, network: AnalyticKernel, recipe: Recipe) -> Dynamics:
        return Stepped(network, self.data, recipe, self.seed)

    def posterior(self, network: AnalyticKernel, noise: float) -> Moments:
        x = self.data.train.x
        prior = Prior.of(network.on_train(x), network.on_test(self.data.test.x, x))
        return prior.posterior(self.data.train.y, noise)

    def gibbs(self, network: AnalyticKernel) -> Iterator[tuple[Estimate, ...]]:
        return neurons.of_layers(network, self.data, self.seed)

    def largest_eigenvalue(self, network: AnalyticKernel) -> float:
        return spectrum.largest_eigenvalue(network, self.data.train.x)

    @contextlib.contextmanager
    def _naming_the_alternative(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{error} {memory.iterative_alternative(self.data)}") from None


class Iterative(Solver):
    """Only multiplies by kernels, and samples the untrained ensemble."""

    def check_analysis(self, model: Layered) -> None:
        memory.check_iterative(self.data)

    def check_curvature(self) -> None:
        memory.check_iterative(self.data)

    def under_flow(self, network: AnalyticKernel, recipe: Recipe) -> FlowDynamics:
        lower = " and i_theta_d_lower" if self.data.noise_variance else ""
        self._note_left_out(f"The table of modes{lower}")
        if not recipe.center:
            self._note_draws()
        return iterative.Iterative(network, self.data, recipe, self.seed, self.notes)

    def step_by_step(self, network: AnalyticKernel, recipe: Recipe) -> Dynamics:
        self._note_left_out("The table of modes")
        return LongStepped(network, self.data, recipe, self.seed, self.notes)

    def posterior(self, network: AnalyticKernel, noise: float) -> Moments | None:
        if (found := iterative.posterior(network, self.data, noise, self.seed)) is None:
            self.notes.append(
                f"At σw² = {network.weight_variance:g} the iterative solver has not converged for "
                "nngp, whose rows are left out. A larger finite.ridge would help."
            )
        else:
            self._note_left_out("log_evidence")
            self._note_draws()
        return found

    def gibbs(self, network: AnalyticKernel) -> Iterator[tuple[Estimate, ...]]:
        return many_inputs.of_layers(network, self.data, self.seed)

    def largest_eigenvalue(self, network: AnalyticKernel) -> float:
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


SOLVERS: dict[str, type[Solver]] = {"exact": Exact, "iterative": Iterative}


def choose(settings: Settings, model: Layered, data: Dataset, notes: list[str]) -> Solver:
    """Returns the solver that `infinite.solver` names, whether or not it fits on this machine.

    Under `auto` the choice follows from the sizes of the data and of the network alone.

    Args:
      settings: The run's settings.
      model: The network whose limit is wanted.
      data: The training and test points.
      notes: Gains what the reader should know of the choice, and later what the solver leaves out.
    """
    name = settings.infinite.solver
    if name == "auto":
        needed = memory.exact_bytes(model, data)
        name = "exact" if needed <= AUTO_EXACT_BYTES else "iterative"
        if name == "iterative":
            notes.append(
                f"On {len(data.train):,} training points the exact solver would need "
                f"{needed / 1e9:,.1f} GB of memory. Beyond {AUTO_EXACT_BYTES / 1e9:g} GB, "
                "infinite.solver=auto takes the iterative one."
            )
    return SOLVERS[name](data, settings.seed, notes)


def takes_steps(recipe: Recipe) -> bool:
    """Whether the limit must be walked through each update, and not mode by mode."""
    return bool(recipe.batch_size) or not recipe.objective.quadratic


def for_analysis(settings: Settings, model: Layered, data: Dataset, notes: list[str]) -> Solver:
    """Returns the solver that `choose` gives for these arguments, once it is known to fit.

    Raises:
      UserError: If this machine cannot run it. The message names settings that would fit.
    """
    release()  # A kernel that is still held would count as memory in use.
    solver = choose(settings, model, data, notes)
    solver.check_analysis(model)
    memory.check_tile(AnalyticKernel(model, 1.0), data.train.x)
    return solver


def release() -> None:
    """Frees whatever kernel is still held, on every process."""
    gram.release()


def curvature(
    settings: Settings,
    network: AnalyticKernel,
    data: Dataset,
    recipe: Recipe,
    batches: Batches | None,
) -> float:
    """The largest that the objective has at infinite width: on the whole set, or on a batch."""
    x = data.train.x
    if batches is None:
        release()
        solver = choose(settings, network.model, data, [])
        solver.check_curvature()
        return recipe.curvature(solver.largest_eigenvalue(network), len(x), len(x))
    blocks = (
        network.on_train(x[rows]).ntk for rows in np.unique(np.sort(batches.curvature_rows), axis=0)
    )
    largest = max(
        linalg.eigvalsh(block, subset_by_index=[len(block) - 1] * 2)[0] for block in blocks
    )
    return recipe.curvature(float(largest), batches.size, len(x))
