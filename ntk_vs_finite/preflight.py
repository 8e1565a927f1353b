"""Refuses a run that cannot work, before anything is written.

Each side is imported only by a run that has it.
"""

from ntk_vs_finite import config, job
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError


def check_task(settings: config.Settings, data: Dataset) -> None:
    """The network and the objective must suit the data."""
    if settings.model.convolves and data.train.x.ndim != 4:
        raise UserError(
            f"A convolution needs images, and {data.name} is a table. Use model.kind=mlp."
        )
    if settings.finite.objective == "cross_entropy" and not data.classes:
        raise UserError(
            "finite.objective=cross_entropy needs classes. Set data.task=classification."
        )


def check_analysis(settings: config.Settings, data: Dataset) -> None:
    """The closed form must fit on the first process, which solves it."""
    if settings.closed_form:
        from ntk_vs_finite.infinite import memory

        job.on_first(lambda: memory.check_closed_form(settings.model, data))


def check_kernels(settings: config.Settings, data: Dataset) -> None:
    """Each kernel must stay within float64's range."""
    if settings.closed_form:
        from ntk_vs_finite.infinite import kernels

        def check() -> None:
            for variance in settings.model.weight_variances:
                kernels.Limit(settings.model, variance).check_range(data.train.x)

        job.on_first(check)


def check_training(settings: config.Settings, data: Dataset) -> dict[float, float]:
    """The networks must fit, and their steps be stable. Returns each weight variance's λmax."""
    if not settings.finite.widths:
        return {}
    from ntk_vs_finite.finite import sweep

    sweep.check_memory(settings, data)
    curvatures = job.on_first(lambda: _curvatures(settings, data))
    sweep.check_schedules(settings, curvatures)
    return curvatures


def _curvatures(settings: config.Settings, data: Dataset) -> dict[float, float]:
    if not settings.closed_form:
        return {}
    from ntk_vs_finite.infinite import kernels, memory, spectrum

    memory.check_kernel(data)
    x = data.canonical().train.x
    return {
        variance: spectrum.largest_eigenvalue(kernels.Limit(settings.model, variance), x)
        for variance in settings.model.weight_variances
    }
