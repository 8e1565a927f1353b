"""Draws the figures of Lan and Barner (2021), with information in bits, as in their paper.

I(S;W) is the information that the weights hold about the training set. `user_axes` are Matplotlib
axes to draw on in place of a new figure's.
"""

import math

from matplotlib.figure import Figure

from ntk_vs_finite.report import style
from ntk_vs_finite.report.runs import curves
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import QUANTITIES, Key

_BITS_PER_NAT = 1 / math.log(2)


def information_flow(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the paper's figure 4: the loss and each kind of information, against time.

    It shows every width, at the first weight variance.
    """
    keys = [Key("loss"), *view.keys("gibbs_i_xbar_t")[:2]]
    keys += [Key("i_xbar_yhat"), Key("i_y_yhat"), Key("i_sw_estimate")]
    figure, axes = style.panels(*((2, 3) if len(keys) == 6 else (1, len(keys))), user_axes)
    for key, ax in zip(keys, axes.flat, strict=True):
        in_bits = key.quantity != "loss"
        curves.draw_widths(ax, view, key, view.variances[0], _BITS_PER_NAT if in_bits else 1.0)
        label = f"{QUANTITIES[key.quantity].label}  [bits]" if in_bits else view.axis_label("loss")
        title = f"layer {key.layer}" if key.layer else ""
        style.label_axes(ax, style.time_axis(ax, view.timed), label, title)
    return style.finish(figure)


def generalisation(view: RunView, user_axes: style.UserAxes = ()) -> Figure:
    """Draws the paper's figure 5, at the first weight variance.

    Its panels are the generalisation gap with its estimate, the information I(S;W) behind that
    estimate and, after Langevin training, the gap with two published bounds.
    """
    variance, has_bounds = view.variances[0], "gen_bound_negrea" in view.quantities
    figure, [row] = style.panels(1, 3 if has_bounds else 2, user_axes)
    lines = {"gen_gap": ("-", "measured gap"), "gen_estimate": ("--", "its estimate")}
    bounds = {
        "gen_bound_negrea": (":", "Negrea et al."),
        "gen_bound_haghifam": ("-.", "Haghifam et al."),
    }

    curves.draw_widths(row[1], view, Key("i_sw_estimate"), variance, _BITS_PER_NAT)
    x_label = style.time_axis(row[1], view.timed)
    style.label_axes(row[1], x_label, f"{QUANTITIES['i_sw_estimate'].label}  [bits]")
    for ax, panel_lines in zip(row[::2], (lines, lines | bounds), strict=False):
        for name, (dashes, label) in panel_lines.items():
            curves.draw_widths(ax, view, Key(name, "test"), variance, linestyle=dashes)
            ax.plot([], [], linestyle=dashes, label=label, **style.FAINT_LINE)
        if panel_lines is not lines:
            style.log_y(ax)
        style.label_axes(ax, style.time_axis(ax, view.timed), view.axis_label("gen_gap"))
    return style.finish(figure)
