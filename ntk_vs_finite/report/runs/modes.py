"""Draws the NTK's spectrum, the targets' share of its modes, and how far each is learned.

A mode is an eigenvector of the NTK on the training set. `user_axes` are Matplotlib axes to draw on
in place of a new figure's.
"""

import numpy as np
from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView, at_variance

_MAX_TIMES, _MAX_VARIANCES = 5, 3


def figure(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the spectrum, the targets' share and the share learned, at up to three variances."""
    modes = view.conclusions.modes
    assert modes is not None
    table = modes.assign(
        rank=np.sqrt(modes.first_rank * modes.last_rank),  # The middle of a band, on a log axis.
        time=modes[view.run.eval_times.column].astype(float),
    )
    variances = [v for v in view.variances if not at_variance(table, v).empty]
    variances = style.evenly_spaced(variances, _MAX_VARIANCES)
    figure, axes = style.panels(len(variances), 3, user_axes)
    for variance, (spectrum, share, learned) in zip(variances, axes, strict=True):
        rows = at_variance(table, variance)
        bands = rows.drop_duplicates("first_rank")
        spectrum.plot(
            bands["rank"], bands.eigenvalue, marker="o", markersize=2.5, **style.LIMIT_LINE
        )
        style.log_y(spectrum, decades=16)
        share.plot(
            bands.last_rank, bands.target_share.cumsum(), drawstyle="steps-post", **style.LIMIT_LINE
        )
        share.set_ylim(0, 1.03)
        times = style.evenly_spaced(sorted(set(rows.time[rows.time > 0])), _MAX_TIMES)
        for time, color in style.color_ramp(times, "magma").items():
            at_time = rows[rows.time == time]
            limit, trained = (
                at_time[at_time.ensemble != "trained"],
                at_time[at_time.ensemble == "trained"],
            )
            learned.plot(limit["rank"], limit.learned, color=color, label=view.time_label(time))
            learned.plot(trained["rank"], trained.learned, "o", color=color, markersize=2.5)
        learned.set_ylim(-0.1, 1.15)
        labels = ("eigenvalue  [1 / τ]", "targets up to this rank  [share]", "learned  [share]")
        for ax, label in zip((spectrum, share, learned), labels, strict=True):
            style.log_x(ax)
            style.label_axes(
                ax, "rank of the mode", label, view.variance_label("σw² = {:g}", variance)
            )
    return style.finish(figure)
