"""Where the blocks of one kernel come from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.infinite import blocks
from ntk_vs_finite.infinite.blocks import BlockIndex
from ntk_vs_finite.infinite.formulas import Formula
from ntk_vs_finite.store.disk_cache import DiskCache


class Source(NamedTuple):
    """That field of the formula's kernel."""

    formula: Formula
    field: str
    cache: DiskCache

    def compute(
        self, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[BlockIndex]
    ) -> Iterator[tuple[BlockIndex, np.ndarray]]:
        for at, arrays in blocks.compute(self.formula, self.cache, x1, x2, wanted):
            yield at, arrays[self.formula.get.index(self.field)]
