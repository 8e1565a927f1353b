"""What the iterative solver's two kinds of dynamics, by Lanczos and by simulation, share."""

import functools

import numpy as np

from ntk_vs_finite.infinite.solvers.base import Dynamics
from ntk_vs_finite.infinite.solvers.distributed.gram import Gram


class GramDynamics(Dynamics):
    """Dynamics that know the NTK only as a distributed `Gram` matrix."""

    @functools.cached_property
    def gram(self) -> Gram:
        """The NTK on the training set."""
        return Gram(self.kernel, self.data.train.x, "ntk")

    @property
    def fisher_trace(self) -> float:
        return self.recipe.objective.outputs(self.data) * float(self.gram.diagonal.sum())

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        x = self.data.train.x[rows]
        return self.gram.source.matrix(x, x)

    def eigenmodes(self) -> None:
        return None


def needs_whole_spectrum(what: str) -> str:
    """Returns the note that the iterative solver leaves out `what`, such as "log_evidence"."""
    return (
        f"{what} would need the whole spectrum of the kernel, which the iterative solver does not "
        "find. Set infinite.solver=exact for that, if it fits in memory."
    )
