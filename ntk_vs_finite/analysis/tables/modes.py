"""How far each of the NTK's modes has been learned, in bands that widen with the rank.

With `r = −∂loss/∂z`, and `r₀` the same at outputs of zero, a band's share learned is
`1 − ⟨r, r₀⟩/⟨r₀, r₀⟩` within the band. Under the squared loss `r₀` is the targets.
"""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.scoring.scorer import Scorer

_BANDS = 24


@dataclasses.dataclass(frozen=True)
class Modes:
    """`vectors` is `(N, modes)`, largest eigenvalue first. Bands begin at the `edges`."""

    scorer: Scorer
    values: np.ndarray
    vectors: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_spectrum(cls, values: np.ndarray, vectors: np.ndarray, scorer: Scorer) -> Self:
        """Groups the NTK's rising eigenvalues, with their `(N, modes)` vectors, into bands."""
        edges = np.unique(np.geomspace(1, len(values) + 1, _BANDS + 1).astype(int)[:-1]) - 1
        return cls(scorer, values[::-1], np.ascontiguousarray(vectors[:, ::-1]), edges)

    def of_limit(self, ensemble: Moments | NetworkSample) -> pd.DataFrame:
        if isinstance(ensemble, Moments):
            return self.learned(ensemble.outputs["train"].mean[None])
        return self.learned(ensemble.train)

    def learned(self, outputs: np.ndarray) -> pd.DataFrame:
        """By the `(networks, N, k)` training outputs, on average."""
        targets = self.scorer.residual(np.zeros_like(outputs[:1]))
        start, now = self.vectors.T @ targets, self.vectors.T @ self.scorer.residual(outputs)
        power, left = (np.add.reduceat((start * r).sum(1), self.edges) for r in (start, now))
        last = np.append(self.edges[1:], len(self.values))
        logs = np.add.reduceat(np.log(self.values), self.edges)
        total = np.square(targets).sum()
        return pd.DataFrame(
            {
                "first_rank": self.edges + 1,
                "last_rank": last,
                "eigenvalue": np.exp(logs / (last - self.edges)),
                "target_share": power / total,
                "learned": 1 - left / np.where(power > 1e-12 * total, power, np.nan),
            }
        )
