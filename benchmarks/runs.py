"""Makes whole runs without their figures, for the benchmarks that need many of them."""

import logging
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import pandas as pd

import ntk_vs_finite
from ntk_vs_finite import config
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.tables import assembly
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store.folder import Folder

Keys = Mapping[str, Any]

logging.getLogger("ntk_vs_finite").setLevel(logging.ERROR)


def fashion(train: int, test: int) -> dict[str, Any]:
    """Returns the config keys for that many Fashion-MNIST training and test images.

    They are read from the folder that the variable FASHION_MNIST names, or else through TFDS.
    """
    source = {"data.name": "fashion_mnist", "data.path": os.environ.get("FASHION_MNIST")}
    return source | {"data.train_size": train, "data.test_size": test}


def results(keys: Keys, **arrays: Any) -> Conclusions:
    """Trains and analyses a run in a temporary folder, and returns its tables.

    Args:
      keys: Config values by dotted key.
      **arrays: Passed on to `ntk_vs_finite.run`, such as `train=(x, y)`.
    """
    settings = config.parse({}, {"finite.measure": (), **keys})
    with tempfile.TemporaryDirectory() as workdir:
        run = ntk_vs_finite.run(config.to_dict(settings), workdir, mode="train", **arrays)
        folder = Folder.at(workdir)
        limits = Plan.from_config(settings, config.Rules()).as_trained(folder).limits
        folder.write_results(*assembly.build(limits, run.data.canonical(), folder))
        return Conclusions.read(limits, folder)


def last(rows: pd.DataFrame, quantity: str, split: str = "test") -> Any:
    """Returns a quantity's last row, which is that of the widest networks at the last time."""
    return rows[(rows.quantity == quantity) & (rows.split == split)].iloc[-1]


def ensemble_rows(conclusions: Conclusions, ensemble: str) -> pd.DataFrame:
    """Returns the rows of `results.csv` that belong to one ensemble."""
    return conclusions.table[conclusions.table.ensemble == ensemble]
