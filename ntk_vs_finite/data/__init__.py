"""Data sources, each of which becomes a `Dataset`.

A source reads its points as `Examples`. `prepare` then does what is the same for all of them: the
task, the split, the subsets and the standardisation.
"""

from pathlib import Path

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, cifar, generated, idx
from ntk_vs_finite.data.dataset import Dataset, Split
from ntk_vs_finite.data.generated import GENERATED
from ntk_vs_finite.data.prepare import prepare
from ntk_vs_finite.errors import UserError

__all__ = ["GENERATED", "Dataset", "Split", "load"]


def load(
    settings: DataSettings,
    train: arrays.Pair | None = None,
    test: arrays.Pair | None = None,
) -> Dataset:
    """The data that `settings` name or, given `train=(x, y)`, those arrays."""
    if train is not None:
        return prepare(arrays.from_memory(train, test, settings), settings)
    if test is not None:
        raise UserError("There are test arrays but no training arrays. Pass train=(x, y) too.")
    if settings.name in GENERATED:
        return generated.load(settings)

    # pandas and tensorflow-datasets are slow to import, so only the source in use is imported.
    if settings.name == "file" or _is_download(settings):
        from ntk_vs_finite.data import files

        return prepare(files.read(settings), settings)

    from ntk_vs_finite.data import tfds

    with tfds.opened(settings) as source:
        return prepare(source, settings)


def _is_download(settings: DataSettings) -> bool:
    """Whether a named set's folder holds its makers' own files."""
    if not settings.path:
        return False
    folder = Path(settings.path).expanduser()
    return bool(idx.files_in(folder)) or cifar.is_download(folder, settings.name)
