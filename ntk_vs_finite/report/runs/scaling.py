"""Puts the verdicts of `scaling.csv` into sentences, for the page and for the terminal.

That table is the coordinate check. It says whether each parameter tensor's effect, which is how far
its own update moves a layer, scales with width as it should.
"""

import math
from typing import Any, NamedTuple

import pandas as pd

from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs.view import RunView, at_variance

_FAULTS = ("dies", "grows", "amplifies", "overflows")
_PATTERNS = {"features": "μP", "kernel": "the kernel regime"}
_MAX_NAMED = 3  # A sentence on tensors that are not at fault names at most this many.


class ScalingWords(NamedTuple):
    """The coordinate check's verdict at one weight variance.

    Attributes:
      summary: A sentence on all the tensors.
      faults: A sentence on each tensor that departs from the pattern, the worst first.
    """

    summary: str
    faults: list[str]


def verdict(view: RunView, variance: float) -> ScalingWords | None:
    """Returns the verdict in words, or None if the check was not made or is inconclusive."""
    rows = at_variance(view.conclusions.scaling, variance)
    if rows.empty:
        return None
    opening = "Coordinate check" + view.variance_label(" at σw² = {:g}", variance)
    if (words := describe(rows, view.run.settings.model.base_width, view.run.rescaled)) is None:
        return None
    regimes = set(at_variance(view.conclusions.regimes, variance).regime)
    if regimes & {"diverging", "frozen"} and not words.faults:
        return None  # No single tensor is to blame, and the regime's own reason says what is.
    return words._replace(summary=f"{opening}: {words.summary}")


def describe(rows: pd.DataFrame, base_width: int, rescaled: bool = False) -> ScalingWords | None:
    """Puts the rows of `scaling.csv` at one weight variance into words, or returns None.

    It returns None if no tensor is either sound or at fault. A factor that it suggests for a
    tensor's learning rate equals 1 at `base_width`. It suggests none if we have `rescaled` the
    networks ourselves, since the user then has no rates to mend.
    """
    pattern = _PATTERNS[rows.pattern.iloc[0]]
    faults = rows[rows.verdict.isin(_FAULTS)]
    if len(faults):
        # A tensor that grows disturbs the gradients of all the others, so those come first.
        ranked = faults.assign(
            dies=faults.verdict == "dies",
            departure=-(faults.effect_exponent - faults.expected_exponent).abs(),
        ).sort_values(["dies", "departure"])
        summary = (
            f"for {len(faults)} of {len(rows)} parameter tensors the effect, which is how far the "
            f"tensor's own update moves the next layer, does not scale with width as in {pattern}."
        )
        if rescaled:
            summary += (
                " This run scaled their learning rates itself, so first try wider networks. In "
                "narrow ones, noise that fades with width can look like such a fault."
            )
        elif len(faults) > 1:
            summary += (
                " Mend the first and check again in a new folder, since one fault can cause others."
            )
        sentences = [_fault(row, base_width, rescaled) for row in ranked.itertuples()]
        return ScalingWords(summary, sentences)
    if not (rows.verdict == "sound").any():
        return None
    exceptions = [
        template.format(_listed(names))
        for name, template in (
            ("fades", "The effect of {} fades with width, which does no harm."),
            ("unclear", "More members or widths are needed to judge {}."),
            ("not updated", "The first updates did not move {}."),
        )
        if (names := list(rows.tensor[rows.verdict == name]))
    ]
    if not exceptions:
        return ScalingWords(
            "each parameter tensor's effect, which is how far its own update moves the next layer, "
            f"scales with width as in {pattern}.",
            [],
        )
    return ScalingWords(
        f"no parameter tensor is seen to depart from {pattern}. We measure each one's effect, "
        f"which is how far its own update moves the next layer. {' '.join(exceptions)}",
        [],
    )


def table_rows(view: RunView, variance: float) -> list[list[str]]:
    """Returns the cells of the page's table: tensor, layer, exponent, expectation and verdict."""
    cells = []
    for row in at_variance(view.conclusions.scaling, variance).itertuples():
        fitted = not math.isnan(row.effect_exponent)
        layer = "outputs" if pd.isna(row.layer) else f"layer {row.layer}"
        name = row.tensor + view.variance_label(",  σw² = {:g}", variance)
        fit = [layer, _exponent(row), _expected(row)] if fitted else ["", "", ""]
        cells.append([name, *fit, row.verdict])
    return cells


def _fault(row: Any, base_width: int, rescaled: bool) -> str:
    if row.verdict == "overflows":
        return (
            f"{row.tensor} overflows in the first updates. To see why, lower the learning rate in "
            "a new folder."
        )
    if row.verdict == "amplifies":
        return (
            f"{row.tensor} starts too large: the layers below it move the outputs ever further. "
            "Start it at zero, or make its initial weights fall as 1/width."
        )
    layer = "the outputs" if pd.isna(row.layer) else f"hidden layer {row.layer}"
    ratio, power = f"width/{base_width}", abs(row.rate_exponent)
    factor = {0.5: f"√({ratio})", 1.0: ratio}.get(power, f"({ratio})^{power:g}")
    cure = f" {'Multiply' if row.rate_exponent > 0 else 'Divide'} its learning rate by {factor}."
    return (
        f"{row.tensor} {row.verdict}: its effect on {layer} goes as width to the power "
        f"{_exponent(row)}, where {_expected(row)} is expected.{'' if rescaled else cure}"
    )


def _exponent(row: Any) -> str:
    bounds = f"{row.effect_low:z.2f} to {row.effect_high:z.2f}"
    return numbers.minus(f"{row.effect_exponent:z.2f} ({bounds})")


def _expected(row: Any) -> str:
    return "−½ or less" if row.expected_exponent < 0 else "0"


def _listed(names: list[str]) -> str:
    if len(names) > _MAX_NAMED:
        return f"{len(names)} tensors"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
