"""The figures of Lan and Barner (2021). Information is in bits here, as they have it."""

import math

from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs import curves
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import QUANTITIES, Key

_BITS = 1 / math.log(2)


def information_flow(results: RunView, onto: style.Onto = ()) -> Figure:
    """Their figure 4, for every width, at the first weight variance."""
    keys = [Key("loss"), *results.keys("gibbs_i_xbar_t")[:2]]
    keys += [Key("i_xbar_yhat"), Key("i_y_yhat"), Key("i_sw_estimate")]
    figure, axes = style.panels(*((2, 3) if len(keys) == 6 else (1, len(keys))), onto)
    for key, ax in zip(keys, axes.flat, strict=True):
        bits = key.quantity != "loss"
        curves.draw_widths(ax, results, key, results.variances[0], _BITS if bits else 1.0)
        label = f"{QUANTITIES[key.quantity].label}  [bits]" if bits else results.label("loss")
        title = f"layer {key.layer}" if key.layer else ""
        style.finish(ax, style.time_axis(ax, results.timed), label, title)
    return style.legend(figure)


def generalisation(results: RunView, onto: style.Onto = ()) -> Figure:
    """Their figure 5: the measured gap with its estimate, then I(S;W), then any Langevin bounds."""
    variance, bounded = results.variances[0], "gen_bound_negrea" in results.quantities
    figure, [row] = style.panels(1, 3 if bounded else 2, onto)
    lines = {"gen_gap": ("-", "measured gap"), "gen_estimate": ("--", "its estimate")}
    bounds = {
        "gen_bound_negrea": (":", "Negrea et al."),
        "gen_bound_haghifam": ("-.", "Haghifam et al."),
    }

    curves.draw_widths(row[1], results, Key("i_sw_estimate"), variance, _BITS)
    time = style.time_axis(row[1], results.timed)
    style.finish(row[1], time, f"{QUANTITIES['i_sw_estimate'].label}  [bits]")
    for ax, drawn in zip(row[::2], (lines, lines | bounds), strict=False):
        for name, (dashes, label) in drawn.items():
            curves.draw_widths(ax, results, Key(name, "test"), variance, linestyle=dashes)
            ax.plot([], [], linestyle=dashes, label=label, **style.FAINT)
        if drawn is not lines:
            style.log_y(ax)
        style.finish(ax, style.time_axis(ax, results.timed), results.label("gen_gap"))
    return style.legend(figure)
