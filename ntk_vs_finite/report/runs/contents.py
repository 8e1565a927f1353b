"""Lists the figures of a run's report, with the section and the caption of each.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.report.runs import (
    coordinate_check,
    curves,
    first_screen,
    gaps,
    lan_barner,
    modes,
    shwartz_ziv_alemi,
)
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES

_BOTTLENECK_CAPTION = (
    " Red is the Gaussian information bottleneck. A curve may seem to pass it, since I(Z;X|D) is a "
    "lower bound and the test set is finite."
)


_REGIME_SECTION = "The regime: how far outputs and layers move"
# Each section, in the page's order, with the prefixes of the names of its quantities.
_SECTIONS = {
    "Predictions": (
        "probability_",
        "output_rms",
        "loss",
        "ensemble_",
        "accuracy",
        "marginal_",
        "log_evidence",
    ),
    _REGIME_SECTION: ("output_move", "feature_", "learned_", "kernel_", "ntk_"),
    "Information in the outputs": ("i_z",),
    "Information in the layers, and generalisation": ("gibbs_", "i_y_", "i_xbar_", "i_sw_", "gen_"),
    "The path and the parameters": ("path_", "param_", "fisher_", "sharpness", "i_theta_"),
}
# Every figure that any run can have.
FIGURE_NAMES = [
    *QUANTITIES,
    *(f"gap_{name}" for name in QUANTITIES),
    *(first_screen.FIGURE_NAME, "coordinate_check", "modes"),
    *("paper1_loss", "paper1_information_plane", "paper1_four_panels"),
    *("paper2_information_flow", "paper2_generalisation"),
]


class FigureEntry(NamedTuple):
    """A figure that a run has.

    Attributes:
      section: The heading under which the page shows it.
      name: The name of its files, which is also what `Run.plot` takes.
      draw: Draws it. It may be given a list of the user's axes to draw on.
      caption: How to read it.
    """

    section: str
    name: str
    draw: Callable[..., Figure]
    caption: str


def entries(view: RunView) -> Iterator[FigureEntry]:
    """Yields every figure that the run has, in the page's order, without drawing any."""
    if first_screen.panel_keys(view):
        yield _estimators(view)
    for section, prefixes in _SECTIONS.items():
        if section == _REGIME_SECTION and coordinate_check.has_figure(view):
            yield _coordinate_check(view)
        for name in view.quantities:
            if name.startswith(prefixes):
                yield _against_time(view, section, name)
                if "gap" in view.ensembles[name]:
                    yield _against_width(view, section, name)
    if view.conclusions.modes is not None:
        yield FigureEntry(
            "The kernel's modes",
            "modes",
            functools.partial(modes.figure, view),
            "A mode is an eigenvector of the NTK on the training set, and those with large "
            "eigenvalues are learned first. The panels show the eigenvalues, the share of the "
            "targets that lies in the modes up to each rank, and how much of each band of modes "
            "has been learned. Lines are the limit, and markers the widest networks.",
        )
    if view.flow_limit:
        yield from _shwartz_ziv_alemi(view)
    if "i_sw_estimate" in view.quantities:
        yield from _lan_barner(view)


def find(view: RunView, name: str) -> FigureEntry:
    """Returns the entry of the run's figure of that name.

    Raises:
      UserError: If the run has no such figure, or the view's filter leaves none of its panels.
    """
    by_name = {entry.name: entry for entry in entries(view)}
    if name not in by_name:
        raise UserError(f"This run has no figure {name!r}. It has {', '.join(by_name)}.")
    quantity = name.removeprefix("gap_")
    if not view.variances or (quantity in QUANTITIES and not view.keys(quantity)):
        conditions = (
            f"{field}={value!r}"
            for field, value in view.panel_filter._asdict().items()
            if value is not None
        )
        raise UserError(f"The figure {name!r} has no panel with {' and '.join(conditions)}.")
    return by_name[name]


def _estimators(view: RunView) -> FigureEntry:
    drawn = set().union(*(view.ensembles[key.quantity] for key in first_screen.panel_keys(view)))
    caption = ["The estimators through training."]
    if view.widths:
        caption += ["Colours are widths, in bands of ±1 standard error."]
    black = next((limit for limit in view.run.main_limits if limit.name in drawn), None)
    if black and len(view.variances) > 1 and not view.widths:
        caption += ["Colours are σw², at infinite width."]
    elif black and black.approached:
        caption += ["Black is the limit."]
    elif black:
        caption += ["Black is the limit of gradient flow, which these networks do not follow."]
    if black and not black.takes_steps and math.inf in view.run.settings.taus:
        caption += ["A triangle marks τ = ∞."]
    caption += [limit.caption for limit in view.run.contrast_limits if limit.name in drawn]
    draw = functools.partial(first_screen.figure, view)
    return FigureEntry("The estimators", first_screen.FIGURE_NAME, draw, " ".join(caption))


def _coordinate_check(view: RunView) -> FigureEntry:
    caption = (
        "The coordinate check: how far the outputs and each hidden layer move in the first "
        "updates, against width. Each panel gives each line's exponent of width and its 95% "
        "interval. If all lines are level, features are learned at any width. If only the outputs' "
        "is, and the layers' fall, the networks are in the kernel regime."
    )
    return FigureEntry(
        _REGIME_SECTION,
        "coordinate_check",
        functools.partial(coordinate_check.figure, view),
        caption,
    )


def _against_width(view: RunView, section: str, name: str) -> FigureEntry:
    meaning = (
        view.meaning(name)
        if name in DISTANCES
        else "How far this quantity in the finite networks lies from its value in their limit."
    )
    caption = [
        meaning,
        "It is drawn against width, on log axes. The black line is the fall that theory predicts, "
        "fitted at the last time. It meets the dotted tolerance at the width needed, whose 95% "
        "interval is the green bar. Error bars are ±1 standard error, and a hollow marker is "
        "within two of zero.",
    ]
    if name == "output_rms" and view.conclusions.forecast is not None:
        caption += ["The dashed line was forecast from untrained networks alone."]
    draw = functools.partial(gaps.against_width, view, name)
    return FigureEntry(section, f"gap_{name}", draw, " ".join(caption))


def _against_time(view: RunView, section: str, name: str) -> FigureEntry:
    ensembles, caption = view.ensembles[name], [view.meaning(name)]
    by_width = bool(ensembles & {"trained", "gap"})
    if "corrected" in ensembles:
        caption += [
            "Colours are widths. Each is drawn as the limit plus its gap, which is less noisy than "
            "the members' own mean."
        ]
    elif by_width:
        caption += ["Colours are widths."]
    black = next((limit for limit in view.run.main_limits if limit.name in ensembles), None)
    if black and len(view.variances) > 1 and not by_width:
        caption += ["Colours are σw², at infinite width."]
    elif black:
        caption += [black.caption or "Black is the limit."]
    elif reason := view.run.why_no_fitted_limit(name):
        caption += [f"No limit is drawn: {reason}."]
    if black and not black.approached:
        caption += ["It is that of gradient flow, which these networks do not follow."]
    if black and not black.takes_steps and math.inf in view.run.settings.taus:
        caption += ["A triangle marks τ = ∞."]
    caption += [limit.caption for limit in view.run.contrast_limits if limit.name in ensembles]
    if by_width:
        caption += ["Bands are ±1 standard error."]
    draw = functools.partial(curves.against_time, view, name)
    return FigureEntry(section, name, draw, " ".join(caption))


def _shwartz_ziv_alemi(view: RunView) -> Iterator[FigureEntry]:
    paper, section = shwartz_ziv_alemi, "Shwartz-Ziv and Alemi (2019)"
    networks = " Markers are real networks, corrected by their twins." if view.widths else ""
    yield FigureEntry(
        section,
        "paper1_loss",
        functools.partial(paper.loss, view),
        "Their figures 1 and 3. Test loss (solid) and training loss (dashed) of the infinite "
        f"ensemble. A test loss that rises again is overfitting.{networks}",
    )
    if {"i_zx_lower", "i_zy_fitted"} <= set(view.quantities):
        optimal = _BOTTLENECK_CAPTION if view.data.noise_variance else ""
        yield FigureEntry(
            section,
            "paper1_information_plane",
            functools.partial(paper.information_plane, view),
            "Their figures 2 and 3. Each curve starts at the left and follows training. Higher "
            f"predicts better, and further left compresses more.{optimal}{networks}",
        )
    yield FigureEntry(
        section,
        "paper1_four_panels",
        functools.partial(paper.four_panels, view),
        f"Their figure 4, at σw² = {paper.four_panel_variance(view):g}. Where the ensemble "
        "overfits, a dotted line marks the least test loss: compare the other panels there.",
    )


def _lan_barner(view: RunView) -> Iterator[FigureEntry]:
    section = "Lan and Barner (2021)"
    where = view.variance_label(", at σw² = {:g}", view.variances[0])
    bands = " Bands are ±1 standard error." if view.widths else ""
    yield FigureEntry(
        section,
        "paper2_information_flow",
        functools.partial(lan_barner.information_flow, view),
        f"Their figure 4, in bits{where}. They expect I(X̄;·) to fall from layer to layer, and "
        f"I(Y;Ŷ) to reach the labels' entropy as the loss falls.{bands}",
    )
    yield FigureEntry(
        section,
        "paper2_generalisation",
        functools.partial(lan_barner.generalisation, view),
        f"Their figure 5{where}. The measured gap (solid) beside the estimate √(I(S;W)/2N) "
        "(dashed). Wherever solid lies above dashed, the estimate falls short of the real gap."
        + bands,
    )
