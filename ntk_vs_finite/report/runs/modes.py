"""The NTK's spectrum, the targets' share of its modes, and how far each has been learned."""

import numpy as np
from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs.view import RunView

_TIMES = 5


def figure(results: RunView, onto: style.Onto = ()) -> Figure:
    """A row for each weight variance, of at most three."""
    assert results.conclusions.modes is not None
    table = results.conclusions.modes.assign(
        rank=np.sqrt(results.conclusions.modes.first_rank * results.conclusions.modes.last_rank),
        time=results.conclusions.modes[results.run.eval_times.column].astype(float),
    )
    variances = style.spread([v for v in results.variances if v in set(table.weight_variance)], 3)
    figure, axes = style.panels(len(variances), 3, onto)
    for variance, (spectrum, share, learned) in zip(variances, axes, strict=True):
        rows = table[table.weight_variance == variance]
        bands = rows.drop_duplicates("first_rank")
        spectrum.plot(bands["rank"], bands.eigenvalue, marker="o", markersize=2.5, **style.LIMIT)
        style.log_y(spectrum, decades=16)
        share.plot(
            bands.last_rank, bands.target_share.cumsum(), drawstyle="steps-post", **style.LIMIT
        )
        share.set_ylim(0, 1.03)
        times = style.spread(sorted(set(rows.time[rows.time > 0])), _TIMES)
        for time, color in style.ramp(times, "magma").items():
            now = rows[rows.time == time]
            limit, trained = now[now.ensemble != "trained"], now[now.ensemble == "trained"]
            learned.plot(limit["rank"], limit.learned, color=color, label=results.when(time))
            learned.plot(trained["rank"], trained.learned, "o", color=color, markersize=2.5)
        learned.set_ylim(-0.1, 1.15)
        labels = ("eigenvalue  [1 / τ]", "targets up to this rank  [share]", "learned  [share]")
        for ax, label in zip((spectrum, share, learned), labels, strict=True):
            style.log_x(ax)
            style.finish(ax, "rank of the mode", label, results.if_swept("σw² = {:g}", variance))
    return style.legend(figure)
