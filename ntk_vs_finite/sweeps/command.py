"""A sweep from the command's flags."""

from collections.abc import Mapping, Sequence

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.sweeps import api, keys, running
from ntk_vs_finite.sweeps.folder import SweepFolder
from ntk_vs_finite.sweeps.plan import SweepPlan


def read(flags: Mapping[str, Sequence[str]]) -> keys.Over:
    """From the text of each key's `--sweep` flags. Given twice, they add up."""
    return keys.read(
        {key: [v for text in texts for v in keys.split(key, text)] for key, texts in flags.items()}
    )


def start(base: config.Settings, over: keys.Over, folder: SweepFolder, mode: str) -> None:
    _execute(SweepPlan(base, over), folder, mode, rereads=True)


def go_on(overrides: Mapping[str, object], over: keys.Over, folder: SweepFolder, mode: str) -> None:
    """With the folder's own sweep, in which the keys of `over` take those values."""
    old = folder.record().plan
    plan = SweepPlan(config.override(old.base, overrides), old.over | over)
    if swept := [key for key in overrides if key in old.over]:
        raise UserError(f"{swept[0]} is swept in {folder.path}. Give it as --sweep.{swept[0]}.")
    _execute(plan, folder, mode, rereads=False)


def _execute(plan: SweepPlan, folder: SweepFolder, mode: str, rereads: bool) -> None:
    tables, closing = running.execute(plan, folder, mode, running.Arrays(), rereads)
    print(closing, flush=True)
    api.checked(tables)
