"""Makes `modes.csv`: how much of the targets has been learned along the NTK's eigenvectors.

These eigenvectors, the modes, are grouped into bands that widen with their rank. With the residual
`r = −∂loss/∂z`, and `r₀` the same at outputs of zero, the share of a band that is learned is `1 −
⟨r, r₀⟩/⟨r₀, r₀⟩` within the band. Under the squared loss `r₀` is the targets.
"""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.scoring.scorer import Scorer

_BANDS = 24


@dataclasses.dataclass(frozen=True)
class ModeBands:
    """The NTK's modes on the training set, grouped into bands.

    Attributes:
      scorer: Gives the residuals of the run's objective.
      eigenvalues: `(modes,)`, largest first.
      eigenvectors: `(points, modes)`, in the same order.
      edges: The index of the first mode of each band.
    """

    scorer: Scorer
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_spectrum(cls, values: np.ndarray, vectors: np.ndarray, scorer: Scorer) -> Self:
        """Groups the NTK's modes, largest first, into bands whose edges are evenly spaced in log.

        `values` are its eigenvalues in increasing order, and `vectors` are its `(points, modes)`
        eigenvectors.
        """
        edges = np.unique(np.geomspace(1, len(values) + 1, _BANDS + 1).astype(int)[:-1]) - 1
        return cls(scorer, values[::-1], np.ascontiguousarray(vectors[:, ::-1]), edges)

    def learned_by_limit(self, ensemble: Moments | NetworkSample) -> pd.DataFrame:
        """Returns what the method `learned` does, for an infinite ensemble."""
        if isinstance(ensemble, Moments):
            return self.learned(ensemble.outputs["train"].mean[None])
        return self.learned(ensemble.train)

    def learned(self, outputs: np.ndarray) -> pd.DataFrame:
        """Returns a row for each band, with the share of it that an ensemble has learned.

        The row also has the band's ranks, the geometric mean of its eigenvalues and its share of
        the targets. `learned` is NaN in a band that holds none of the targets.

        Args:
          outputs: `(networks, points, k)`, the outputs on the training set.
        """
        targets = self.scorer.mean_residual(np.zeros_like(outputs[:1]))
        start, now = (
            self.eigenvectors.T @ targets,
            self.eigenvectors.T @ self.scorer.mean_residual(outputs),
        )
        power, remaining = (np.add.reduceat((start * r).sum(1), self.edges) for r in (start, now))
        last = np.append(self.edges[1:], len(self.eigenvalues))
        logs = np.add.reduceat(np.log(self.eigenvalues), self.edges)
        total = np.square(targets).sum()
        return pd.DataFrame(
            {
                "first_rank": self.edges + 1,
                "last_rank": last,
                "eigenvalue": np.exp(logs / (last - self.edges)),
                "target_share": power / total,
                "learned": 1 - remaining / np.where(power > 1e-12 * total, power, np.nan),
            }
        )
