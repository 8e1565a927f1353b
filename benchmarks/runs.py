"""Whole runs without their figures, for the benchmarks that check a result over many of them."""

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
    """From the folder that the variable FASHION_MNIST names, or else through TFDS."""
    source = {"data.name": "fashion_mnist", "data.path": os.environ.get("FASHION_MNIST")}
    return source | {"data.train_size": train, "data.test_size": test}


def results(keys: Keys, **arrays: Any) -> Conclusions:
    settings = config.parse({}, {"finite.measure": (), **keys})
    with tempfile.TemporaryDirectory() as workdir:
        run = ntk_vs_finite.run(config.to_dict(settings), workdir, mode="train", **arrays)
        folder = Folder.at(workdir)
        limits = Plan.from_config(settings, config.Rules()).as_trained(folder).limits
        folder.write_results(*assembly.build(limits, run.data.canonical(), folder))
        return Conclusions.read(limits, folder)


def last(rows: pd.DataFrame, quantity: str, split: str = "test") -> Any:
    """At the last time, and of the widest."""
    return rows[(rows.quantity == quantity) & (rows.split == split)].iloc[-1]


def of(found: Conclusions, ensemble: str) -> pd.DataFrame:
    return found.table[found.table.ensemble == ensemble]
