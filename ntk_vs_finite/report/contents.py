"""Which figures a report has, in which sections, and how to read each."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from ntk_vs_finite.analysis.quantities import QUANTITIES
from ntk_vs_finite.report import curves, lan_barner, modes, shwartz_ziv_alemi
from ntk_vs_finite.report.results import Results

_ERRORS = "standard error over the members, which leaves out the luck of the training and test sets"
_BOTTLENECK = (
    " Red is the Gaussian information bottleneck. A curve may seem to pass it, since I(Z;X|D) is a "
    "lower bound and the test set is finite."
)


class Entry(NamedTuple):
    """`name` is the figure's file name, and what `Run.plot` takes."""

    section: str
    name: str
    draw: Callable[[], Figure]
    caption: str


def entries(results: Results) -> Iterator[Entry]:
    yield from _gaps(results)
    yield from _times(results)
    if results.modes is not None:
        yield Entry(
            "The kernel's modes",
            "modes",
            functools.partial(modes.figure, results),
            "The NTK's eigenvalues, the share of the targets that lies in the modes up to each "
            "rank, and how much of each band of modes has been learned. Lines are the limit, and "
            "markers the widest networks. Large eigenvalues are learned first.",
        )
    if results.study.closed_form:
        yield from _shwartz_ziv_alemi(results)
    if "i_sw_estimate" in results.quantities:
        yield from _lan_barner(results)


def _gaps(results: Results) -> Iterator[Entry]:
    with_gap = set(results.table.quantity[results.table.ensemble == "gap"])
    for name in results.quantities:
        if name in with_gap:
            caption = (
                f"{QUANTITIES[name].meaning} The size of the gap against width, on log axes, "
                "where a power law is a straight line. Hollow markers are within two errors of "
                f"zero. Bars are ±1 {_ERRORS}."
            )
            draw = functools.partial(curves.against_width, results, name)
            yield Entry("The gap against width", f"gap_{name}", draw, caption)


def _times(results: Results) -> Iterator[Entry]:
    table = results.table
    for name in results.quantities:
        rows = table[table.quantity == name]
        ensembles, caption = set(rows.ensemble), [QUANTITIES[name].meaning]
        if "corrected" in ensembles:
            caption += ["Colours are widths, corrected by their twins."]
        elif rows.width.notna().any():
            caption += ["Colours are widths."]
        if ensembles & {"infinite", "matched"}:
            swept = len(results.variances) > 1 and rows.width.isna().all()
            caption += ["Colours are σw², at infinite width." if swept else "Black is the limit."]
        if (rows.tau[rows.ensemble == "infinite"] == float("inf")).any():
            caption += ["A triangle marks τ = ∞."]
        if "nngp" in ensembles:
            caption += ["The red triangle is the Bayesian posterior, another predictor."]
        if rows.width.notna().any():
            caption += [f"Bands are ±1 {_ERRORS}."]
        draw = functools.partial(curves.against_time, results, name)
        yield Entry("Each quantity through training", name, draw, " ".join(caption))


def _shwartz_ziv_alemi(results: Results) -> Iterator[Entry]:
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


def _lan_barner(results: Results) -> Iterator[Entry]:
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
