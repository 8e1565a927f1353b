"""The built-in configs, and the loading of any config file.

A config file defines `get_config(variant=None)`, which edits `default_config()`.
"""

import inspect
import os
import pathlib
import runpy
from typing import Any

from ml_collections import ConfigDict

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError, blaming

_HERE = pathlib.Path(__file__).parent
NAMES = sorted(path.stem for path in _HERE.glob("[!_]*.py"))


def default_config() -> ConfigDict:
    """Returns an editable config with every key at its default."""
    return editable(config.Settings())


def editable(settings: config.Settings) -> ConfigDict:
    """Returns `settings` as a `ConfigDict` for the user to edit.

    A mistyped key is refused as it is set. Values are checked only when the run starts.
    """

    def convert(nested: dict[str, Any], prefix: str) -> ConfigDict:
        fields = {
            name: value if prefix + name in config.KEYS else convert(value, f"{prefix}{name}.")
            for name, value in nested.items()
        }
        return ConfigDict(fields, type_safe=False, convert_dict=False)

    return convert(config.to_dict(settings), "").lock()


def get_config(name: str | os.PathLike) -> ConfigDict:
    """Returns one of the built-in configs, or the config that a Python file defines.

    Args:
      name: A built-in name or the file's path, with an optional variant after a colon, as in
        `gaussian` or `mine.py:paper`. The file is run, and must define `get_config`.

    Raises:
      UserError: If there is no such config or variant, or the file fails.
    """
    source, _, variant = os.fspath(name).partition(":")
    path = _HERE / f"{source}.py" if source in NAMES else pathlib.Path(source)
    if not path.is_file():
        raise UserError(f"There is no config {source}. Give a file, or one of {', '.join(NAMES)}.")
    with blaming(f"The config {name}"):
        build = runpy.run_path(os.fspath(path)).get("get_config")
        if build is None:
            raise UserError(f"The config {source} must define get_config().")
        return build(variant or None) if variant or inspect.signature(build).parameters else build()


def check_variant(variant: str | None, *known: str) -> None:
    """Raises a `UserError` unless `variant` is None or one of the `known` ones."""
    if variant is not None and variant not in known:
        choices = f"It has {', '.join(known)}." if known else "It has none."
        raise UserError(f"This config has no variant {variant}. {choices}")


def decades(first: int, last: int, per_decade: int) -> tuple[float, ...]:
    """Returns times from `10^first` to `10^last`, evenly spaced in log, rounded to three digits."""
    exponents = range(first * per_decade, last * per_decade + 1)
    return tuple(float(f"{10 ** (exponent / per_decade):.3g}") for exponent in exponents)
