"""The Python interface: `run` an experiment, or `load` one. Either returns its results, a `Run`.

Nothing here reads flags or changes a global setting.
"""

import os
from collections.abc import Callable, Mapping

import flax.linen as nn
import optax
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ntk_vs_finite import config as config_lib
from ntk_vs_finite import experiment
from ntk_vs_finite.errors import UserError, explaining_disk_errors
from ntk_vs_finite.finite import identity
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.results import Run
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.store.folder import Folder


def run(
    config: ConfigDict | Mapping[str, object],
    workdir: str | os.PathLike,
    *,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    mode: str = "all",
) -> Run:
    """Trains the ensembles, compares them with their limit, and writes the tables and the report.

    It does what the command `ntk-vs-finite` does. The same call again resumes an interrupted run,
    and a config with more widths, members or later times grows a finished one.

    Args:
      config: The result of `get_config` or `default_config`, or a nested dict of the keys that
        differ from the defaults.
      workdir: The run's folder, which is made if need be: a local path or `gs://BUCKET/FOLDER`.
      train: `(x, y)` arrays with one row for each point, in place of the config's data source. The
        config's sizes and task still apply.
      test: The same for the test set. Without it, a seeded fifth of `train` becomes the test set.
      mode: Which stages to run. `all` trains, analyses and reports. `train` only trains, `analyze`
        makes the tables and the report from the checkpoints, and `report` makes the report from the
        tables. `forecast` predicts the width needed, and trains nothing.

    Returns:
      The run, from which to read the results.

    Raises:
      UserError: For any mistake in the config, the data or the folder.
    """
    if mode == config_lib.IMPORT_MODE:
        raise UserError("To import checkpoints in Python, call ntk_vs_finite.from_checkpoints.")
    if mode not in config_lib.MODES:
        raise UserError(f"mode must be one of {', '.join(config_lib.MODES)}, not {mode!r}.")
    source = {} if train is None else {"data.name": experiment.ARRAYS}
    settings, folder = config_lib.parse(config, source), Folder.at(workdir)
    plan = Plan.from_config(settings, folder.rules())
    with explaining_disk_errors():
        data = experiment.load_data(plan, folder, mode in config_lib.STARTING_MODES, train, test)
        experiment.execute(plan, folder, mode, data)
    return Run(folder, plan.as_trained(folder))


def load(
    workdir: str | os.PathLike,
    *,
    module: Callable[..., nn.Module] | None = None,
    optimizer: Callable[..., optax.GradientTransformation] | None = None,
) -> Run:
    """Opens an existing run, and changes nothing in its folder.

    A folder holds no code. The tables, the figures and the trained networks' predictions need none,
    but restoring members or solving twins needs your own module or optimiser again.

    Args:
      workdir: The run's folder: a local path or `gs://BUCKET/FOLDER`.
      module: The run's `model.module`, if that was your own code.
      optimizer: The run's `finite.optimizer`, if that was your own code.

    Returns:
      The run, from which to read the results.

    Raises:
      UserError: If the folder holds no run, is damaged, or was begun with other code.
    """
    folder = Folder.at(workdir)
    given = {"model.module": module, "finite.optimizer": optimizer}
    code = {key: value for key, value in given.items() if value is not None}
    config_lib.user_code.renew()
    plan = Plan.from_config(
        config_lib.parse_stored(folder.header()["config"], code), folder.rules()
    )
    compatibility.check_settings(folder, plan.settings)
    plan = plan.as_trained(folder)
    if optimizer is not None:
        identity.check_optimizer(plan.setup, folder.data(), folder)
    return Run(folder, plan)
