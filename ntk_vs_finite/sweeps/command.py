"""Starts or resumes a sweep from the command line's flags.

A sweep makes one run for each combination of the values that are given to some config keys.
"""

from collections.abc import Mapping, Sequence

from ntk_vs_finite import config
from ntk_vs_finite.analysis.sweeps.combinations import SweptValues
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.sweeps import api, keys, running
from ntk_vs_finite.sweeps.folder import SweepFolder
from ntk_vs_finite.sweeps.plan import SweepPlan


def read(flags: Mapping[str, Sequence[str]]) -> SweptValues:
    """Returns the checked values of each swept key, from the `--sweep.KEY` flags.

    Args:
      flags: For each dotted config key, the text of each of its flags, as in `{"finite.ridge":
        ["0,0.1", "1"]}`. A key with several flags takes the values of all of them.
    """
    return keys.read(
        {key: [v for text in texts for v in keys.split(key, text)] for key, texts in flags.items()}
    )


def start(base: config.Settings, over: SweptValues, folder: SweepFolder, mode: str) -> None:
    """Runs a sweep for a command that names a config, and prints its summary.

    Args:
      base: The config, which gives every key that is not swept.
      over: The values of each swept key.
      folder: The sweep's folder. If it holds a sweep already, that sweep is resumed, and
        extended by any new values.
      mode: The stages to run: `all`, `train`, `analyze`, `report` or `forecast`.

    Raises:
      SweepFailed: At the end, if any run failed.
    """
    _execute(SweepPlan(base, over), folder, mode, reread_data=True)


def resume(
    overrides: Mapping[str, object], over: SweptValues, folder: SweepFolder, mode: str
) -> None:
    """Resumes the sweep that a folder holds, and prints its summary.

    Args:
      overrides: The command's `--config.KEY` flags, which change the saved config.
      over: New values for swept keys. Any other swept key keeps its saved values.
      folder: The sweep's folder.
      mode: The stages to run, as in `start`.

    Raises:
      UserError: If `overrides` sets a key that the saved sweep varies.
      SweepFailed: At the end, if any run failed.
    """
    saved = folder.record().plan
    plan = SweepPlan(config.override(saved.base, overrides), saved.over | over)
    if swept := [key for key in overrides if key in saved.over]:
        raise UserError(f"{swept[0]} is swept in {folder.path}. Give it as --sweep.{swept[0]}.")
    _execute(plan, folder, mode, reread_data=False)


def _execute(plan: SweepPlan, folder: SweepFolder, mode: str, reread_data: bool) -> None:
    outcome = running.execute(plan, folder, mode, running.UserArrays(), reread_data)
    print(outcome.summary, flush=True)
    api.sweep_or_raise(folder, outcome)
