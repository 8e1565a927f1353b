"""Refuses a run that cannot work, before anything is written."""

import itertools

import jax

from ntk_vs_finite import job, values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import memory as device_memory
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.finite.sweep import Curvatures
from ntk_vs_finite.infinite import memory as host_memory
from ntk_vs_finite.infinite import spectrum
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.study import Study


def check_task(study: Study, data: Dataset) -> None:
    """There must be a device, and the network and the objective must suit the data."""
    job.check_devices()
    if study.model.spatial and data.train.x.ndim != 4:
        raise UserError(
            f"A convolution needs images, and {data.name} is a table. Use model.kind=mlp."
        )
    study.recipe.objective.check(data)


def check_analysis(study: Study, data: Dataset) -> None:
    """The limit must fit on the first process, which solves it."""
    if networks := _infinite_networks(study):
        job.on_first(lambda: host_memory.check_closed_form(networks[0].model, data))


def check_kernels(study: Study, data: Dataset) -> None:
    """Each kernel must stay within float64's range."""

    def check() -> None:
        for network in _infinite_networks(study):
            network.check_range(data.train.x)

    job.on_first(check)


def check_training(study: Study, data: Dataset, run: Folder) -> Curvatures:
    """The networks must fit, and their steps be stable."""
    finite, devices = study.settings.finite, Devices.of(jax.devices())
    if not finite.widths:
        return {}
    study.model.check_code()
    study.model.check(finite.widths, data.train.x, study.recipe.objective.outputs(data))
    for width in finite.widths:
        learner = Learner.of(study.model, study.recipe, data, width)
        device_memory.plan(learner, data, devices, finite.memory_gb, 1)

    curvatures = job.on_first(lambda: _curvatures(study, data))
    for (weight_variance, _), curvature in curvatures.items():
        study.step_rule.check(curvature, weight_variance)
    rates = {study.step_rule.rate(curvature) for curvature in curvatures.values()}
    for rate in rates | job.on_first(lambda: _saved_rates(study, run)):
        study.timetable.schedule(rate)
    if not study.timetable.timed:
        study.timetable.schedule(1.0)
    return curvatures


def _saved_rates(study: Study, run: Folder) -> set[float]:
    places = itertools.product(study.weight_variances, study.settings.finite.widths)
    headers = (WidthFolder(run, *place).header() for place in places)
    return {header.learning_rate for header in headers if header}


def _curvatures(study: Study, data: Dataset) -> Curvatures:
    if not study.closed_form:
        return {}
    host_memory.check_kernel(data)
    x = data.canonical().train.x
    found: dict[tuple[float, values.Width], float] = {}
    for network in _infinite_networks(study):
        largest = spectrum.largest_eigenvalue(network, x)
        found |= {(network.weight_variance, w): largest for w in study.settings.finite.widths}
    return found


def _infinite_networks(study: Study) -> list[InfiniteNetwork]:
    model = study.model.analytic
    if model is None or not study.closed_form:
        return []
    model.check_code()
    return [InfiniteNetwork(model, variance) for variance in study.weight_variances]
