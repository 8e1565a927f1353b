"""Which figures a report has, in which sections, and how to read each."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.limits import Role, extrapolation
from ntk_vs_finite.report.runs import (
    coordinates,
    curves,
    gaps,
    lan_barner,
    modes,
    shwartz_ziv_alemi,
)
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.scoring.quantities import DISTANCES, QUANTITIES

_ERRORS = "standard error"
_BOTTLENECK = (
    " Red is the Gaussian information bottleneck. A curve may seem to pass it, since I(Z;X|D) is a "
    "lower bound and the test set is finite."
)


_REGIME = "The regime: how far outputs and layers move"
# Each topic, in the page's order, with how the names of its quantities begin.
_TOPICS = {
    "Predictions": (
        "probability_",
        "output_rms",
        "loss",
        "ensemble_",
        "accuracy",
        "marginal_",
        "log_evidence",
    ),
    _REGIME: ("output_move", "feature_", "learned_", "kernel_", "ntk_"),
    "Information in the outputs": ("i_z",),
    "Information in the layers, and generalisation": ("gibbs_", "i_y_", "i_xbar_", "i_sw_", "gen_"),
    "The path and the parameters": ("path_", "param_", "fisher_", "sharpness", "i_theta_"),
}
# Every figure that any run can have.
NAMES = [
    *QUANTITIES,
    *(f"gap_{name}" for name in QUANTITIES),
    *("coordinate_check", "modes"),
    *("paper1_loss", "paper1_information_plane", "paper1_four_panels"),
    *("paper2_information_flow", "paper2_generalisation"),
]


class Entry(NamedTuple):
    """`name` is the figure's file name, and what `Run.plot` takes. `draw` may be given axes."""

    section: str
    name: str
    draw: Callable[..., Figure]
    caption: str


def entries(results: RunView) -> Iterator[Entry]:
    for topic, beginnings in _TOPICS.items():
        if topic == _REGIME and coordinates.has_figure(results):
            yield _coordinate_check(results)
        for name in results.quantities:
            if name.startswith(beginnings):
                yield _against_time(results, topic, name)
                if "gap" in results.ensembles[name]:
                    yield _against_width(results, topic, name)
    if results.conclusions.modes is not None:
        yield Entry(
            "The kernel's modes",
            "modes",
            functools.partial(modes.figure, results),
            "The NTK's eigenvalues, the share of the targets that lies in the modes up to each "
            "rank, and how much of each band of modes has been learned. Lines are the limit, and "
            "markers the widest networks. Large eigenvalues are learned first.",
        )
    if "infinite" in set(results.table.ensemble):
        yield from _shwartz_ziv_alemi(results)
    if "i_sw_estimate" in results.quantities:
        yield from _lan_barner(results)


def named(results: RunView, name: str) -> Entry:
    found = {entry.name: entry for entry in entries(results)}
    if name not in found:
        raise UserError(f"This run has no figure {name!r}. It has {', '.join(found)}.")
    quantity = name.removeprefix("gap_")
    if not results.variances or (quantity in QUANTITIES and not results.keys(quantity)):
        given = (
            f"{key}={value!r}"
            for key, value in results.focus._asdict().items()
            if value is not None
        )
        raise UserError(f"The figure {name!r} has no panel with {' and '.join(given)}.")
    return found[name]


def _coordinate_check(results: RunView) -> Entry:
    caption = (
        "How far the outputs and each hidden layer have moved after the first updates at the whole "
        "learning rate, with the exponent of width and its 95% interval. Level lines mean that "
        "features are learned; level outputs over falling layers, the kernel regime."
    )
    return Entry(
        _REGIME, "coordinate_check", functools.partial(coordinates.figure, results), caption
    )


def _against_width(results: RunView, topic: str, name: str) -> Entry:
    what = results.meaning(name) if name in DISTANCES else "The size of its gap."
    caption = [
        what,
        "It is drawn against width, on log axes. The black law is fitted at the last time, and "
        "meets the tolerance at the width needed, whose 95% interval is the green bar. Bars are "
        f"±1 {_ERRORS}, and hollow markers are within two of zero.",
    ]
    if name == "output_rms" and results.conclusions.forecast is not None:
        caption += ["The dashed line was forecast from untrained networks alone."]
    draw = functools.partial(gaps.against_width, results, name)
    return Entry(topic, f"gap_{name}", draw, " ".join(caption))


def _against_time(results: RunView, topic: str, name: str) -> Entry:
    ensembles, caption = results.ensembles[name], [results.meaning(name)]
    by_width = bool(ensembles & {"trained", "gap"})
    if "corrected" in ensembles:
        caption += [
            "Colours are widths, each drawn as the limit plus its gap, which is less noisy."
        ]
    elif by_width:
        caption += ["Colours are widths."]
    lines = [line for line in results.run.limits if line.name in ensembles]
    black = next((line for line in lines if line.role <= Role.IDEALIZED), None)
    if black and len(results.variances) > 1 and not by_width:
        caption += ["Colours are σw², at infinite width."]
    elif black:
        caption += [black.caption or "Black is the limit."]
    elif results.has_fitted_limit and (why := extrapolation.why_not(name)):
        caption += [f"No feature-learning limit is drawn: {why}."]
    if black and black.role == Role.IDEALIZED:
        caption += ["It is that of gradient flow, which these networks do not follow."]
    if black and not black.takes_steps and math.inf in results.run.settings.taus:
        caption += ["A triangle marks τ = ∞."]
    caption += [line.caption for line in lines if line.role == Role.CONTRAST]
    if by_width:
        caption += [f"Bands are ±1 {_ERRORS}."]
    draw = functools.partial(curves.against_time, results, name)
    return Entry(topic, name, draw, " ".join(caption))


def _shwartz_ziv_alemi(results: RunView) -> Iterator[Entry]:
    paper, section = shwartz_ziv_alemi, "Shwartz-Ziv and Alemi (2019)"
    networks = " Markers are real networks, corrected by their twins." if results.widths else ""
    yield Entry(
        section,
        "paper1_loss",
        functools.partial(paper.loss, results),
        "Their figures 1 and 3. Test loss (solid) and training loss (dashed) of the infinite "
        f"ensemble. A test loss that rises again is overfitting.{networks}",
    )
    if {"i_zx_lower", "i_zy_fitted"} <= set(results.quantities):
        optimal = _BOTTLENECK if results.data.noise_variance else ""
        yield Entry(
            section,
            "paper1_information_plane",
            functools.partial(paper.information_plane, results),
            "Their figures 2 and 3. Each curve starts at the left and follows training. Higher "
            f"predicts better, and further left compresses more.{optimal}{networks}",
        )
    yield Entry(
        section,
        "paper1_four_panels",
        functools.partial(paper.four_panels, results),
        f"Their figure 4, at σw² = {paper.four_panel_variance(results):g}. Where the ensemble "
        "overfits, a dotted line marks the least test loss: compare the other panels there.",
    )


def _lan_barner(results: RunView) -> Iterator[Entry]:
    section = "Lan and Barner (2021)"
    at = results.if_swept(", at σw² = {:g}", results.variances[0])
    bands = f" Bands are ±1 {_ERRORS}." if results.widths else ""
    yield Entry(
        section,
        "paper2_information_flow",
        functools.partial(lan_barner.information_flow, results),
        f"Their figure 4, in bits{at}. They expect I(X̄;·) to fall from layer to layer, and I(Y;Ŷ) "
        f"to reach the labels' entropy as the loss falls.{bands}",
    )
    yield Entry(
        section,
        "paper2_generalisation",
        functools.partial(lan_barner.generalisation, results),
        f"Their figure 5{at}. The measured gap (solid) beside the estimate √(I(S;W)/2N) (dashed). "
        f"Wherever solid lies above dashed, the estimate falls short of the real gap.{bands}",
    )
