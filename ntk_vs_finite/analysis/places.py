"""One weight variance's rows by place, in plain Python: a frame for each would take far longer."""

import collections
import math
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.scoring.quantities import Key


class Row(NamedTuple):
    width: float
    value: float
    stderr: float
    tau: float
    step: float


Places = dict[str, dict[Key, dict[float, list[Row]]]]


def of(table: pd.DataFrame) -> Places:
    """By ensemble, key and time: the rows of all widths, narrowest first."""
    numbers = table[[*Row._fields, "layer"]].astype(float).fillna({"layer": 0})
    labels = table[["ensemble", "quantity", "split"]]
    both = pd.concat([labels, numbers], axis=1).sort_values(["width", "tau", "step"])
    found: Places = collections.defaultdict(lambda: collections.defaultdict(dict))
    for ensemble, quantity, split, *fields, layer in both.itertuples(index=False):
        row = Row(*fields)
        time = row.step if math.isnan(row.tau) else row.tau
        found[ensemble][Key(quantity, split, int(layer))].setdefault(time, []).append(row)
    return {ensemble: dict(by_key) for ensemble, by_key in found.items()}
