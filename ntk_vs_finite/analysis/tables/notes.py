"""The notes that go with a run's tables: what a reader must know to read them rightly."""

from collections.abc import Iterator, Sequence

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.limits import GradientFlow, LimitChoice
from ntk_vs_finite.scoring.scorer import I_ZX_POINTS
from ntk_vs_finite.store.record import TrainedEnsemble, WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.advice import Advice
from ntk_vs_finite.training.setup import MAX_JACOBIAN


def about_settings(limits: LimitChoice, data: Dataset) -> Iterator[str]:
    """Yields the notes that follow from what the run trains and what it is compared with."""
    setup = limits.problem.setup
    recipe, points = setup.recipe, len(data.train)
    shape = data.train.x.shape[1:]
    yield from setup.model.initialization_cautions(shape, setup.weight_variances)
    yield from setup.model.cautions(shape)
    if setup.sparse_path and not setup.lacks_start:
        yield (
            "Not every step was recorded, so the path length is a lower bound: the length of "
            "straight lines between the steps that all networks have. The limit's path is cut into "
            "the same lines, so that the two can be compared."
        )
    if setup.descends and setup.finite.widths and not setup.rules.path_chords:
        yield (
            "This run was begun by an earlier release, and keeps that release's path length, which "
            "adds up every step. A ReLU network zigzags under gradient descent, so its path is "
            "longer than that of gradient flow. A run in a new folder leaves the zigzag out."
        )
    if recipe.center and not limits.why_no_twins:
        yield (
            "Under model.center each network's initial outputs are subtracted, so all start at "
            "zero, and at infinite width they stay equal. I(Z;X|D) and I(Z;D|X) need outputs that "
            "vary between networks, so they are left out wherever those do not."
        )
    if limits.includes(GradientFlow) and (recipe.ridge or recipe.center):
        yield (
            "I(θ;D), the information in the parameters, is left out: its formulas hold only "
            "without finite.ridge and model.center."
        )
    if (on_path := len(recipe.path_rows(points))) < points:
        yield (
            f"To keep minibatch training fast, the path length is measured on {on_path:,} of the "
            f"{points:,} training points and scaled up to them all. The networks and their limit "
            "use the same points."
        )
    if not recipe.objective.quadratic and (tested := data.test_predictions) > I_ZX_POINTS:
        yield (
            f"To bound its cost, I(Z;X|D) is estimated on {I_ZX_POINTS:,} of the {tested:,} test "
            "points."
        )
    if data.corpus:
        yield (
            f"Training draws its batches from all {data.corpus.size:,} training sequences. The "
            f"training loss, the path length and the hidden layers are measured on {points:,} of "
            "them, the same ones for every network."
        )
    if "fisher_trace" in setup.finite.measure and not setup.jacobian_is_affordable:
        yield (
            "The networks' Fisher trace is left out, since it needs a backward pass for every "
            "token at every position. It is measured if data.context times the size of the "
            f"vocabulary is at most {MAX_JACOBIAN}."
        )


def about_unfinished_widths(
    folders: Sequence[WidthFolder],
    records: Sequence[WidthRecord],
    ensembles: Sequence[TrainedEnsemble],
    advice: Advice,
) -> Iterator[str]:
    """Yields a note for each width that lacks measurements which further training would give.

    Args:
      folders: The folder of every width in the config.
      records: The widths whose training has begun. One that stopped early has a note of its own.
      ensembles: The widths that have at least their initial measurement.
      advice: Says how this kind of run is completed.
    """
    accounted = [record.folder for record in records if record.header.stop]
    accounted += [ensemble.record.folder for ensemble in ensembles]
    for folder in folders:
        if folder not in accounted:
            yield f"{folder.title} is unfinished. {advice.resume}"
    for ensemble in ensembles:
        steps = ensemble.record.eval_steps
        if missing := sum(ensemble.measurement(step) is None for step in steps):
            yield (
                f"{ensemble.record.folder.title} is unfinished: it lacks {missing} of {len(steps)} "
                f"measurements. {advice.resume}"
            )
