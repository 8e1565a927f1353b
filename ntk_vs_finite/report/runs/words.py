"""Puts a run, its regime and its verdicts into sentences, for the page and for the terminal.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs. A verdict says from which width on a gap is within the tolerance, or why no width can
be named. The time τ is the sum of the learning rates so far. Each `variance` is one of the run's
weight variances σw².
"""

import math
import re
from collections.abc import Sequence

from ntk_vs_finite.config import values
from ntk_vs_finite.report import numbers
from ntk_vs_finite.report.runs.view import RunView, at_variance, split_or_layer
from ntk_vs_finite.scoring.quantities import DISTANCES, Key
from ntk_vs_finite.store.data_summary import DataSummary

# What follows "These networks", for each `regime` in `regimes.csv`.
_REGIMES = {
    "kernel": "are in the kernel regime: the wider they are, the less their hidden layers "
    "change in training, and the more they act like a linear model on fixed features",
    "features": "are in the features regime: their hidden layers keep learning, however wide "
    "they are",
    "diverging": "are diverging: the wider they are, the further one update moves their outputs, "
    "so they approach no limit",
    "frozen": "are frozen: the wider they are, the less they train at all",
    "unclear": "are in an unclear regime: the measurements do not settle whether wider ones would "
    "keep learning features",
}


def setting(view: RunView) -> str:
    """Returns a paragraph on the data, the network and its training."""
    data, run = view.data, view.run
    task = f"Data: {data.name}, {_text(data) if data.context else _points(data)}"
    finite, network = run.settings.finite, f"Network: {run.model}"
    if not finite.widths:
        return f"{task}. {network}, at infinite width only."
    widths = ", ".join(f"{values.first_width(width):,}" for width in finite.widths)
    loss = finite.objective.replace("_", "-")
    batches = f", in batches of {finite.batch_size}" if finite.batch_size else ""
    fewest, most = min(run.ensemble_sizes), max(run.ensemble_sizes)
    count = f"{most}" if fewest == most else f"{fewest} to {most}"
    members = "1 network" if most == 1 else f"{count} networks, the members,"
    return (
        f"{task}. {network}. Training: {members} at each "
        f"width ({widths} units in a layer), by {finite.optimizer} on the {loss} loss{batches}."
    )


def _points(data: DataSummary) -> str:
    words = f"{data.train_size:,} training and {data.test_size:,} test points"
    if data.targets:
        words += f", predicting “{'”, “'.join(data.targets)}”"
    if data.target_deviation:
        words += " in standard deviations (SD)"
    if data.classes:
        shown = data.classes if len(data.classes) <= 12 else [*data.classes[:12], "…"]
        words += f", classes {', '.join(shown)}"
    return words


def _text(data: DataSummary) -> str:
    return (
        f"{data.corpus_size or data.train_size:,} training and {data.test_size:,} test sequences "
        f"of {data.context:,} tokens, predicting the next of {data.vocabulary_size:,} different "
        "tokens at each position"
    )


def data_notes(view: RunView) -> list[str]:
    """Returns the notes on how the data was read, and how to act on any that name a key."""
    notes = list(view.data.notes)
    if any(re.search(r"\bdata\.\w", note) for note in notes):
        notes.append("This run keeps its data as it was read. To change that, use a new folder.")
    return notes


def regime(view: RunView, variance: float) -> tuple[str, str] | None:
    """Returns a sentence on the regime and the evidence for it, or None with under three widths."""
    for row in at_variance(view.conclusions.regimes, variance).itertuples():
        these = view.variance_label("At a weight variance σw² of {:g} these", variance) or "These"
        return f"{these} networks {_REGIMES[row.regime]}.", row.reason
    return None


def terms(view: RunView) -> str:
    """Returns sentences that define the words of the headline and of the summary's table."""
    sentences = []
    if any(final.rows for final in view.conclusions.final_verdicts.values()):
        wording = view.run.wording
        sentences += [wording.meaning, f"A gap is how far a member lies from {wording.phrase}."]
    if view.timed:
        sentences.append("The time τ is the sum of the learning rates so far.")
    return " ".join(sentences)


def verdict_time(view: RunView, variance: float) -> str:
    """Returns the words that begin a verdict, such as `At τ = 10 and σw² = 2`."""
    time = view.time_label(view.verdict_time(variance))
    return f"At {time}" + view.variance_label(" and σw² = {:g}", variance)


def headline(view: RunView, variance: float) -> str | None:
    """Returns the answer to "How wide is wide enough?", or None if the run has no gaps."""
    final = view.conclusions.final_verdicts[variance]
    if (key := final.lead) is None:
        return None
    row, share = final.rows[key], numbers.percent(view.tolerance)
    when, limit = verdict_time(view, variance), view.run.wording.phrase
    if math.isnan(row.width_needed):
        return f"{when} no width can be named at which a network matches {limit}. {row.verdict}"
    claim = f"test loss comes within {share} of that of {view.run.phrase_for_averages}"
    if key.quantity == "probability_rms":
        claim = f"predicted probabilities match those of {limit} to within {view.tolerance:g}"
    elif key.quantity in DISTANCES:
        claim = f"test outputs match those of {limit} to {share} of the targets' size"
    if row.narrowest_will_do:
        return (
            f"{when} a network's {claim} already at the narrowest width, {row.width_needed:,.0f}."
        )
    method = ", by extrapolation" if row.extrapolated else ""
    doubt = (
        " The gap does not yet fall as theory predicts, so the true width may lie outside that "
        "interval."
        if row.doubted
        else ""
    )
    return (
        f"{when} a network's {claim} from a width of about {numbers.width(row.width_needed)} "
        f"(95% interval: {numbers.width_interval(row)}){method}.{doubt}"
    )


def layer_names(names: Sequence[str]) -> str:
    """Returns the sentence that says which arrays of a user's module are its hidden layers."""
    listed = "; ".join(f"layer {number} is {name}" for number, name in enumerate(names, start=1))
    return f"The module marks no hidden layers, so we chose these: {listed}."


def progress(view: RunView, variance: float) -> str:
    """Returns how far the training loss had fallen by the time of the verdict, in words.

    It is that of the widest networks that got there. A run with no verdict is described at its last
    measurement, and a run with no finite networks gets an empty string.
    """
    time = view.verdict_time(variance)
    for width in view.widths[::-1]:
        losses = view.series("trained", Key("loss"), variance, width)
        if losses is not None and (math.isnan(time) or time in set(losses.time)):
            break
    else:
        return ""
    row = losses.iloc[-1] if math.isnan(time) else losses[losses.time == time].iloc[0]
    text = f"By step {row.step:,.0f}"
    if view.timed:
        text = f"By τ = {row.tau:g}, which is step {row.step:,.0f},"
    text += f" the training loss at width {width:,}"
    if (training := at_variance(view.conclusions.training, variance)).empty:
        return f"{text} was {row.value:.3g}."
    start = training.initial_loss[training.width == width].iloc[0]
    if math.isnan(start):
        return f"{text} was {row.value:.3g}."
    text += f" had gone from {start:.3g} to {row.value:.3g}"
    limit = view.limit_series(Key("loss"), variance)
    if limit is None or limit.time.iloc[-1] < math.inf or not start > (end := limit.value.iloc[-1]):
        return f"{text}."
    share = (start - row.value) / (start - end)
    way = "over 99%" if share > 0.99 else f"{max(share, 0):.0%}"
    return f"{text}: {way} of the way to where it would end."


def verdict_rows(view: RunView, variance: float) -> list[dict[str, str]]:
    """Returns the cells of the page's table of verdicts, with a row for each quantity."""
    rows = []
    for key, verdict in view.verdicts(variance).items():
        gaps = view.gaps(key, variance)
        assert gaps is not None
        widest = gaps[gaps.time == verdict.time].iloc[-1]
        exponent = view.conclusions.final_verdicts[variance].exponent(key)
        theory = "−½" if verdict.theory == -0.5 else "−1"
        needed = ""
        if not math.isnan(verdict.width_needed):
            needed = numbers.width_needed(verdict)
        rows.append(
            {
                "name": key.quantity,
                "quantity": f"{view.name(key.quantity)}, {split_or_layer(key)}",
                "needed": needed,
                "gap": numbers.minus(
                    f"{numbers.with_error(widest.value, widest.stderr)} at {widest.width}"
                ),
                "exponent": "" if math.isnan(exponent.value) else str(exponent),
                "theory": f"{theory} or faster" if verdict.or_faster else theory,
                "verdict": verdict.verdict,
            }
        )
    return rows
