"""Writes the report's first table as LaTeX, with the same names and the same rounding."""

import re

from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs import first_screen
from ntk_vs_finite.report.runs.view import RunView

# The cells hold only our own words and numbers, and these are all that LaTeX cannot take as text.
_COMMANDS = {
    "I(Z;X|D)": r"$I(Z;X \mid D)$",
    "I(X;T)": "$I(X;T)$",
    "σw²": r"$\sigma_w^2$",
    "τ": r"$\tau$",
    "∞": r"$\infty$",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "%": r"\%",
}
_SPECIAL = re.compile("|".join(map(re.escape, _COMMANDS)))


def summary(view: RunView) -> str:
    """Returns a `tabular` for each table of the summary, which needs the package `booktabs`.

    A dagger marks a width that lies beyond the trained ones. The remarks on the rows follow as
    comments, so that an author sees them and a reader does not.
    """
    return "\n".join(_tabular(table, view.tolerance) for table in first_screen.tables(view))


def _tabular(table: first_screen.TextTable, tolerance: float) -> str:
    lines = [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule"]
    lines += [_cells(table.title, *table.columns) + r" \\", r"\midrule"]
    for row in table.rows:
        dagger = r"$^\dagger$" if row.extrapolated else ""
        lines.append(_cells(row.name, *row.cells) + dagger + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines.append(f"% The tolerance is {numbers.percent(tolerance)}.")
    lines += (f"% {row.name}: {row.remark}" for row in table.rows if row.remark)
    return "\n".join(lines) + "\n"


def _cells(*texts: str) -> str:
    return " & ".join(_SPECIAL.sub(lambda match: _COMMANDS[match[0]], text) for text in texts)
