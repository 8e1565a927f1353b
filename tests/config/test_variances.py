"""The variances that a run gets when its config leaves them unset."""

import pytest
from support import plan, training_setup


@pytest.mark.parametrize(
    ("scheme", "variances"),
    [("ntk", (1.5, 0.01)), ("lecun", (1, 0)), ("standard", (1, 0)), ("pytorch", (1 / 3, 1 / 3))],
)
def test_each_scheme_starts_from_its_own_variances(scheme, variances):
    model = plan({"model.parameterization": scheme}).settings.model
    assert (*model.weight_variances, model.bias_variance) == variances
    given = {"model.weight_variances": 2, "model.bias_variance": 0}
    model = plan({"model.parameterization": scheme} | given).settings.model
    assert (*model.weight_variances, model.bias_variance) == (2, 0)


def test_the_report_says_that_standard_is_glorots():
    assert "Glorot" in training_setup({"model.parameterization": "standard"}).model.description
