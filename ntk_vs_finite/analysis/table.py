"""A run's folder into its table."""

import logging
from collections.abc import Iterator

import pandas as pd

from ntk_vs_finite import config
from ntk_vs_finite.analysis import quantities, rows
from ntk_vs_finite.analysis.limit import Solution
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)


def build(
    settings: config.Settings, data: Dataset, folder: Folder
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and what its reader should be warned of."""
    notes: list[str] = []
    table, left_out = rows.tabulate(
        block
        for weight_variance in settings.weight_variances
        for block in _rows(settings, data, folder, weight_variance, notes)
    )
    return table, list(dict.fromkeys([*notes, *left_out]))


def _rows(
    settings: config.Settings,
    data: Dataset,
    folder: Folder,
    weight_variance: float,
    notes: list[str],
) -> Iterator[rows.Rows]:
    solution = None
    if settings.closed_form:
        log.info("Solving the closed form at σw² = %g.", weight_variance)
        solution = Solution.of(settings, data, weight_variance)
        if lost := solution.spectrum.lost:
            notes.append(
                f"At σw² = {weight_variance:g}, {lost} of the NTK's eigenvalues are zero to within "
                "rounding. Those modes never train, even at τ = ∞."
            )
        for tau, figures in zip(settings.taus, solution.infinite(settings.taus), strict=True):
            figures = quantities.with_derived(figures, len(data.train))
            yield rows.Rows("infinite", weight_variance, None, None, tau, figures)

    if settings.finite.widths:
        # Imported late: a run that is closed form only needs neither Flax, Optax nor Orbax.
        from ntk_vs_finite.analysis.comparison import Comparison

        yield from Comparison(settings, data, weight_variance, solution, notes).rows(folder)
