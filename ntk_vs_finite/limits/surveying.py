"""Decides, before any training, whether a run's kernel should and can be sampled.

To sample a kernel is to average it over untrained networks. A survey runs a few such networks, to
see whether their kernel settles as they widen. Data in canonical order is sorted by
`Dataset.canonical`, so that the order of a file's rows does not matter.
"""

import logging

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.data.tokens.next_token import WHOLE_PREDICTIONS
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.kernels.sampled import draws, uniform_weights
from ntk_vs_finite.infinite.kernels.sampled.survey import Surveyor
from ntk_vs_finite.scaling import measure
from ntk_vs_finite.training.kernel_survey import KernelSurvey
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)

_SURVEYING = "Examining the kernel of untrained networks"


def survey(settings: config.Settings, setup: TrainingSetup, data: Dataset) -> KernelSurvey:
    """Surveys a run's kernel. No network is run if the analytic kernel will do.

    Args:
      settings: The run's config.
      setup: What the run trains.
      data: The data, in canonical order.

    Raises:
      UserError: If the user's module fails on the data.
    """
    layered, is_off = setup.model.analytic, False
    if layered is not None and settings.infinite.kernel == "auto":
        width, variance = setup.trial_width, setup.weight_variances[0]
        if not (is_off := uniform_weights.matter(layered, variance, width, data.train.x)):
            return KernelSurvey()
    if obstacle := _obstacle(setup, data):
        return KernelSurvey(is_off, obstacle)
    log.info("%s.", _SURVEYING)
    with blaming(_SURVEYING):
        return _run_networks(setup, data)._replace(analytic_is_off=is_off)


def _obstacle(setup: TrainingSetup, data: Dataset) -> str | None:
    """Returns a reason against sampling that needs no network, and is the same on any machine."""
    train, test = len(data.train), len(data.test)
    if data.context:
        most = WHOLE_PREDICTIONS // data.context
        if data.corpus or train * (train + test) * data.context**2 > draws.MAX_PAIRS:
            return (
                f"the text is too long; a new run with data.train_size={most} and "
                f"data.test_size={most} sequences, or fewer, would do"
            )
    if train * (train + test) > draws.MAX_PAIRS:
        return (
            f"{train:,} training and {test:,} test points are too many; a new run with at most "
            "3,000 and 2,000 would do"
        )
    if setup.model.missing_code():
        return "the module's code was not given; pass the Flax module itself as model.module"
    return None


def _run_networks(setup: TrainingSetup, data: Dataset) -> KernelSurvey:
    model, variance = setup.by_prediction().model, setup.weight_variances[0]
    recipe, points = setup.recipe, data.by_prediction()
    outputs = recipe.objective.outputs(points)
    widths = [values.first_width(width) for width in setup.finite.widths]
    if model.scaled_with_width:
        widths.append(setup.base_width)
    x = as_inputs(points.train.x[evenly_spaced(len(points.train), measure.POINTS)])
    narrow, powers = measure.narrow_width(widths), None
    if model.analytic is None and (setup.recorded or not setup.finite.widths):
        # Training has not checked this module.
        try:
            recipe.task.check_model(setup.model, [narrow], recipe.objective, data)
        except UserError as error:
            if not setup.recorded:
                raise
            return KernelSurvey(obstacle=str(error).rstrip("."))
        if setup.model.detect_train_mode(narrow, data.train.x):
            return KernelSurvey(obstacle="model.module acts differently in training")
    if model.analytic is None or not model.scaled_with_width:  # Otherwise every power is 0.
        pair = measure.WidthPair(
            lambda width: model.unscaled_network(width, outputs, variance),
            x,
            narrow,
            setup.base_width,
        )
        exponents = setup.exponents or pair.gradient_exponents(strict=False)
        narrow = exponents.measured_at
        powers = [None if t.gradient is None else round(t.gradient) for _, t in exponents.tensors]
    target = setup.base_width if model.scaled_with_width else max(widths)
    return Surveyor(model, variance, x, outputs, narrow, powers, target).survey()


def notes(survey: KernelSurvey) -> list[str]:
    """Returns a warning if the kernel stays random at any width."""
    if not survey.random_tensors:
        return []
    return [
        "These networks have no fixed kernel. At any width one network's NTK stays about "
        f"{survey.floor:.1%} from the mean over networks, because of "
        f"{', '.join(survey.random_tensors)}. That happens behind a fixed number of attention "
        "heads, or a bottleneck of fixed size. The limit follows the mean kernel, so the gap from "
        "it levels off. To avoid that, let every size grow with the width, in a new folder."
    ]
