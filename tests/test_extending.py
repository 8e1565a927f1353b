"""A limit and a kernel from outside the package, each as one class and one registration."""

import numpy as np
import pytest
from support import SMALL, rows, run, value

from ntk_vs_finite import limits
from ntk_vs_finite.estimators.gaussian import Gaussian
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
