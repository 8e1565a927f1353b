"""One eigendecomposition of the NTK, `Θ = V Λ Vᵀ`, which serves every time.

`X` and `Y` are the training inputs and targets, `K` is the NNGP kernel, and `z₀` is a network's
initial outputs. Everything is scaled by `Λ^−½`. As `K ⪯ Θ`, every array then stays of order one,
however small an eigenvalue is.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.kernels import Kernel, blocks


class ModeKernels(NamedTuple):
    """The kernels between the points `x` of one split and the NTK's modes.

    Attributes:
      ntk: `Θ(x, X) V Λ^−½`, `(points, modes)`.
      nngp: `K(x, X) V Λ^−½`, `(points, modes)`.
      variance: `K(x, x)`, `(points,)`.
    """

    ntk: np.ndarray
    nngp: np.ndarray
    variance: np.ndarray


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """A kernel and a data set, expressed in the NTK's modes of nonzero eigenvalue.

    Attributes:
      values: `(modes,)`, the eigenvalues `λ`, rising.
      trace: `Tr Θ`.
      lost: How many modes were left out as rounding, beyond those that repeated inputs explain.
      train, test: The kernels between each split and the modes.
      prior: `(modes, modes)`, `Λ^−½ Vᵀ K V Λ^−½`, which is the covariance of `project(z₀(X))`.
      targets: `(modes, outputs)`, `project(Y)`.
    """

    values: np.ndarray
    trace: float
    lost: int
    train: ModeKernels
    test: ModeKernels
    prior: np.ndarray
    targets: np.ndarray

    def centered(self) -> "Spectrum":
        """Returns the spectrum for networks whose outputs all start at zero."""
        train, test = (
            ModeKernels(ntk, np.zeros_like(nngp), np.zeros_like(variance))
            for ntk, nngp, variance in (self.train, self.test)
        )
        return dataclasses.replace(self, train=train, test=test, prior=np.zeros_like(self.prior))

    def split(self, name: str) -> ModeKernels:
        """Returns the kernels of the split `train` or `test`."""
        return {"train": self.train, "test": self.test}[name]

    def project(self, outputs: np.ndarray) -> np.ndarray:
        """Returns `Λ^−½ Vᵀ outputs`, which turns `(..., points, k)` into `(..., modes, k)`."""
        return self.train.ntk.T @ outputs / self.values[:, None]

    @property
    def power(self) -> np.ndarray:
        """`(modes,)`: the mean square of `Vᵀ(Y − z₀(X))` over networks, summed over the outputs."""
        scaled = self.targets.shape[1] * np.diag(self.prior) + np.square(self.targets).sum(1)
        return scaled * self.values


def decompose(kernel: Kernel, data: Dataset) -> Spectrum:
    """Decomposes the NTK on the training set, and expresses both splits in its modes."""
    x = data.train.x
    nngp, ntk, variance = kernel.on_train(x)
    trace, immovable = float(np.trace(ntk)), np.diag(ntk) == 0
    values, basis = algebra.eigenmodes(ntk)
    basis /= np.sqrt(values)
    basis[immovable] = 0  # No network can move such a point, so these entries were rounding.

    product = algebra.suited_to(max(len(x), len(data.test))).product
    nngp = product(nngp, basis)
    prior, targets = product(basis.T, nngp), basis.T @ data.train.y
    cross = kernel.on_test(data.test.x, x)
    test = ModeKernels(product(cross.ntk, basis), product(cross.nngp, basis), cross.variance)
    basis *= values
    train = ModeKernels(basis, nngp, variance)

    blocks.copy_repeated_inputs(x, data.test.x, train, test)
    lost = len(blocks.distinct_rows(x)[0]) - len(values)
    return Spectrum(values, trace, lost, train, test, prior, targets)
