"""A run from start to finish: config → data → the two sides → table → report."""

import contextlib
import importlib.metadata
import logging
import platform
from collections.abc import Iterator

import jax
from numpy.typing import ArrayLike

from ntk_vs_finite import config, preflight, report
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.analysis import forecast, table
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import identity, restore, train_widths
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.report.runs import terminal
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store import compatibility, record, root_logger
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import DataSummary, Folder

log = logging.getLogger(__name__)

ARRAYS = "arrays"  # The data.name of a run on arrays in memory.
_RECORDED = (
    "This run's networks are trained elsewhere, and a Recorder adds them to its folder. For its "
    "table and its report, use --mode=analyze."
)
_LIBRARIES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "neural-tangents",
    "numpy",
    "scipy",
)


@root_logger.preserved()
def execute(plan: Plan, folder: Folder, mode: str, data: Dataset | None) -> str | None:
    """Runs the stages of `mode`. `data` is None to use what the folder holds.

    Returns the closing lines for the terminal, or None on a process that does not write.
    """
    if plan.setup.recorded and mode in ("all", "train"):
        raise UserError(_RECORDED)
    return _MODES[mode](plan, folder, data)


def _all(plan: Plan, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(plan.setup, data)
    plan = plan.observing(preflight.check_code(plan.setup, data, folder))
    preflight.check_analysis(plan.limits, data)
    preflight.check_kernels(plan.limits.problem, data)
    curvatures = preflight.check_training(plan.limits.problem, data, folder)
    with _claimed(plan, folder, data) as data:
        _begin(plan, folder, data)
        _train(plan, folder, data, curvatures)
        _analyze(plan, folder, data)
        return _report(plan, folder)


def _train_only(plan: Plan, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(plan.setup, data)
    plan = plan.observing(preflight.check_code(plan.setup, data, folder))
    preflight.check_kernels(plan.limits.problem, data)
    curvatures = preflight.check_training(plan.limits.problem, data, folder)
    with _claimed(plan, folder, data) as data:
        _begin(plan, folder, data)
        _train(plan, folder, data, curvatures)
    closing = f"Trained. For the report: --workdir={folder.path} --mode=analyze"
    return closing if job.is_leader() else None


def _analyze_only(plan: Plan, folder: Folder, given: Dataset | None) -> str | None:
    plan, data = plan.as_trained(folder), _agreed_data(folder, given)
    preflight.check_task(plan.setup, data)
    preflight.check_analysis(plan.limits, data)
    preflight.check_kernels(plan.limits.problem, data)
    with _claimed(plan, folder, data) as data:
        compatibility.check_same_members(folder, plan.setup)
        _analyze(plan, folder, data)
        return _report(plan, folder)


def _report_only(plan: Plan, folder: Folder, given: Dataset | None) -> str:
    """Needs only the table, so it joins no job."""
    with folder.locked():
        compatibility.check_settings(folder, plan.settings)
        compatibility.check_same_members(folder, plan.setup)
        if given is not None:
            _agreed_data(folder, given)
        return _conclude(plan.as_trained(folder), folder)


def _forecast_only(plan: Plan, folder: Folder, given: Dataset | None) -> str | None:
    forecast.check(plan.limits)
    data = _agreed_data(folder, given)
    preflight.check_task(plan.setup, data)
    job.on_first(lambda: forecast.check_size(plan.setup.model, data))
    preflight.check_kernels(plan.limits.problem, data)
    with _claimed(plan, folder, data) as data:
        if not job.on_first(folder.has_checkpoints):  # A trained run stays as it is.
            _begin(plan, folder, data)
        closing = job.on_first(lambda: _forecast(plan, folder, data))
    return closing if job.is_leader() else None


_MODES = {
    "all": _all,
    "train": _train_only,
    "analyze": _analyze_only,
    "report": _report_only,
    "forecast": _forecast_only,
}


@root_logger.preserved()
def load_data(
    plan: Plan,
    folder: Folder,
    starts: bool,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
) -> Dataset | None:
    """Reads the data, once the settings are known to suit the folder. None if its copy will do.

    A command that `starts` or resumes training from a config reads the source again, to see that
    it has not changed. So does any command that names another source.
    """
    if plan.setup.recorded and starts:
        raise UserError(_RECORDED)
    for notice in config.size_limits.slow_notices(config.by_key(plan.settings)):
        log.info(notice)
    if folder.holds_run() or not starts:
        compatibility.check_settings(folder, plan.settings)
        old, new = folder.settings().data, plan.settings.data
        same_paths = (old.path, old.test_path) == (new.path, new.test_path)
        same_source = same_paths and train is None and test is None
        # NumPy may draw other numbers in another version, so generated data is made only once.
        rereads = starts and new.name not in (*data_lib.GENERATED, ARRAYS)
        if same_source and not rereads and (folder.has_data() or not starts):
            return None
    if plan.settings.data.name == ARRAYS and train is None:
        raise UserError("This config's data are arrays in memory. Pass them as train=(x, y).")
    data = data_lib.load(plan.settings.data, train, test)
    for note in data.notes:
        log.warning(note)
    return data


def _agreed_data(folder: Folder, data: Dataset | None) -> Dataset:
    """The folder's copy, which `data` must match, or `data` itself while there is none."""
    if data is not None and not (folder.has_data() or folder.has_checkpoints()):
        return data
    saved = folder.data()
    if data is not None:
        compatibility.check_data(folder, saved, data)
    return saved


@contextlib.contextmanager
def _claimed(plan: Plan, folder: Folder, data: Dataset) -> Iterator[Dataset]:
    """Holds the folder for this job, and gives the data that goes with it.

    Another job may have written there since the first look, so all is compared under the lock.
    """
    with contextlib.ExitStack() as held:
        job.on_first(lambda: held.enter_context(folder.locked()))
        if job.on_first(folder.holds_run):
            compatibility.check_settings(folder, plan.settings)
            data = _agreed_data(folder, data)
        job.on_first(lambda: identity.check(plan.setup, data.canonical(), folder))
        yield data


def _begin(plan: Plan, folder: Folder, data: Dataset) -> None:
    def write() -> None:
        compatibility.freeze_groups(folder, plan.setup)
        folder.write_header(
            plan.settings, plan.rules, DataSummary.from_dataset(data), environment()
        )
        if not folder.has_data():
            folder.write_data(data)

    job.on_first(write)


def _train(plan: Plan, folder: Folder, data: Dataset, curvatures: train_widths.Curvatures) -> None:
    train_widths.train(plan.setup, data.canonical(), folder, curvatures)
    job.on_first(lambda: record.check_readable(plan.setup, folder))


def _analyze(plan: Plan, folder: Folder, data: Dataset) -> None:
    def write() -> None:
        ordered = data.canonical()
        remeasure = restore.Restorer(plan.setup, ordered).measure
        try:
            found = table.build(plan.limits, ordered, folder, remeasure)
        finally:
            solvers.release()
        folder.write_results(*found)
        DiskCache.in_folder(folder, writable=True).unfinished.clear()

    job.on_first(write)
    if forecast.comes_unasked(plan.limits, data):
        job.on_first(lambda: _forecast(plan, folder, data))


def _forecast(plan: Plan, folder: Folder, data: Dataset) -> str:
    found = forecast.table(plan.limits.problem, data.canonical())
    folder.write_table("forecast", found)
    return terminal.forecast_summary(found, plan.settings.report.tolerance)


def _report(plan: Plan, folder: Folder) -> str | None:
    closing = job.on_first(lambda: _conclude(plan, folder))
    return closing if job.is_leader() else None


def _conclude(plan: Plan, folder: Folder) -> str:
    """Writes the verdicts and then the report. Returns the terminal's last lines."""
    conclusions = Conclusions.read(plan.limits, folder)
    conclusions.write(folder)
    return report.write(conclusions, folder)


def environment() -> dict[str, object]:
    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
    }
