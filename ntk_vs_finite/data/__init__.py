"""Loads a run's data, from any source, as a `Dataset`.

Loading has two stages. A source (`generated`, `arrays`, `files` or `formats.tfds`) first reads its
points into a `RawDataset`. The `preparing` package then does what is the same for every source: it
encodes the targets, splits the rows, takes subsets and standardises.

The `formats` package has a reader for each file format, and `tables` checks and cleans columns.
The data of next-token prediction has no rows to begin with, and the `tokens` package makes it.
"""

from typing import Any

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, generated
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.dataset import SPLITS, Dataset, Split
from ntk_vs_finite.data.generated import GENERATED
from ntk_vs_finite.data.preparing.pipeline import prepare
from ntk_vs_finite.data.preparing.token_inputs import TakesTokens
from ntk_vs_finite.data.tokens import next_token
from ntk_vs_finite.errors import UserError

__all__ = ["GENERATED", "SPLITS", "Dataset", "Pair", "Split", "load"]


def load(
    settings: DataSettings,
    train: Any = None,
    test: Any = None,
    takes_tokens: TakesTokens | None = None,
    whole: bool = False,
) -> Dataset:
    """Reads, checks, splits and standardises a run's data.

    Args:
      settings: The `data` section of the config.
      train: Training arrays `(x, y)`, which replace the source that `settings` names. `x` is
        `(points, features)`, or images `(points, height, width[, channels])`. `y` is `(points,)`
        or `(points, targets)`. Either may be a pandas object. For next-token prediction it may
        also be a one-dimensional array of token ids.
      test: Test arrays of the same kind. Without them, a fifth of `train` is held out.
      takes_tokens: Says whether the network reads integer inputs as token ids. It is asked only if
        `data.tokens` is unset.
      whole: Whether the networks are measured on every sequence of a long text, and not a sample.

    Returns:
      The training and test sets, with notes for the user on how they were read.

    Raises:
      UserError: If the data cannot be read or used, or a setting does not apply to it.
    """
    if train is None and test is not None:
        raise UserError("There are test arrays but no training arrays. Pass train=(x, y) too.")
    if settings.task == "next_token":
        return next_token.load(settings, train, test, whole)
    if settings.context or (settings.name == next_token.TEXT and train is None):
        key = "data.context" if settings.context else f"data.name={next_token.TEXT}"
        raise UserError(f"{key} is for predicting the next token. Set data.task=next_token too.")
    if train is not None:
        return prepare(arrays.from_memory(train, test, settings), settings, takes_tokens)
    if settings.name in GENERATED:
        return generated.load(settings)

    # pandas and tensorflow-datasets are slow to import, so they are imported only when needed.
    from ntk_vs_finite.data import files

    if files.can_read(settings):
        return prepare(files.read(settings), settings, takes_tokens)

    from ntk_vs_finite.data.formats import tfds

    with tfds.open_dataset(settings) as raw:
        return prepare(raw, settings, takes_tokens)
