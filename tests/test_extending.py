"""A limit and a kernel from outside the package, each as one class and one registration."""

import flax.linen as nn
import numpy as np
import pytest
from scipy import linalg
from support import SMALL, rows, run, value

from ntk_vs_finite import UserError, limits
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite import kernels
from ntk_vs_finite.infinite.solution import Moments


class TargetMean(limits.Limit):
    """Predicts the mean of the training targets everywhere, with a variance of 1."""

    name = "target_mean"
    label = "the targets' mean"
    caption = "Red predicts one number everywhere."

    def why_not(self):
        return "it is for regression" if self.problem.settings.data.task == "parity" else None

    def solve(self, inputs):
        mean = inputs.data.train.y.mean(0)
        outputs = {
            name: Gaussian(np.broadcast_to(mean, split.y.shape), np.ones(len(split)))
            for name, split in (("train", inputs.data.train), ("test", inputs.data.test))
        }
        eval_steps = inputs.ensembles[0].record.schedule.eval_steps
        moments = Moments(outputs, outputs["test"], {})
        yield limits.LimitSolution(
            [limits.LimitSnapshot(*at, moments) for at in eval_steps.items()]
        )


def test_a_limit_is_one_class_and_one_registration(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "LIMITS", [*limits.LIMITS, TargetMean])
    found = run(SMALL | {"finite.measure": ()}, tmp_path)

    expected = (found.data.train.y.var() + 1) / 2
    assert value(found.results, "target_mean", "loss", "train", tau=1) == pytest.approx(expected)
    assert len(rows(found.results, "target_mean", "i_zx_lower")) == 3
    assert found.predictions(ensemble="target_mean").mean == pytest.approx(
        found.data.train.y.mean()
    )
    assert TargetMean.caption in (tmp_path / "report.html").read_text()
    [line] = [x for x in found.plot("loss").axes[0].lines if x.get_label() == TargetMean.label]
    assert line.get_ydata() == pytest.approx(expected)


class Linear(nn.Module):
    """`w · x + b` at every width. Flax draws `w` with variance 1/inputs, and sets `b` to zero."""

    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(x)


class LinearKernel(kernels.Kernel):
    """The kernels of `Linear`, which is its own limit."""

    @classmethod
    def why_not(cls, model):
        return None if model.description.endswith("Linear") else "LinearKernel is for Linear alone"

    def block(self, x1, x2, field):
        products = x1.astype(np.float64) @ x2.T
        return products + 1 if field == "ntk" else products / x1.shape[1]


LINEAR = SMALL | {"model.module": Linear, "finite.measure": (), "taus": (0.01, 0.05)}


@pytest.fixture
def linear_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "KERNELS", [*kernels.KERNELS, LinearKernel])


@pytest.mark.usefixtures("linear_kernel", "without_sharpness", "without_effects")
@pytest.mark.parametrize(
    ("solver", "batch_size"), [("exact", None), ("iterative", None), ("iterative", 4)]
)
def test_a_kernel_is_one_class_and_one_registration(tmp_path, solver, batch_size):
    found = run(LINEAR | {"infinite.solver": solver, "finite.batch_size": batch_size}, tmp_path)

    table = found.results
    assert rows(table, "gap", "output_rms").value.between(0, 2e-6).sum() == 4
    for quantity in ("loss", "path_length", "param_distance_sq"):
        trained, twin = (rows(table, name, quantity).value for name in ("trained", "twin"))
        assert twin.min() > 1e-4
        np.testing.assert_allclose(trained, twin, rtol=2e-5)
    assert len(rows(table, "matched", "loss", "test")) == 2

    features = np.column_stack([found.data.train.x, np.ones(12)]).astype(np.float64)
    residual = linalg.expm(-0.05 * features @ features.T) @ found.data.train.y
    expected = np.square(residual).mean() / 2
    assert value(table, "infinite", "ensemble_loss", "train", tau=0.05) == pytest.approx(expected)
    np.testing.assert_allclose(found.kernels().ntk, features @ features.T, atol=1e-12)

    page = (tmp_path / "report.html").read_text()
    assert "its infinite twin" in page
    assert "σw² = nan" not in page
    drawn = {line.get_label() for line in found.plot("loss").axes[0].lines}
    assert (limits.Matched if batch_size else limits.GradientFlow).label in drawn


@pytest.mark.usefixtures("linear_kernel")
def test_a_kernel_from_outside_is_not_forecast(tmp_path):
    with pytest.raises(UserError, match=r"an analytic or a sampled kernel.* is LinearKernel"):
        run(LINEAR, tmp_path, mode="forecast")
