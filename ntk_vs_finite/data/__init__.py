"""Data sources, each of which becomes a `Dataset`.

A source reads its points as `Examples`. `prepare` then does what is the same for all of them: the
task, the split, the subsets and the standardisation.
"""

from numpy.typing import ArrayLike

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, files, generated, tfds
from ntk_vs_finite.data.dataset import Dataset, Split
from ntk_vs_finite.data.generated import GENERATED
from ntk_vs_finite.data.prepare import prepare
from ntk_vs_finite.errors import UserError

__all__ = ["GENERATED", "Dataset", "Split", "load"]


def load(
    settings: DataSettings,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
) -> Dataset:
    """The data that `settings` name or, given `train=(x, y)`, those arrays."""
    if train is not None:
        return prepare(arrays.from_memory(train, test, settings), settings)
    if test is not None:
        raise UserError("There are test arrays but no training arrays. Pass train=(x, y) too.")
    if settings.name in GENERATED:
        return generated.load(settings)
    read = files.read if settings.name == "file" else tfds.read
    return prepare(read(settings), settings)
