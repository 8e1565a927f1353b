"""What networks that learn features are compared with: their own limit, and no learning at all."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.analysis import claims, extrapolation
from ntk_vs_finite.analysis.comparison import Begun
from ntk_vs_finite.analysis.findings import Findings
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.analysis.quantities import Key
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.analysis.scoring import Scorer
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite.limit import Diverges


def extrapolated(
    limits: Limits, begun: Sequence[Begun], blocks: Sequence[Rows], findings: Findings
) -> Iterator[Rows]:
    """From the `trained` ones among `blocks`. A gap from a linearisation stays as it is."""
    records = {values.first_width(one.record.folder.width): one.record for one in begun}
    no_limit = "This run has no limit. Its networks learn features, and the limit of that needs"
    rates = [record.header.learning_rate for record in records.values()]
    if not math.isclose(min(rates), max(rates), rel_tol=1e-5):
        findings.notes.append(f"{no_limit} one rate at all widths: set finite.learning_rate.")
    elif len(records) < extrapolation.LEAST_WIDTHS:
        findings.notes.append(
            f"{no_limit} {extrapolation.LEAST_WIDTHS} widths: add to finite.widths."
        )
    elif len({len(one.start["train"]) for one in begun}) > 1:
        findings.notes.append(f"{no_limit} as many members at each width as at any other.")
    else:
        findings.notes.append(extrapolation.NOTE)
        trained = [rows for rows in blocks if rows.ensemble == "trained"]
        if limits.study.sparse_path:
            trained = [rows.without("path_length") for rows in trained]
        with_gap = not any(rows.ensemble == "gap" for rows in blocks)
        yield from extrapolation.rows(
            trained, records, limits.data, limits.study.recipe.objective, with_gap
        )


def lazy(limits: Limits, begun: Begun, findings: Findings) -> Iterator[Rows]:
    """The centred kernel limit under the same steps, which is what `mup` becomes as γ₀ → 0."""
    if (study := limits.study.lazy) is None:
        return
    limits, record = dataclasses.replace(limits, study=study), begun.record
    limit = limits.under_steps(1, record.header.learning_rate)
    starts = {split: np.zeros_like(begun.start[split][:1]) for split in SPLITS}
    try:
        reached = list(limit.follow(record.schedule, starts))
    except Diverges:
        findings.notes.append("The lazy limit diverges at this learning rate, and has no rows.")
        return
    if study.recorded and 1 in record.marks:  # One update is too soon for features to matter.
        twins = reached[record.marks.index(1)].twins
        twins = twins._replace(train=twins.train + begun.start["train"])
        findings.notes.extend(claims.of_steps(*begun, 1, twins))
    constants = {}
    if study.recipe.objective.quadratic:
        constants[Key("fisher_trace")] = Estimate(limit.fisher_trace)
    scored = Scorer(limits.data, study.recipe, study.settings.seed).of_limit(
        (at.ensemble for at in reached), constants
    )
    for (step, tau), found in zip(record.schedule.marks.items(), scored, strict=False):
        yield Rows("lazy", limits.weight_variance, None, step, tau, found)
