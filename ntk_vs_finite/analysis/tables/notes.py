"""What a reader should know of a table, from the settings alone."""

from collections.abc import Iterator

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.limits import GradientFlow, LimitChoice
from ntk_vs_finite.scoring import scorer as scoring


def of_run(limits: LimitChoice, data: Dataset) -> Iterator[str]:
    """Yields the notes that follow from what the run trains and what it is compared with."""
    setup = limits.problem.setup
    recipe, points = setup.recipe, len(data.train)
    yield from setup.model.cautions(data.train.x.shape[1:])
    if setup.sparse_path:
        yield (
            "Not every step was recorded, so the path length is a lower bound: that of straight "
            "lines between the recorded steps. It has no twin and no gap."
        )
    if setup.descends and setup.finite.widths and not setup.path_chords:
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
    if not recipe.objective.quadratic and len(data.test) > scoring.I_ZX_POINTS:
        yield f"I(Z;X|D) is taken on {scoring.I_ZX_POINTS:,} of the {len(data.test):,} test points."
