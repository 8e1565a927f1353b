"""The notes that go with a run's tables: what a reader must know to read them rightly."""

from collections.abc import Iterator, Sequence

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.limits import GradientFlow, LimitChoice
from ntk_vs_finite.scoring.scorer import I_ZX_POINTS
from ntk_vs_finite.store.record import TrainedEnsemble, WidthRecord
from ntk_vs_finite.store.widths import WidthFolder


def about_settings(limits: LimitChoice, data: Dataset) -> Iterator[str]:
    """Yields the notes that follow from what the run trains and what it is compared with."""
    setup = limits.problem.setup
    recipe, points = setup.recipe, len(data.train)
    yield from setup.model.cautions(data.train.x.shape[1:])
    if setup.sparse_path:
        yield (
            "Not every step was recorded, so the path length is a lower bound: that of straight "
            "lines between the recorded steps. It has no twin and no gap."
        )
    if setup.descends and setup.finite.widths and not setup.rules.path_chords:
        yield (
            "This run was begun by an earlier release, and keeps its rule for the path length, in "
            "which every step counts. For ReLU that includes a zigzag, which a new run leaves out."
        )
    if recipe.center and not limits.why_no_twins:
        yield (
            "Centred networks all start at zero, and at infinite width they stay equal. So the "
            "limit has no variance, and I(Z;X|D) and I(Z;D|X), which need one, are left out "
            "wherever it is zero."
        )
    if limits.includes(GradientFlow) and (recipe.ridge or recipe.center):
        yield "I(θ;D) is left out: its formulas hold without finite.ridge and model.center."
    if (on_path := len(recipe.path_rows(points))) < points:
        yield (
            f"Under batches the path length follows {on_path:,} of the {points:,} training points, "
            "the same ones on both sides, and is scaled up to them all."
        )
    if not recipe.objective.quadratic and len(data.test) > I_ZX_POINTS:
        yield f"I(Z;X|D) is taken on {I_ZX_POINTS:,} of the {len(data.test):,} test points."


def about_unfinished_widths(
    folders: Sequence[WidthFolder],
    records: Sequence[WidthRecord],
    ensembles: Sequence[TrainedEnsemble],
) -> Iterator[str]:
    """Yields a note for each width that lacks measurements which further training would give.

    Args:
      folders: The folder of every width in the config.
      records: The widths whose training has begun. One that stopped early has a note of its own.
      ensembles: The widths that have at least their initial measurement.
    """
    accounted = [record.folder for record in records if record.header.stop]
    accounted += [ensemble.record.folder for ensemble in ensembles]
    for folder in folders:
        if folder not in accounted:
            yield f"{folder.title} is unfinished. The training command resumes it."
    for ensemble in ensembles:
        steps = ensemble.record.eval_steps
        if missing := sum(ensemble.measurement(step) is None for step in steps):
            yield (
                f"{ensemble.record.folder.title} is unfinished: it lacks {missing} of "
                f"{len(steps)} measurements. The training command resumes it."
            )
