"""A machine's memory decides whether a run goes ahead and where, but never how it is solved."""

import re
from unittest import mock

import jax
import numpy as np
import pytest
from support import plan, run

from ntk_vs_finite import UserError, preflight
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite import algebra, solvers
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.stepped import simulation
from ntk_vs_finite.infinite.solvers.stepped.updaters import DenseUpdater, DistributedUpdater
from ntk_vs_finite.runtime import precision
from ntk_vs_finite.store.disk_cache import NO_CACHE

STEPPED = {"finite.steps": (2,), "finite.learning_rate": 0.1, "finite.optimizer": "sgd"}
STEPPED |= {"finite.objective": "cross_entropy", "data.task": "classification"}
LAZY = {"finite.steps": (2,), "finite.learning_rate": 0.1, "model.parameterization": "mup"}


@pytest.fixture
def machine(monkeypatch):
    """A function that sets the host's memory, in GB."""

    def with_memory(gigabytes):
        figures = mock.Mock(available=gigabytes * 1e9, total=gigabytes * 1e9)
        monkeypatch.setattr("psutil.virtual_memory", lambda: figures)
        monkeypatch.setattr("ntk_vs_finite.runtime.host._cgroups", list)

    return with_memory


def problem(points, keys=()):
    """A plan and its data. No test here builds a kernel on more than a few of the points."""
    given = plan({"data.train_size": points, "data.test_size": 100} | dict(keys))
    if given.settings.data.task == "classification":
        x, y = np.random.default_rng(0).normal(size=(points + 100, 3)), np.arange(points + 100) % 2
        arrays = plan(dict(keys) | {"data.name": "arrays", "data.train_size": points})
        split = (x[:points], y[:points]), (x[points:], y[points:])
        return given, data_lib.load(arrays.settings.data, *split)
    return given, data_lib.load(given.settings.data)


def solver_for(points, keys=()):
    given, data = problem(points, keys)
    return solvers.for_analysis(
        given.settings.infinite.solver, given.limits.problem.build_kernel(1.0), data, 0
    )


@pytest.mark.parametrize("gigabytes", [16, 2000])
@pytest.mark.parametrize(
    ("points", "kind"),
    [
        (10_000, solvers.ExactSolver),
        (20_000, solvers.IterativeSolver),
        (60_000, solvers.IterativeSolver),
    ],
)
def test_auto_takes_the_same_solver_on_every_machine(machine, gigabytes, points, kind):
    machine(gigabytes)
    assert type(solver_for(points)) is kind


def test_auto_refuses_where_its_choice_does_not_fit_and_its_advice_works(machine):
    machine(4)
    with pytest.raises(UserError, match=r"infinite.solver=iterative .* would fit") as refusal:
        solver_for(10_000)
    assert type(solver_for(10_000, {"infinite.solver": "iterative"})) is solvers.IterativeSolver
    smaller = int(re.search(r"data.train_size=(\d+)", str(refusal.value))[1])
    assert type(solver_for(smaller)) is solvers.ExactSolver


def test_no_size_is_advised_where_none_would_fit(machine):
    machine(0.5)
    with pytest.raises(UserError, match=r"Free some memory.* does not fit either"):
        solver_for(100)


@pytest.mark.parametrize("points", [32_767, 60_000])
def test_the_exact_solver_is_refused_beyond_what_lapack_can_index(machine, points):
    machine(2000)
    said = r"needs \d+\.\d GB.*at most 32,766.*train_size=32000 .*infinite.solver=iterative"
    with pytest.raises(UserError, match=said):
        solver_for(points, {"infinite.solver": "exact"})
    assert type(solver_for(32_766, {"infinite.solver": "exact"})) is solvers.ExactSolver


def test_the_basis_does_not_shrink_on_a_small_machine(machine):
    machine(4)
    assert memory.basis_size(60_000) == memory.BASIS
    with pytest.raises(UserError, match=r"needs 5\.4 GB.*train_size=3\d000 and infinite.solver"):
        solver_for(60_000)


def test_the_curvature_comes_from_the_same_solver_on_every_machine(machine, monkeypatch):
    monkeypatch.setattr(solvers.ExactSolver, "largest_eigenvalue", lambda *_: 1.0)
    monkeypatch.setattr(solvers.IterativeSolver, "largest_eigenvalue", lambda *_: 2.0)
    given, data = problem(40_000)
    network, found = AnalyticKernel(given.setup.model, 1.0), set()
    for gigabytes in (8, 2000):
        machine(gigabytes)
        solver = solvers.choose("auto", network, data, 0)
        found.add(solvers.curvature(solver, network, given.setup.recipe, None))
    assert found == {given.setup.recipe.curvature(2.0, 40_000, 40_000)}


@pytest.mark.parametrize("keys", [STEPPED, LAZY], ids=["twins", "lazy"])
def test_a_stepped_limit_that_does_not_fit_is_refused_and_not_dropped(machine, keys):
    machine(4)
    given, data = problem(10_000, keys | {"infinite.solver": "exact"})
    assert "infinite" not in {limit.name for limit in given.limits.chosen}
    with pytest.raises(UserError, match=r"infinite.solver=iterative .* would fit"):
        preflight.check_analysis(given.limits, data)
    assert {"matched", "lazy"} & {limit.name for limit in given.limits.chosen}


def test_that_refusal_comes_before_training(machine, tmp_path):
    machine(1.000005)  # Enough for the kernel that sets the step size, and not for the limit.
    with pytest.raises(UserError, match="closed form on 12 training"):
        run(LAZY | {"data.train_size": 12, "data.test_size": 9, "finite.memory_gb": 1}, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("distributed", [False, True])
@pytest.mark.parametrize(("free", "sent"), [(1e9, True), (8 * 20 * 40 - 1, False)])
def test_a_simulation_goes_to_an_accelerator_only_if_it_fits(monkeypatch, free, sent, distributed):
    stats = {"bytes_limit": 16e9, "bytes_in_use": 16e9 - free}
    gpu, asked_for = mock.Mock(platform="gpu", memory_stats=lambda: stats), set()
    host, default_device = jax.local_devices(backend="cpu")[0], jax.default_device
    monkeypatch.setattr(precision, "float64_devices", lambda: [gpu])
    monkeypatch.setattr(jax, "default_device", lambda d: asked_for.add(d) or default_device(host))
    given = plan({"finite.steps": (2,), "finite.learning_rate": 0.1})
    gram = mock.Mock(x=range(40), times=lambda vectors, **_: vectors)
    gram.kernel.cache = NO_CACHE
    updater = DistributedUpdater(gram, None) if distributed else DenseUpdater(np.eye(40))
    arguments = given.setup.schedule(0.1, 40), updater, np.ones((40, 1)), np.zeros((40, 1, 1))
    *_, last = simulation.simulate(given.setup.recipe, *arguments)
    assert last.moved.all()
    assert asked_for - {host} == ({gpu} if sent else set())


def test_the_iterative_path_length_ignores_the_signs_of_eigenvectors(monkeypatch):
    """Rounding decides those signs, and it changes with where the kernel's blocks find room."""
    given, data = problem(40, {"model.depth": 1})

    def path_length():
        solver = solvers.IterativeSolver(data, 0)
        [moments] = (
            solver.under_flow(AnalyticKernel(given.setup.model, 1.0), given.setup.recipe)
            .flow([1.0])
            .snapshots
        )
        solvers.release()
        return moments.totals["path_length"].value

    def with_other_signs(self, matrix):
        values, vectors = eigh(self, matrix)
        return values, vectors * (-1) ** np.arange(len(values))

    expected, eigh = path_length(), algebra.HostAlgebra.eigh
    monkeypatch.setattr(algebra.HostAlgebra, "eigh", with_other_signs)
    assert path_length() == pytest.approx(expected, rel=1e-9)
