"""The kernels of infinitely wide networks, and the one function that chooses a model's kernel."""

from ntk_vs_finite.infinite.kernels.analytic.kernel import AnalyticKernel
from ntk_vs_finite.infinite.kernels.base import Kernel
from ntk_vs_finite.infinite.kernels.blocks import Field, KernelMatrices
from ntk_vs_finite.infinite.kernels.sampled.kernel import SampledKernel
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.training.kernel_survey import KernelSurvey

# Every kernel that has a formula. A model gets the first one that applies to it.
KERNELS: list[type[Kernel]] = [AnalyticKernel]


def choose(
    model: Model, name: str = "analytic", survey: KernelSurvey | None = None
) -> type[Kernel] | None:
    """Returns the class that gives the model's kernels, or None if none applies.

    Args:
      model: The family of networks.
      name: The value of `infinite.kernel`. Under `auto` a kernel is sampled only if no formula
        gives it.
      survey: What untrained networks have shown of the kernel, if any were examined.
    """
    reasons = _reasons(model, name, survey)
    return next((kind for kind, reason in reasons.items() if reason is None), None)


def why_none(model: Model, name: str = "analytic", survey: KernelSurvey | None = None) -> str:
    """Returns why a model has no infinite-width kernel of the kind `name`, as a clause."""
    reasons = _reasons(model, name, survey)
    if SampledKernel in reasons and model.analytic is None:
        reasons.pop(AnalyticKernel, None)  # It would only suggest sampling.
    return "; ".join(filter(None, reasons.values()))


def _reasons(
    model: Model, name: str, survey: KernelSurvey | None
) -> dict[type[Kernel], str | None]:
    """Returns the kernels that `name` allows in order, each with any reason against it."""
    survey = survey or KernelSurvey()
    reasons = {} if name == "sampled" else {kind: kind.why_not(model) for kind in KERNELS}
    if name == "auto" and survey.analytic_is_off:
        reasons[AnalyticKernel] = (
            "the analytic kernel assumes Gaussian weights, and with uniform ones and so few inputs "
            "it is off by over 1%; infinite.kernel=analytic uses it all the same"
        )
    if name != "analytic":
        obstacle = survey.obstacle and f"the kernel cannot be sampled, because {survey.obstacle}"
        reasons[SampledKernel] = SampledKernel.why_not(model) or obstacle
    return reasons


__all__ = [
    "KERNELS",
    "AnalyticKernel",
    "Field",
    "Kernel",
    "KernelMatrices",
    "SampledKernel",
    "choose",
    "why_none",
]
