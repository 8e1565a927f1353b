"""Wording that the errors and notes of every data source share."""

from collections.abc import Sequence

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.errors import UserError

# The settings that mean nothing for a source with no named columns or arrays.
TABLE_KEYS = ("target", "drop", "categorical", "read_options")


def quote_names(names: Sequence[str], at_most: int = 12) -> str:
    """Returns a list for a message, such as "'a', 'b' and 3 more"."""
    shown = ", ".join(repr(str(name)) for name in names[:at_most])
    return shown if len(names) <= at_most else f"{shown} and {len(names) - at_most} more"


def raise_problems(problems: Sequence[str], at_most: int = 30) -> None:
    """Raises one `UserError` that lists the problems, if there are any.

    The user can then correct them all before running again. Only the first `at_most` are shown.
    """
    problems = list(dict.fromkeys(problems))  # A file may be both the training and the test set.
    if len(problems) == 1:
        raise UserError(problems[0])
    if problems:
        shown = "".join(f"\n- {problem}" for problem in problems[:at_most])
        more = f"\n… and {len(problems) - at_most} more." if len(problems) > at_most else ""
        raise UserError(f"The data has {len(problems)} problems:{shown}{more}")


def check_unset(settings: DataSettings, keys: Sequence[str], reason: str) -> None:
    """Raises a `UserError` if a setting is given that could have no effect.

    Args:
      settings: The `data` section of the config.
      keys: The names of the settings that do not apply, without the prefix `data.`.
      reason: Why they do not apply, as a clause that can follow "but".
    """
    for key in keys:
        if getattr(settings, key):
            raise UserError(f"data.{key} is set, but {reason}. Unset data.{key}.")
