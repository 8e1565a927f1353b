"""The ticks of logarithmic axes, and the legend on a user's own."""

import itertools

import pytest
from matplotlib.figure import Figure

from ntk_vs_finite.report import style


def visible_labels(axis):
    low, high = axis.get_view_interval()
    pairs = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
    return {position: label for position, label in pairs if low <= position <= high}


@pytest.mark.parametrize(
    "values",
    [
        (0, 0.1, 100),
        (0, 0.9),
        (0, 1e-6, 1e10),
        (0.15, 6),
        (0.21, 0.49),
        (1.1, 90),
        (67, 116),
        (3.0,),
        (1e-5, 1e-3),
        (1.2e6, 1.5e6),
        (0.01, 1e28),
    ],
)
def test_a_log_axis_has_a_few_exact_labels_that_do_not_touch(values):
    figure, [[ax]] = style.panels(1, 1)
    ax.plot(values, values, label="infinite")
    style.log_y(ax, decades=30)
    style.label_axes(ax, style.time_axis(ax, timed=True), "y")
    style.finish(figure).draw_without_rendering()
    for axis in (ax.xaxis, ax.yaxis):
        labels = visible_labels(axis)
        assert 2 <= len(labels) <= 7
        assert min(labels) >= 0
        read = [float(label.get_text().replace("−", "-")) for label in labels.values()]
        assert read == pytest.approx(list(labels), rel=1e-9, abs=0)
        boxes = [label.get_window_extent() for label in labels.values()]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert (0 in visible_labels(ax.xaxis)) == (0 in values)


def test_the_legend_of_several_of_a_users_panels_lies_beside_them_on_the_page():
    theirs = Figure(layout="constrained")
    figure, [axes] = style.panels(1, 2, list(theirs.subplots(1, 2)))
    for ax in axes:
        ax.plot([0, 1], label="width 32")
    style.finish(figure).draw_without_rendering()
    legend = axes[-1].get_legend().get_window_extent()
    assert axes[-1].bbox.x1 <= legend.x0 and legend.x1 <= theirs.bbox.x1
