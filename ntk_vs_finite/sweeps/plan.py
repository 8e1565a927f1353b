"""Which runs a sweep has, and whether it may take the place of the one that a folder holds."""

import dataclasses
import functools
import itertools
from collections.abc import Container
from typing import Any, Self

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.limits import Role
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.sweeps import keys

_LONGEST_NAME = 160


@dataclasses.dataclass(frozen=True)
class Point:
    """One combination. `name` is its folder's."""

    name: str
    values: dict[str, Any]
    settings: config.Settings
    rules: config.Rules

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={keys.text(value)}" for key, value in self.values.items())

    @property
    def cells(self) -> dict[str, Any]:
        return {key: keys.cell(value) for key, value in self.values.items()}

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan.from_config(self.settings, self.rules)

    @property
    def follows_flow(self) -> bool:
        """Whether its networks approach the limit under gradient flow."""
        chosen = self.plan.limits.chosen
        return any(not x.takes_steps and x.role == Role.APPROACHED for x in chosen)


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """Every combination of `over`, on the `base` settings.

    `unnamed` holds, for each key that joined the sweep later, the `keys.identity` of the value that
    the earlier runs had. Folders' names leave that value out, so those runs stay where they are.
    """

    base: config.Settings
    over: keys.Over
    unnamed: dict[str, str] = dataclasses.field(default_factory=dict)
    rules: config.Rules = config.Rules()

    @functools.cached_property
    def points(self) -> list[Point]:
        base, points = config.to_dict(self.base), []
        for combination in itertools.product(*self.over.values()):
            own = dict(zip(self.over, combination, strict=True))
            settings = config.with_variances(config.parse_stored(base, own), self.rules)
            points.append(Point(self._name(own), own, settings, self.rules))
        return points

    def _name(self, own: dict[str, Any]) -> str:
        name = ",".join(
            f"{key}={keys.slug(value)}"
            for key, value in own.items()
            if keys.identity(value) != self.unnamed.get(key)
        )
        return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}@{keys.digest(name)}"

    def check(self, needs_code: bool) -> None:
        """Refuses a value that works in no combination. Any other fault fails its own run."""
        faults = {}
        for point in self.points:
            try:
                model = point.plan.setup.model
                if needs_code:
                    model.check_code()
            except UserError as error:
                faults[point.name] = f"With {point.title}: {error}"
        for key, swept in self.over.items():
            for value in swept:
                names = [point.name for point in self.points if point.values[key] is value]
                if all(name in faults for name in names):
                    raise UserError(faults[names[0]])

    def after(self, old: Self, begun: Container[str], where: object) -> Self:
        """This plan, with the folders' names of `old`, of which it must keep every `begun` run."""
        kept = [point for point in old.points if point.name in begun]
        if not kept:
            return self
        if changes := self._lost(old, kept):
            raise _refusal(where, changes)
        fixed = {key: keys.identity(value) for key, value, _ in config.walk(kept[0].settings)}
        grown = dataclasses.replace(
            self,
            rules=old.rules,
            over={key: self.over[key] for key in (*old.over, *self.over)},
            unnamed=old.unnamed | {key: fixed[key] for key in self.over if key not in old.over},
        )
        now = {point.name: point for point in grown.points}
        for point in kept:
            if changes := compatibility.refused_changes(point.settings, now[point.name].settings):
                raise _refusal(where, changes)
        return grown

    def _lost(self, old: Self, kept: list[Point]) -> list[str]:
        changes = [f"{key} was swept and is not now" for key in old.over if key not in self.over]
        offered = {key: set(map(keys.identity, swept)) for key, swept in self.over.items()}
        for point in kept:
            changes += [
                f"{key} had the value {keys.text(value)}, and lacks it now"
                for key, resolved, _ in config.walk(point.settings)
                for value in [point.values.get(key, resolved)]
                if key in offered and keys.identity(value) not in offered[key]
            ]
        return list(dict.fromkeys(changes))


def _refusal(where: object, changes: list[str]) -> UserError:
    return UserError(
        f"{where} holds a sweep with other settings: {'; '.join(changes)}.\nA sweep can only gain "
        "values and keys, and its runs widths, members, weight variances and later times. For "
        "anything else use a new --workdir."
    )
