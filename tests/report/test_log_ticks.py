"""The ticks of logarithmic axes."""

import pytest

from ntk_vs_finite.report import style


def time_labels(times):
    _, [[ax]] = style.panels(1, 1)
    ax.plot(times, range(len(times)))
    style.time_axis(ax, timed=True)
    return [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        ([0, 0.1, 100], ["0", "0.1", "1", "10", "100"]),
        ([0.15, 6], ["0.2", "0.5", "1", "2", "5"]),
        ([67, 116], ["70", "80", "90", "100", "110"]),
        ([3.0], ["3"]),
        ([1e-5, 1e-3], ["10⁻⁵", "10⁻⁴", "10⁻³"]),
        ([1.2e6, 1.5e6], [f"1.{d}·10⁶" for d in (2, 25, 3, 35, 4, 45, 5)]),
    ],
)
def test_ticks_are_round_and_their_labels_exact(times, labels):
    assert time_labels(times) == labels


@pytest.mark.parametrize("decades", [5, 12, 30])
def test_a_long_axis_has_few_ticks(decades):
    assert 3 <= len(time_labels([0.01, 0.01 * 10.0**decades])) <= 7
