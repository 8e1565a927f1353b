"""A run from start to finish: config → data → the two sides → table → report."""

import contextlib
import importlib.metadata
import logging
import platform
from collections.abc import Iterator

import jax
from numpy.typing import ArrayLike

from ntk_vs_finite import config, job, preflight, report
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.analysis import forecast, table
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import grid, identity, restore
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.report import terminal
from ntk_vs_finite.store import growth, record, root_logger
from ntk_vs_finite.store.folder import Folder, Summary
from ntk_vs_finite.store.kept import Shelf
from ntk_vs_finite.store.widths import as_trained
from ntk_vs_finite.study import Study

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
def execute(study: Study, folder: Folder, mode: str, data: Dataset | None) -> str | None:
    """Runs the stages of `mode`. `data` is None to use what the folder holds.

    Returns the closing lines for the terminal, or None on a process that does not write.
    """
    if study.recorded and mode in ("all", "train"):
        raise UserError(_RECORDED)
    return _MODES[mode](study, folder, data)


def _all(study: Study, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(study, data)
    study = preflight.check_code(study, data, folder)
    preflight.check_analysis(study, data)
    preflight.check_kernels(study, data)
    curvatures = preflight.check_training(study, data, folder)
    with _claimed(study, folder, data) as data:
        _begin(study, folder, data)
        _train(study, folder, data, curvatures)
        _analyze(study, folder, data)
        return _report(study, folder)


def _train_only(study: Study, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(study, data)
    study = preflight.check_code(study, data, folder)
    preflight.check_kernels(study, data)
    curvatures = preflight.check_training(study, data, folder)
    with _claimed(study, folder, data) as data:
        _begin(study, folder, data)
        _train(study, folder, data, curvatures)
    closing = f"Trained. For the report: --workdir={folder.path} --mode=analyze"
    return closing if job.leads() else None


def _analyze_only(study: Study, folder: Folder, given: Dataset | None) -> str | None:
    study, data = as_trained(study, folder), _agreed_data(folder, given)
    preflight.check_task(study, data)
    preflight.check_analysis(study, data)
    preflight.check_kernels(study, data)
    with _claimed(study, folder, data) as data:
        growth.check_same_members(folder, study)
        _analyze(study, folder, data)
        return _report(study, folder)


def _report_only(study: Study, folder: Folder, given: Dataset | None) -> str:
    """Needs only the table, so it joins no job."""
    with folder.locked():
        growth.check_settings(folder, study)
        growth.check_same_members(folder, study)
        if given is not None:
            _agreed_data(folder, given)
        return report.write(as_trained(study, folder), folder)


def _forecast_only(study: Study, folder: Folder, given: Dataset | None) -> str | None:
    forecast.check(study)
    data = _agreed_data(folder, given)
    preflight.check_task(study, data)
    job.on_first(lambda: forecast.check_size(study, data))
    preflight.check_kernels(study, data)
    with _claimed(study, folder, data) as data:
        if not job.on_first(folder.has_checkpoints):  # A trained run stays as it is.
            _begin(study, folder, data)
        closing = job.on_first(lambda: _forecast(study, folder, data))
    return closing if job.leads() else None


_MODES = {
    "all": _all,
    "train": _train_only,
    "analyze": _analyze_only,
    "report": _report_only,
    "forecast": _forecast_only,
}


@root_logger.preserved()
def load_data(
    study: Study,
    folder: Folder,
    starts: bool,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
) -> Dataset | None:
    """Reads the data, once the settings are known to suit the folder. None if its copy will do.

    A command that `starts` or resumes training from a config reads the source again, to see that
    it has not changed. So does any command that names another source.
    """
    if study.recorded and starts:
        raise UserError(_RECORDED)
    for notice in config.limits.slow_notices(config.by_key(study.settings)):
        log.info(notice)
    if folder.holds_run() or not starts:
        growth.check_settings(folder, study)
        old, new = folder.settings().data, study.settings.data
        same_paths = (old.path, old.test_path) == (new.path, new.test_path)
        same_source = same_paths and train is None and test is None
        # NumPy may draw other numbers in another version, so generated data is made only once.
        rereads = starts and new.name not in (*data_lib.GENERATED, ARRAYS)
        if same_source and not rereads and (folder.has_data() or not starts):
            return None
    if study.settings.data.name == ARRAYS and train is None:
        raise UserError("This config's data are arrays in memory. Pass them as train=(x, y).")
    data = data_lib.load(study.settings.data, train, test)
    for note in data.notes:
        log.warning(note)
    return data


def _agreed_data(folder: Folder, data: Dataset | None) -> Dataset:
    """The folder's copy, which `data` must match, or `data` itself while there is none."""
    if data is not None and not (folder.has_data() or folder.has_checkpoints()):
        return data
    saved = folder.data()
    if data is not None:
        growth.check_data(folder, saved, data)
    return saved


@contextlib.contextmanager
def _claimed(study: Study, folder: Folder, data: Dataset) -> Iterator[Dataset]:
    """Holds the folder for this job, and gives the data that goes with it.

    Another job may have written there since the first look, so all is compared under the lock.
    """
    with contextlib.ExitStack() as held:
        job.on_first(lambda: held.enter_context(folder.locked()))
        if job.on_first(folder.holds_run):
            growth.check_settings(folder, study)
            data = _agreed_data(folder, data)
        job.on_first(lambda: identity.check(study, data.canonical(), folder))
        yield data


def _begin(study: Study, folder: Folder, data: Dataset) -> None:
    def write() -> None:
        growth.keep_groups(folder, study)
        folder.write_header(study.settings, study.rules, Summary.of(data), machine())
        if not folder.has_data():
            folder.write_data(data)

    job.on_first(write)


def _train(study: Study, folder: Folder, data: Dataset, curvatures: grid.Curvatures) -> None:
    grid.train(study, data.canonical(), folder, curvatures)
    job.on_first(lambda: record.check_readable(study, folder))


def _analyze(study: Study, folder: Folder, data: Dataset) -> None:
    def write() -> None:
        ordered = data.canonical()
        remeasure = restore.Restorer(study, ordered).measure
        try:
            found = table.build(as_trained(study, folder), ordered, folder, remeasure)
        finally:
            solvers.release()
        folder.write_results(*found)
        Shelf.of(folder, writable=True).unfinished.clear()

    job.on_first(write)
    if forecast.comes_unasked(study, data):
        job.on_first(lambda: _forecast(study, folder, data))


def _forecast(study: Study, folder: Folder, data: Dataset) -> str:
    found = forecast.table(study, data.canonical())
    folder.write_table("forecast", found)
    return terminal.of_forecast(found, study.settings.report.tolerance)


def _report(study: Study, folder: Folder) -> str | None:
    closing = job.on_first(lambda: report.write(as_trained(study, folder), folder))
    return closing if job.leads() else None


def machine() -> dict[str, object]:
    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
    }
