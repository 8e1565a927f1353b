"""Loads a run's data, from any source, as a `Dataset`.

Loading has two stages. A source (`generated`, `arrays`, `files` or `formats.tfds`) first reads its
points into a `RawDataset`. The `preparing` package then does what is the same for every source: it
encodes the targets, splits the rows, takes subsets and standardises.

The `formats` package has a reader for each file format, and `tables` checks and cleans columns.
"""

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, generated
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.dataset import SPLITS, Dataset, Split
from ntk_vs_finite.data.generated import GENERATED
from ntk_vs_finite.data.preparing.pipeline import prepare
from ntk_vs_finite.errors import UserError

__all__ = ["GENERATED", "SPLITS", "Dataset", "Pair", "Split", "load"]


def load(settings: DataSettings, train: Pair | None = None, test: Pair | None = None) -> Dataset:
    """Reads, checks, splits and standardises a run's data.

    Args:
      settings: The `data` section of the config.
      train: Training arrays `(x, y)`, which replace the source that `settings` names. `x` is
        `(points, features)`, or images `(points, height, width[, channels])`. `y` is `(points,)`
        or `(points, targets)`. Either may be a pandas object.
      test: Test arrays of the same kind. Without them, a fifth of `train` is held out.

    Returns:
      The training and test sets, with notes for the user on how they were read.

    Raises:
      UserError: If the data cannot be read or used, or a setting does not apply to it.
    """
    if train is not None:
        return prepare(arrays.from_memory(train, test, settings), settings)
    if test is not None:
        raise UserError("There are test arrays but no training arrays. Pass train=(x, y) too.")
    if settings.name in GENERATED:
        return generated.load(settings)

    # pandas and tensorflow-datasets are slow to import, so they are imported only when needed.
    from ntk_vs_finite.data import files

    if files.can_read(settings):
        return prepare(files.read(settings), settings)

    from ntk_vs_finite.data.formats import tfds

    with tfds.open_dataset(settings) as raw:
        return prepare(raw, settings)
