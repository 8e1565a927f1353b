"""The kernels of infinitely wide networks, and the one function that chooses a model's kernel."""

from ntk_vs_finite.infinite.kernels.analytic.kernel import AnalyticKernel
from ntk_vs_finite.infinite.kernels.base import Kernel
from ntk_vs_finite.infinite.kernels.blocks import Field, KernelMatrices
from ntk_vs_finite.models.model import Model

# Every kernel that a run may get. A model gets the first one that applies to it.
KERNELS: list[type[Kernel]] = [AnalyticKernel]


def choose(model: Model) -> type[Kernel] | None:
    """Returns the class that gives the model's kernels, or None if none applies."""
    return next((kind for kind in KERNELS if kind.why_not(model) is None), None)


def why_none(model: Model) -> str:
    """Returns each kernel's reason for not applying to the model, joined into one clause."""
    return "; ".join(filter(None, (kind.why_not(model) for kind in KERNELS)))


__all__ = ["KERNELS", "AnalyticKernel", "Field", "Kernel", "KernelMatrices", "choose", "why_none"]
