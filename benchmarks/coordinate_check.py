"""Plants mistakes in a hand-written μP, and counts how often the coordinate check finds them."""

import collections
import functools
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import optax
import pandas as pd

from benchmarks import runs

SEEDS = range(10)
WIDTHS = (32, 128, 512)
_BASE, _RATE = 64, 1e-3


class HandWritten(nn.Module):
    """An MLP in μP. With m = width/64, its read-out is multiplied by `m**multiplier`.

    The read-out's initial weights have a size of `m**initial / 8`.
    """

    width: int
    multiplier: float = -1
    initial: float = 0

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        m = self.width / _BASE
        for name in ("first", "second"):
            h = nn.relu(nn.Dense(self.width, name=name)(h))
            self.sow("intermediates", "hidden", h)
        normal = nn.initializers.normal(m**self.initial / math.sqrt(_BASE))
        return nn.Dense(1, kernel_init=normal, name="read_out")(h * m**self.multiplier)


def adam(learning_rate: float, **powers: float) -> optax.GradientTransformation:
    """Returns Adam with the rate of each named layer's weights times `(width/64)**power`."""

    def scale(path: jax.tree_util.KeyPath, update: jax.Array) -> jax.Array:
        layer, _, tensor = jax.tree_util.keystr(path, simple=True, separator="/").partition("/")
        power = powers.get(layer, 0) if tensor == "kernel" else 0
        return update * (update.shape[layer == "first"] / _BASE) ** power if power else update

    by_tensor = optax.stateless(lambda updates, _: jax.tree.map_with_path(scale, updates))
    return optax.chain(optax.adam(learning_rate), by_tensor)


class Case(NamedTuple):
    """A module, its optimiser, and each faulty tensor's verdict and mending power of the width."""

    module: Any = HandWritten
    optimizer: Any = functools.partial(adam, second=-1)
    faults: tuple[tuple[str, str, float], ...] = ()


CASES = {
    "correct": Case(),
    "hidden rate divided by the width twice": Case(
        optimizer=functools.partial(adam, second=-2), faults=(("second/kernel", "dies", 1),)
    ),
    "hidden rate not divided by the width": Case(
        optimizer=functools.partial(adam, second=0), faults=(("second/kernel", "grows", -1),)
    ),
    "input rate divided by the width": Case(
        optimizer=functools.partial(adam, first=-1, second=-1),
        faults=(("first/kernel", "dies", 1),),
    ),
    "read-out rate divided by the width, as well as its outputs": Case(
        optimizer=functools.partial(adam, second=-1, read_out=-1),
        faults=(("read_out/kernel", "dies", 1),),
    ),
    "read-out multiplier missing": Case(
        module=functools.partial(HandWritten, multiplier=0),
        faults=(("read_out/kernel", "grows", -1),),
    ),
    "read-out drawn at the standard scale": Case(
        module=functools.partial(HandWritten, initial=0.5),
        faults=(("read_out/kernel", "amplifies", 0),),
    ),
}


def keys(case: Case, seed: int) -> dict[str, Any]:
    """Returns the config of a run that trains the case's module as written, for one step."""
    task = {"data.name": "single_index", "data.train_size": 32, "data.test_size": 8}
    code = {"model.module": case.module, "finite.optimizer": case.optimizer}
    size = {"finite.widths": WIDTHS, "finite.members": 8, "finite.steps": 1, "finite.measure": ()}
    return task | code | size | {"finite.learning_rate": _RATE, "seed": seed, "data.seed": seed}


def faults(table: pd.DataFrame) -> tuple[tuple[str, str, float], ...]:
    """Returns the tensors that a table blames, in the form of `Case.faults`."""
    blamed = table[table.verdict.isin(["dies", "grows", "amplifies", "overflows"])]
    return tuple(zip(blamed.tensor, blamed.verdict, blamed.rate_exponent.fillna(0), strict=True))


def planted_mistakes() -> str:
    """Counts the seeds in which just the faulty tensor is blamed, and with the right cure."""
    lines = []
    for name, case in CASES.items():
        tables = [runs.scaling_table(keys(case, seed)) for seed in SEEDS]
        blamed = collections.Counter(map(faults, tables))
        wanted = [fault[0] for fault in case.faults]
        caught = sum(n for seen, n in blamed.items() if [fault[0] for fault in seen] == wanted)
        line = f"{name}: the right tensors in {caught} of {len(SEEDS)} seeds"
        line += f", the right cure in {blamed.pop(case.faults, 0)}"
        rows = pd.concat(tables)
        for tensor, _, _ in case.faults:
            exponents = rows.effect_exponent[rows.tensor == tensor]
            line += f", exponent {exponents.min():.2f} to {exponents.max():.2f}"
        if unclear := rows.tensor[rows.verdict == "unclear"].value_counts().to_dict():
            line += f", unclear: {unclear}"
        lines.append(line + (f", otherwise {dict(blamed)}" if blamed else ""))
    return "\n  ".join(["", *lines])
