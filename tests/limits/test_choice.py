"""Which limit a run's networks are said to approach, and what its figures then show."""

import numpy as np
import pytest
from support import SMALL, plan, rows, run, value

from ntk_vs_finite.limits import Role

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

KEYS = SMALL | {"model.depth": 1, "finite.measure": ()}


@pytest.mark.parametrize("keys", [{"finite.batch_size": 3}, {"finite.optimizer": "momentum"}])
def test_networks_with_batches_or_momentum_do_not_approach_gradient_flow(keys):
    chosen = plan(KEYS | keys).limits.chosen
    assert [limit.name for limit in chosen if limit.role == Role.APPROACHED] == ["matched"]


def test_the_limit_that_is_drawn_is_the_one_that_the_networks_approach(tmp_path):
    finished = run(KEYS | {"finite.batch_size": 3}, tmp_path)
    matched, flow = (
        rows(finished.results, name, "path_length").value for name in ("matched", "infinite")
    )
    [black] = [
        line for line in finished.plot("path_length").axes[0].lines if line.get_color() == "black"
    ]
    np.testing.assert_allclose(black.get_ydata(), matched)
    assert matched.iloc[-1] != pytest.approx(flow.iloc[-2], rel=0.2)
    scale = finished.convergence.query("quantity == 'path_length'").scale
    np.testing.assert_allclose(scale, matched)
    np.testing.assert_array_equal(
        finished.predictions().mean, finished.predictions(ensemble="matched").mean
    )


def test_the_gap_of_a_relu_networks_path_does_not_depend_on_the_headroom(tmp_path):
    """Counting every step, the two gaps differ by more than the larger one's size."""
    rng = np.random.default_rng(0)
    data = rng.normal(size=(48, 3)), rng.normal(size=48)
    keys = KEYS | {"model.activation": "relu", "finite.widths": (8,), "finite.members": 3}
    keys |= {"taus": (10.0,), "finite.max_tau": 10, "data.train_size": None}
    short, long = (
        run(keys | {"finite.headroom": headroom}, tmp_path / str(headroom), train=data).results
        for headroom in (32, 128)
    )
    length = value(long, "twin", "path_length")
    assert (
        abs(value(short, "gap", "path_length") - value(long, "gap", "path_length")) < 0.005 * length
    )
    assert value(long, "matched", "path_length") == pytest.approx(
        value(long, "infinite", "path_length"), rel=0.003
    )


def test_the_only_time_may_be_zero(tmp_path):
    assert not run(KEYS | {"taus": 0}, tmp_path, mode="forecast").forecast.coefficient.any()
