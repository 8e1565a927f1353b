"""What a reader should know of a table, from the settings alone."""

from collections.abc import Iterator

from ntk_vs_finite.analysis import scoring
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.study import Study


def of_study(study: Study, data: Dataset) -> Iterator[str]:
    recipe, points = study.recipe, len(data.train)
    yield from study.model.cautions(data.train.x.shape[1:])
    if study.sparse_path:
        yield (
            "Not every step was recorded, so the path length is a lower bound: that of straight "
            "lines between the recorded steps. It has no twin and no gap."
        )
    if study.descends and study.settings.finite.widths and not study.rules.path_chords:
        yield (
            "This run was begun by an earlier release, and keeps its rule for the path length, in "
            "which every step counts. For ReLU that includes a zigzag, which a new run leaves out."
        )
    if study.closed_form and not study.approaches_flow:
        yield (
            "With batches, momentum or unstable steps, wide networks approach the rows `matched`, "
            "so those are drawn as the limit. The rows `infinite` are for gradient flow."
        )
    if recipe.center and study.has_twins:
        yield (
            "Centred networks all start at zero, and at infinite width they stay equal. So the "
            "limit has no variance, and I(Z;X|D) and I(Z;D|X), which need one, are left out "
            "wherever it is zero."
        )
    if study.closed_form and (recipe.ridge or recipe.center):
        yield "I(θ;D) is left out: its formulas hold without finite.ridge and model.center."
    if (on_path := len(recipe.path_rows(points))) < points:
        yield (
            f"Under batches the path length follows {on_path:,} of the {points:,} training points, "
            "the same ones on both sides, and is scaled up to them all."
        )
    if not recipe.objective.quadratic and len(data.test) > scoring.I_ZX_POINTS:
        yield f"I(Z;X|D) is taken on {scoring.I_ZX_POINTS:,} of the {len(data.test):,} test points."
