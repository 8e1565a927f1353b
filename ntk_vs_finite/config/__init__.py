"""The config's keys, each with its default, its reader and its description.

Users edit an `ml_collections.ConfigDict`. `parse` checks each value and returns frozen `Settings`,
whose names the plan then turns into objects. The manual repeats the keys' descriptions.
"""

import contextlib
import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from ntk_vs_finite.config import size_limits, user_code, values
from ntk_vs_finite.config.data import DataSettings
from ntk_vs_finite.config.finite import FiniteSettings
from ntk_vs_finite.config.infinite import InfiniteSettings
from ntk_vs_finite.config.model import DEFAULT_VARIANCES, SCHEME_VARIANCES, ModelSettings
from ntk_vs_finite.config.rules import Rules
from ntk_vs_finite.config.values import choice, key, many, real
from ntk_vs_finite.errors import UserError

T = TypeVar("T")

MODES = ("all", "train", "analyze", "report", "forecast")
STARTING_MODES = ("all", "train", "forecast")  # Those that can begin a new folder.
IMPORT_MODE = "import"  # The command's mode for `from_checkpoints`, which trains nothing.


@dataclasses.dataclass(frozen=True)
class ReportSettings:
    """The keys under `report`.

    A gap is the difference between the finite networks and their infinite-width limit.
    """

    tolerance: float = key(
        0.05,
        real(above=0, below=1),
        "How small a gap counts as wide enough. For most quantities it is a share of the limit's "
        "value, and for the outputs a share of the targets' size.",
    )


@dataclasses.dataclass(frozen=True)
class Settings:
    """A whole config, checked and frozen. Each section is a dataclass of its own."""

    seed: int = key(
        0,
        values.seed,
        "The seed of the initial weights, and of the random draws behind any estimate.",
    )
    taus: tuple[float, ...] = key(
        (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, math.inf),
        many(real(at_least=0, infinite=True), at_least=1),
        "The training times τ at which to report, where τ is the sum of the learning rates. "
        "Networks train up to `finite.max_tau`, and the closed form covers the rest. `inf` or "
        "`1e999` is the end of training.",
    )
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    finite: FiniteSettings = FiniteSettings()
    infinite: InfiniteSettings = InfiniteSettings()
    report: ReportSettings = ReportSettings()

    @property
    def trained_taus(self) -> tuple[float, ...]:
        """The times at which finite networks are measured: the finite `taus` up to `max_tau`."""
        last = self.finite.max_tau * (1 + 1e-12)  # A time from `logspace` may be an ulp over.
        return tuple(tau for tau in self.taus if tau <= last and tau < math.inf)


def walk(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field]]:
    """Yields the dotted name, the value and the dataclass field of every key.

    Args:
      settings: `Settings`, or one of its sections.
      prefix: Stands before each name, as `finite.` does for that section.
    """
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.metadata:
            yield prefix + field.name, value, field
        else:
            yield from walk(value, f"{prefix}{field.name}.")


KEYS = {name: field for name, _, field in walk(Settings())}


def with_defaults(settings: Settings, rules: Rules) -> Settings:
    """Returns the settings with their parameterisation and variances filled in, where unset."""
    model = settings.model
    as_written = model.is_module and rules.measured_scaling
    known = SCHEME_VARIANCES if rules.scheme_variances else {}
    weight, bias = known.get(model.parameterization or "", DEFAULT_VARIANCES)
    model = dataclasses.replace(
        model,
        parameterization=model.parameterization or (None if as_written else "ntk"),
        weight_variances=model.weight_variances or (weight,),
        bias_variance=bias if model.bias_variance is None else model.bias_variance,
    )
    return dataclasses.replace(settings, model=model)


def unknown_key(name: str) -> UserError:
    """Returns the error for a key that does not exist, which suggests the closest one that does."""
    close = difflib.get_close_matches(name, KEYS, n=1)
    cure = f"Did you mean {close[0]}?" if close else "--helpfull lists the keys."
    return UserError(f"There is no config key {name}. {cure}")


def parse(config: Any, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Checks a user's config, and returns it as frozen settings.

    Any code of the user's that it names will be traced afresh, as `user_code` explains.

    Args:
      config: A `ConfigDict` or a nested dict. Keys that it leaves out take their defaults.
      overrides: Values by dotted key, which replace those of `config`.

    Raises:
      UserError: For an unknown key, a value of the wrong kind, or a size above its limit.
    """
    settings = parse_stored(config, overrides)
    size_limits.check(by_key(settings))
    user_code.renew()
    return settings


def override(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Returns `settings` with a user's `overrides`, by dotted key, checked as `parse` does."""
    changed = parse_stored(to_dict(settings), overrides)
    size_limits.check({name: value for name, value in by_key(changed).items() if name in overrides})
    return changed


def by_key(settings: Settings) -> dict[str, Any]:
    """Returns every value of `settings` by its dotted key, such as `model.depth`."""
    return {name: value for name, value, _ in walk(settings)}


def parse_stored(config: Any, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Parses a config as `parse` does, but with no size limits, so that any saved run opens."""
    settings = _read(Settings(), config, "")
    for name, value in (overrides or {}).items():
        path = name.split(".")
        if len(path) == 3:  # One entry of data.read_options.
            value = {**dict(settings.data.read_options), path.pop(): value}
        for part in reversed(path):
            value = {part: value}
        settings = _read(settings, value, "")
    return settings


def _read(defaults: Any, section: Any, prefix: str) -> Any:
    """Returns the dataclass `defaults` with the values that `section` sets, read and checked."""
    if not hasattr(section, "items"):
        raise UserError(f"{prefix[:-1] or 'A config'} must hold keys, but it is {section!r}.")
    changes = {}
    for name, value in section.items():
        dotted = prefix + name
        if dotted in KEYS:
            with about(dotted):
                changes[name] = KEYS[dotted].metadata["read"](value)
        elif dataclasses.is_dataclass(getattr(defaults, name, None)):
            changes[name] = _read(getattr(defaults, name), value, dotted + ".")
        else:
            raise unknown_key(dotted)
    return dataclasses.replace(defaults, **changes)


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """Turns a `ValueError` within the context into a `UserError` about the config key `name`."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{name}: {error}") from None


def chosen(name: str, value: str, known: Mapping[str, T]) -> T:
    """Returns `known[value]`, where `value` is what the config key `name` is set to.

    Raises:
      UserError: If `known` has no such entry. The message lists those that it has.
    """
    with about(name):
        return known[choice(*known)(value)]


def to_dict(settings: Any) -> dict[str, Any]:
    """Returns `Settings`, or one of its sections, as a nested dict that `parse` accepts."""
    nested = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        nested[field.name] = value if field.metadata else to_dict(value)
    if "read_options" in nested:
        nested["read_options"] = dict(settings.read_options)
    return nested
