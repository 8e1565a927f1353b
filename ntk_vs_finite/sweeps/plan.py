"""Lists the runs of a sweep, and checks that it may replace the one that a folder holds."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Container
from typing import Any, Self

from ntk_vs_finite import config
from ntk_vs_finite.analysis.sweeps.combinations import RATE_KEY, Combination, SweptValues, as_text
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.sweeps import keys, rates

_MAX_NAME_LENGTH = 160


@dataclasses.dataclass(frozen=True)
class PlannedRun(Combination):
    """One run of a sweep, with what is needed to carry it out.

    Attributes:
      rules: The rules of the release that began the sweep.
    """

    rules: config.Rules

    @functools.cached_property
    def plan(self) -> Plan:
        """The run's plan. It raises a `UserError` if its settings cannot work together."""
        return Plan.from_config(self.settings, self.rules)

    @property
    def apart_from_rate(self) -> str:
        """Text that two runs share exactly if they differ in nothing but their learning rate."""
        return keys.identity({key: value for key, value in self.values.items() if key != RATE_KEY})


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """The runs of a sweep: one for every combination of the swept values.

    Attributes:
      base: The config, which gives every key that is not swept.
      over: The values of each swept key.
      unnamed: For each key that joined the sweep later, the `keys.identity` of the value that the
        earlier runs had. Folders' names leave that value out, so those runs stay where they are.
      rules: The rules of the release that began the sweep.
      compares_rates: Whether the runs are set up as `rates` describes, if the learning rate is
        swept. It is false for a sweep whose first runs began otherwise, so that all are alike.
    """

    base: config.Settings
    over: SweptValues
    unnamed: dict[str, str] = dataclasses.field(default_factory=dict)
    rules: config.Rules = config.Rules()
    compares_rates: bool = True

    @functools.cached_property
    def runs(self) -> list[PlannedRun]:
        """Every run, in the order in which they are carried out: the last key changes fastest."""
        base, runs = config.to_dict(self.base), []
        for combination in itertools.product(*self.over.values()):
            values = dict(zip(self.over, combination, strict=True))
            settings = config.with_defaults(config.parse_stored(base, values), self.rules)
            if self.seeks_best_rate:
                changes = rates.overrides(settings, self.over)
                settings = config.parse_stored(config.to_dict(settings), changes)
            runs.append(PlannedRun(self._folder_name(values), values, settings, self.rules))
        return runs

    @property
    def seeks_best_rate(self) -> bool:
        """Whether the learning rate is swept, and the runs are set up to compare its values."""
        return self.compares_rates and RATE_KEY in self.over

    def _folder_name(self, values: dict[str, Any]) -> str:
        name = ",".join(
            f"{key}={keys.slug(value)}"
            for key, value in values.items()
            if keys.identity(value) != self.unnamed.get(key)
        )
        if len(name) > _MAX_NAME_LENGTH:
            return f"{name[:_MAX_NAME_LENGTH]}@{keys.digest(name)}"
        return name

    def check(self, needs_code: bool) -> None:
        """Refuses a swept value that works in no combination. Other faults fail only their run.

        Args:
          needs_code: Whether networks will be built, so that a user's own module must be at hand.

        Raises:
          UserError: With the fault of the first run that has such a value.
        """
        faults = {}
        for run in self.runs:
            try:
                model = run.plan.setup.model
                if needs_code:
                    model.check_code()
                if needs_code and self.seeks_best_rate:
                    rates.check(run.plan.setup, self.over)
            except UserError as error:
                faults[run.name] = f"With {run.title}: {error}"
        for key, swept in self.over.items():
            for value in swept:
                names = [run.name for run in self.runs if run.values[key] is value]
                if all(name in faults for name in names):
                    raise UserError(faults[names[0]])

    def continuing(self, old: Self, begun: Container[str], path: object) -> Self:
        """Returns this plan as a continuation of a saved one, whose runs keep their folders.

        Args:
          old: The plan that the sweep's folder holds.
          begun: The names of its runs that have begun.
          path: The sweep's folder, for the error message.

        Raises:
          UserError: If a run that has begun would be dropped, or would change other than by gaining
            widths, networks, weight variances or later times.
        """
        begun_runs = [run for run in old.runs if run.name in begun]
        if not begun_runs:
            return self
        if changes := self._dropped(old, begun_runs):
            raise _refusal(path, changes)
        old_values = {
            key: keys.identity(value) for key, value, _ in config.walk(begun_runs[0].settings)
        }
        unnamed = old.unnamed | {key: old_values[key] for key in self.over if key not in old.over}
        over = {key: self.over[key] for key in (*old.over, *self.over)}
        grown = dataclasses.replace(
            self, over=over, unnamed=unnamed, rules=old.rules, compares_rates=old.seeks_best_rate
        )
        new_runs = {run.name: run for run in grown.runs}
        for run in begun_runs:
            if changes := compatibility.refused_changes(run.settings, new_runs[run.name].settings):
                raise _refusal(path, changes)
        return grown

    def _dropped(self, old: Self, begun_runs: list[PlannedRun]) -> list[str]:
        """Describes each key of `old`, and each value of a begun run, that this plan lacks."""
        changes = [f"{key} was swept and is not now" for key in old.over if key not in self.over]
        offered = {key: set(map(keys.identity, swept)) for key, swept in self.over.items()}
        lacking: dict[str, list[str]] = collections.defaultdict(list)
        for run in begun_runs:
            for key, resolved, _ in config.walk(run.settings):
                value = run.values.get(key, resolved)
                if key in offered and keys.identity(value) not in offered[key]:
                    lacking[key].append(as_text(value))
        return changes + [
            f"{key} had {', '.join(dict.fromkeys(texts))}, which you must list again"
            for key, texts in lacking.items()
        ]


def _refusal(path: object, changes: list[str]) -> UserError:
    return UserError(
        f"{path} holds a sweep with other settings: {'; '.join(changes)}.\nA sweep can only gain "
        "values and keys, and its runs widths, members, weight variances and later times. For "
        "anything else use a new --workdir."
    )
