"""What a kernel that has only `why_not` and `block` gets from the interface's defaults."""

import dataclasses

import numpy as np
import pytest
from support import settings, training_setup

from ntk_vs_finite import UserError
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite import kernels, solvers
from ntk_vs_finite.store.disk_cache import NO_CACHE


@dataclasses.dataclass(frozen=True)
class Laplace(kernels.Kernel):
    def block(self, x1, x2, field):
        distance = np.linalg.norm(x1[:, None].astype(np.float64) - x2, axis=-1)
        return self.weight_variance * np.exp(-distance / 4) * (2 if field == "ntk" else 1)

    @classmethod
    def why_not(cls, model):
        return "it is only an example"


MODEL = training_setup({}).model
KERNEL = Laplace(MODEL, 1.5)
DATA = data_lib.load(settings({"data.train_size": 10, "data.test_size": 4}).data)


def test_the_first_kernel_that_applies_is_chosen_and_each_says_why_it_does_not(monkeypatch):
    monkeypatch.setattr(kernels, "KERNELS", [Laplace, kernels.AnalyticKernel])
    assert kernels.choose(MODEL) is kernels.AnalyticKernel
    standard = training_setup({"model.parameterization": "standard"}).model
    assert kernels.choose(standard) is None
    assert kernels.why_none(standard).startswith("it is only an example; networks under")


def test_widths_that_share_their_kernels_give_equal_objects():
    def built(kind, model):
        return {kind.from_model(model, 1.5, width, NO_CACHE, settings({})) for width in (8, 16)}

    assert built(Laplace, MODEL) == {KERNEL}
    lecun = training_setup({"model.parameterization": "lecun"}).model
    assert len(built(kernels.AnalyticKernel, lecun)) == 2


def test_blocks_make_up_the_whole_kernel():
    x = np.random.default_rng(0).normal(size=(1100, 2))  # More than one block.
    whole, source = KERNEL.block(x[:5], x, "ntk"), KERNEL.block_source(x, "ntk")
    np.testing.assert_array_equal(source.matrix(x[:5], x), whole)
    np.testing.assert_allclose(source.product(x[:5], x, x), whole @ x)
    np.testing.assert_array_equal(KERNEL.diagonal(x, "ntk"), np.full(1100, 3.0))


def test_draws_have_the_nngp_kernel_as_their_covariance():
    drawn = KERNEL.draw_outputs(DATA, 20_000, 1, seed=0)
    train, test = drawn["train"][..., 0], drawn["test"][..., 0]
    for z, split in ((train, DATA.train), (test, DATA.test)):
        expected = KERNEL.block(split.x, DATA.train.x, "nngp")
        np.testing.assert_allclose(z.T @ train / len(z), expected, atol=0.06)
        np.testing.assert_allclose(z.var(0), 1.5, atol=0.06)


def test_the_iterative_solver_counts_the_memory_of_those_draws(monkeypatch):
    monkeypatch.setattr("ntk_vs_finite.runtime.host.free_memory", lambda: 8e9)
    data = data_lib.load(settings({"data.train_size": 20_000, "data.test_size": 4}).data)
    solver = solvers.IterativeSolver(data, 0)
    solver.check_analysis(kernels.AnalyticKernel(MODEL, 1.5))
    with pytest.raises(UserError, match=r"needs 24\.9 GB.*train_size=\d+00 "):
        solver.check_analysis(KERNEL)


def test_the_cache_key_changes_with_the_values_the_points_and_the_field():
    x, key = DATA.train.x, KERNEL.cache_key(DATA.train.x, "ntk")
    assert key == Laplace(MODEL, 1.5).cache_key(x.copy(), "ntk")
    assert key != Laplace(MODEL, 1.6).cache_key(x, "ntk")
    assert key not in (KERNEL.cache_key(x[::-1], "ntk"), KERNEL.cache_key(x, "nngp"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(np.float32, "gave float32"), (np.diag, r"shape \(10,\)"), (lambda k: k * np.nan, "finite")],
)
def test_a_faulty_block_is_named(spoil, message):
    class Faulty(Laplace):
        def block(self, *arguments):
            return spoil(super().block(*arguments))

    KERNEL.check_values(DATA.train.x)
    with pytest.raises(UserError, match=f"Faulty.*{message}"):
        Faulty(MODEL, 1.5).check_values(DATA.train.x)
