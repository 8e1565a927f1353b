"""The run, its regime and its verdicts in words, for the page and for the terminal."""

import math
from typing import Any

from ntk_vs_finite.analysis.verdicts import regimes
from ntk_vs_finite.config import values
from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs.view import RunView, place
from ntk_vs_finite.scoring.quantities import DISTANCES, Key
from ntk_vs_finite.width_fits.trends import Exponent

_REGIMES = {
    regimes.KERNEL: "are in the kernel regime: the wider they are, the less their hidden layers "
    "change in training, and the more they act like a linear model on fixed features",
    regimes.FEATURES: "are in the features regime: their hidden layers keep learning, however wide "
    "they are",
    regimes.DIVERGING: "are diverging: the wider they are, the further a step throws them, so they "
    "approach no limit",
    regimes.FROZEN: "are frozen: the wider they are, the less they train at all",
    regimes.UNCLEAR: "are in an unclear regime: the measurements allow more than one",
}
_DISTANCES = (Key("probability_rms", "test"), Key("output_rms", "test"))


def setting(results: RunView) -> str:
    """What was trained on what."""
    data, run = results.data, results.run
    task = f"Data: {data.name}, {data.train_size:,} training and {data.test_size:,} test points"
    if data.targets:
        task += f", predicting “{'”, “'.join(data.targets)}”"
    if data.target_deviation:
        task += " in standard deviations (SD)"
    if data.classes:
        shown = data.classes if len(data.classes) <= 12 else [*data.classes[:12], "…"]
        task += f", classes {', '.join(shown)}"
    finite, network = run.settings.finite, f"Network: {run.model}"
    if not finite.widths:
        return f"{task}. {network}, at infinite width only."
    widths = ", ".join(f"{values.first_width(width):,}" for width in finite.widths)
    loss = finite.objective.replace("_", "-")
    batches = f", in batches of {finite.batch_size}" if finite.batch_size else ""
    return (
        f"{task}. {network}. Training: {finite.members} networks, the members, at each "
        f"width ({widths} units in a layer), by {finite.optimizer} on the {loss} loss{batches}."
    )


def regime(results: RunView, variance: float) -> tuple[str, str] | None:
    """The regime in a sentence, and the evidence for it. None with fewer than three widths."""
    for row in results.at(results.conclusions.regimes, variance).itertuples():
        these = results.if_swept("At a weight variance σw² of {:g} these", variance) or "These"
        return f"{these} networks {_REGIMES[row.regime]}.", row.reason
    return None


def lead(results: RunView, variance: float) -> tuple[Key, Any] | None:
    """The verdict to quote: that of the outputs or, if only the loss names a width, its."""
    found = results.verdicts_at(variance)
    leads = [(key, found[key]) for key in _DISTANCES if key in found][:1]
    if results.has_fitted_limit and (loss := Key("loss", "test")) in found:
        leads.append((loss, found[loss]))
    return min(leads, key=lambda lead: math.isnan(lead[1].width_needed), default=None)


def at_verdict(results: RunView, variance: float) -> str:
    time = results.when(results.last_time(variance))
    return f"At {time}" + results.if_swept(" and σw² = {:g}", variance)


def headline(results: RunView, variance: float) -> str | None:
    if (found := lead(results, variance)) is None:
        return None
    (key, row), share = found, f"{100 * results.tolerance:g}%"
    when = at_verdict(results, variance)
    if math.isnan(row.width_needed):
        other = results.run.wording.phrase
        return f"{when} no width can be named for a network to match {other}. {row.verdict}"
    close = f"test loss comes within {share} of that of the feature-learning limit"
    other = results.run.wording.phrase
    if key.quantity == "probability_rms":
        close = f"predicted probabilities match those of {other} to within {results.tolerance:g}"
    elif key.quantity in DISTANCES:
        close = f"test outputs match those of {other} to {share} of the targets' size"
    if row.narrowest_will_do:
        return (
            f"{when} a network's {close} already at the narrowest width, {row.width_needed:,.0f}."
        )
    how = ", by extrapolation" if row.extrapolated else ""
    doubt = " The gap does not yet fall as fast as theory has it." if row.doubted else ""
    return (
        f"{when} a network's {close} from a width of about {numbers.width(row.width_needed)} "
        f"(95% interval: {numbers.interval(row)}){how}.{doubt}"
    )


def progress(results: RunView, variance: float) -> str:
    """How far training had got at the time of the verdict, or else at its last measurement."""
    time = results.last_time(variance)
    for width in results.widths[::-1]:
        losses = results.series("trained", Key("loss"), variance, width)
        if losses is not None and (math.isnan(time) or time in set(losses.time)):
            break
    else:
        return ""
    now = losses.iloc[-1] if math.isnan(time) else losses[losses.time == time].iloc[0]
    text = f"By step {now.step:,.0f}"
    if results.timed:
        text = "Time τ is the sum of the learning rates so far. "
        text += f"By τ = {now.tau:g}, which is step {now.step:,.0f},"
    text += f" the training loss at width {width:,}"
    if (training := results.at(results.conclusions.training, variance)).empty:
        return f"{text} was {now.value:.3g}."
    start = training.initial_loss[training.width == width].iloc[0]
    text += f" had gone from {start:.3g} to {now.value:.3g}"
    limit = results.limit_series(Key("loss"), variance)
    if limit is None or limit.time.iloc[-1] < math.inf or not start > (end := limit.value.iloc[-1]):
        return f"{text}."
    share = (start - now.value) / (start - end)
    way = "over 99%" if share > 0.99 else f"{max(share, 0):.0%}"
    return f"{text}: {way} of the way to where it would end."


def verdict_rows(results: RunView, variance: float) -> list[dict[str, str]]:
    """For the table of every quantity."""
    rows = []
    for key, row in results.verdicts_at(variance).items():
        gaps = results.gaps(key, variance)
        assert gaps is not None
        widest = gaps[gaps.time == row.time].iloc[-1]
        free = Exponent(row.exponent, row.exponent_low, row.exponent_high)
        theory = "−½" if row.theory == -0.5 else "−1"
        rows.append(
            {
                "name": key.quantity,
                "quantity": f"{results.name(key.quantity)}, {place(key)}",
                "needed": _needed(row),
                "gap": numbers.minus(
                    f"{numbers.with_error(widest.value, widest.stderr)} at {widest.width}"
                ),
                "exponent": "" if math.isnan(row.exponent) else str(free),
                "theory": f"{theory} or faster" if row.or_faster else theory,
                "verdict": row.verdict,
            }
        )
    return rows


def _needed(row: Any) -> str:
    if math.isnan(row.width_needed):
        return ""
    if row.narrowest_will_do:
        return f"{row.width_needed:,.0f} or less"
    return f"{numbers.width(row.width_needed)} ({numbers.interval(row)})"
