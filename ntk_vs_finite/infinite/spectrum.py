"""One eigendecomposition of the NTK, `Θ = V Λ Vᵀ`, which serves every time.

Everything is scaled by `Λ^−½`. As `K ⪯ Θ`, every array then stays of order one, however small an
eigenvalue is. Training enters only as each mode's progress `h = λ g(λ)`, which runs from 0 to 1.
"""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg
from scipy.sparse import linalg as sparse_linalg

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.infinite import algebra, kernels


class ModeKernels(NamedTuple):
    """`Θ(x, X) V Λ^−½` and `K(x, X) V Λ^−½`, `(points, modes)` each, and `K(x, x)`."""

    ntk: np.ndarray
    nngp: np.ndarray
    variance: np.ndarray


class Powers(Protocol):
    """What the totals over all points need of the modes. `Spectrum` says what each is."""

    @property
    def values(self) -> np.ndarray: ...
    @property
    def speeds(self) -> np.ndarray: ...
    @property
    def power(self) -> np.ndarray: ...
    @property
    def targets(self) -> np.ndarray: ...
    @property
    def trace(self) -> float: ...


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """The modes that train.

    Attributes:
      values: `(modes,)`, the eigenvalues `λ`, rising.
      trace: `Tr Θ`.
      lost: How many modes, beyond those of repeated inputs, are rounding and never train.
      prior: `(modes, modes)`, `Λ^−½ Vᵀ K V Λ^−½`: the covariance of `project(z₀(X))`.
      targets: `(modes, k)`, `project(Y)`.
      ridge: Under it a mode moves at the speed `λ + ridge`, and stops short of its target.
    """

    values: np.ndarray
    trace: float
    lost: int
    train: ModeKernels
    test: ModeKernels
    prior: np.ndarray
    targets: np.ndarray
    ridge: float = 0.0

    def centered(self) -> "Spectrum":
        """That of networks whose outputs all start at zero."""
        train, test = (
            ModeKernels(ntk, np.zeros_like(nngp), np.zeros_like(variance))
            for ntk, nngp, variance in (self.train, self.test)
        )
        return dataclasses.replace(self, train=train, test=test, prior=np.zeros_like(self.prior))

    @property
    def speeds(self) -> np.ndarray:
        return self.values + self.ridge

    def split(self, name: str) -> ModeKernels:
        return {"train": self.train, "test": self.test}[name]

    def project(self, outputs: np.ndarray) -> np.ndarray:
        """`Λ^−½ Vᵀ outputs`, from `(..., N, k)` to `(..., modes, k)`."""
        return self.train.ntk.T @ outputs / self.values[:, None]

    @property
    def power(self) -> np.ndarray:
        """`(modes,)`: the expected square of `project(Y − z₀(X))`, summed over the outputs."""
        return self.targets.shape[1] * np.diag(self.prior) + np.square(self.targets).sum(1)


def eigenmodes(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its eigenvalues that are more than rounding, rising, and their vectors. Uses `kernel` up."""
    values, vectors = algebra.suited_to(len(kernel)).eigh(kernel.T)
    # A kernel has no negative eigenvalue, so one that is found measures its own rounding. For
    # ReLU on parallel inputs that is far above `N eps λmax`.
    cut = max(len(kernel) * np.finfo(np.float64).eps * values[-1], -4 * values[0])
    null = np.searchsorted(values, cut, side="right")
    return values[null:], vectors[:, null:]


def decompose(network: kernels.AnalyticKernel, data: Dataset, ridge: float = 0.0) -> Spectrum:
    x, n = data.train.x, len(data.train)
    nngp, ntk, variance = network.on_train(x)
    trace = float(np.trace(ntk))
    values, basis = eigenmodes(ntk)
    basis /= np.sqrt(values)
    basis[variance == 0] = 0  # No network can move such a point. What stood here was rounding.

    product = algebra.suited_to(max(n, len(data.test))).product
    nngp = product(nngp, basis)
    prior, targets = product(basis.T, nngp), basis.T @ data.train.y
    cross = network.on_test(data.test.x, x)
    test = ModeKernels(product(cross.ntk, basis), product(cross.nngp, basis), cross.variance)
    basis *= values
    train = ModeKernels(basis, nngp, variance)

    # A test input that is also a training input takes that one's rows, rounding and all.
    first, index = kernels.distinct(np.concatenate([x, data.test.x]))
    source = first[index[n:]]
    for mine, theirs in zip(test, train, strict=True):
        mine[source < n] = theirs[source[source < n]]
    lost = int(np.sum(first < n)) - len(values)
    return Spectrum(values, trace, lost, train, test, prior, targets, ridge)


def largest_eigenvalue(network: kernels.AnalyticKernel, x: np.ndarray) -> float:
    """`λmax` alone, which is all that training needs."""
    start = np.random.default_rng(0).standard_normal(len(x))
    return float(sparse_linalg.eigsh(network.on_train(x).ntk, k=1, which="LA", v0=start)[0][0])


def factor(covariance: np.ndarray) -> np.ndarray:
    """`(n, rank)` with `factor factorᵀ = covariance`, by pivoted Cholesky: singular is fine."""
    deviation = np.sqrt(np.maximum(np.diag(covariance), 0))
    scale = np.where(deviation > 0, deviation, 1)
    correlation = covariance / scale
    correlation /= scale[:, None]
    lower, pivots, rank, _ = linalg.lapack.dpstrf(correlation.T, lower=True, overwrite_a=True)
    return np.tril(lower[:, :rank])[np.argsort(pivots)] * scale[:, None]
