"""Makes whole runs without their figures, for the benchmarks that need many of them."""

import os
import tempfile
from collections.abc import Mapping
from typing import Any

import jax
import pandas as pd

import ntk_vs_finite
from ntk_vs_finite import config, data, preflight
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.tables import assembly, training
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.folder import Folder

Keys = Mapping[str, Any]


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


def scaling_table(keys: Keys, **arrays: Any) -> pd.DataFrame:
    """Returns the `scaling.csv` of a run with a set learning rate, from its first updates alone.

    It takes the arguments of `results`.
    """
    settings = config.parse({}, {"finite.steps": 1, "finite.measure": (), **keys})
    plan, dataset = Plan.from_config(settings, config.Rules()), data.load(settings.data, **arrays)
    dataset = preflight.choose_input_shape(plan.setup, dataset)
    with tempfile.TemporaryDirectory() as workdir:
        observed = preflight.check_code(plan.setup, dataset, Folder.at(workdir))
        setup = plan.observing(observed).setup
        exponents = preflight.check_scaling(setup, dataset, Folder.at(workdir))
    setup, dataset = (
        plan.observing(observed._replace(exponents=exponents)).setup,
        dataset.canonical(),
    )
    rate, [variance] = keys["finite.learning_rate"], setup.weight_variances
    updates = setup.schedule(rate, len(dataset.train)).coord_check_steps
    devices, starts = Devices.from_devices(jax.devices()), dict[int, Measurement]()
    for width in keys["finite.widths"]:
        ensemble = Ensemble.build(setup, dataset, variance, width, devices).with_rate(rate)
        starts[width] = ensemble.measure(ensemble.init(), frozenset())
        starts[width] |= ensemble.first_steps(updates)
    scorer = Scorer(dataset, setup.recipe, settings.seed)
    table = training.scaling_rows(setup, variance, starts, dict.fromkeys(starts, rate), scorer)
    assert table is not None
    return table


def last(rows: pd.DataFrame, quantity: str, split: str = "test") -> Any:
    """Returns a quantity's last row, which is that of the widest networks at the last time."""
    return rows[(rows.quantity == quantity) & (rows.split == split)].iloc[-1]


def ensemble_rows(conclusions: Conclusions, ensemble: str) -> pd.DataFrame:
    """Returns the rows of `results.csv` that belong to one ensemble."""
    return conclusions.table[conclusions.table.ensemble == ensemble]
