"""A run from start to finish: config → data → the two sides → table → report.

Each stage imports its libraries when it starts, so that no mode waits for one that it does not use.
"""

import contextlib
import importlib.metadata
import logging
import platform
from collections.abc import Iterator

from numpy.typing import ArrayLike

from ntk_vs_finite import config, job, preflight
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import growth
from ntk_vs_finite.store.folder import Folder, Summary

log = logging.getLogger(__name__)

ARRAYS = "arrays"  # The data.name of a run on arrays in memory.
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


def execute(
    settings: config.Settings, folder: Folder, mode: str, data: Dataset | None
) -> str | None:
    """Runs the stages of `mode`. `data` is None to use what the folder holds.

    Returns the closing lines for the terminal, or None on a process that does not write.
    """
    return _MODES[mode](settings, folder, data)


def _all(settings: config.Settings, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(settings, data)
    preflight.check_analysis(settings, data)
    preflight.check_kernels(settings, data)
    curvatures = preflight.check_training(settings, data)
    with _claimed(settings, folder, data) as data:
        _begin(settings, folder, data)
        _train(settings, folder, data, curvatures)
        _analyze(settings, folder, data)
        return _report(settings, folder)


def _train_only(settings: config.Settings, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(settings, data)
    preflight.check_kernels(settings, data)
    curvatures = preflight.check_training(settings, data)
    with _claimed(settings, folder, data) as data:
        _begin(settings, folder, data)
        _train(settings, folder, data, curvatures)
    closing = f"Trained. For the report: --workdir={folder.path} --mode=analyze"
    return closing if job.leads() else None


def _analyze_only(settings: config.Settings, folder: Folder, given: Dataset | None) -> str | None:
    data = _agreed_data(folder, given)
    preflight.check_task(settings, data)
    preflight.check_analysis(settings, data)
    preflight.check_kernels(settings, data)
    with _claimed(settings, folder, data) as data:
        _analyze(settings, folder, data)
        return _report(settings, folder)


def _report_only(settings: config.Settings, folder: Folder, given: Dataset | None) -> str:
    """Needs only the table, so it joins no job and never imports JAX."""
    from ntk_vs_finite import report

    with folder.locked():
        growth.check_settings(folder, settings)
        if given is not None:
            _agreed_data(folder, given)
        return report.write(settings, folder)


_MODES = {"all": _all, "train": _train_only, "analyze": _analyze_only, "report": _report_only}
MODES = tuple(_MODES)


def load_data(
    settings: config.Settings,
    folder: Folder,
    starts: bool,
    train: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
) -> Dataset | None:
    """Reads the data, once the settings are known to suit the folder. None if its copy will do.

    A command that `starts` or resumes training from a config reads the source again, to see that
    it has not changed. So does any command that names another source.
    """
    if folder.holds_run() or not starts:
        growth.check_settings(folder, settings)
        old, new = folder.settings().data, settings.data
        same_paths = (old.path, old.test_path) == (new.path, new.test_path)
        same_source = same_paths and train is None and test is None
        # NumPy may draw other numbers in another version, so generated data is made only once.
        rereads = starts and new.name not in (*data_lib.GENERATED, ARRAYS)
        if same_source and not rereads and (folder.has_data() or not starts):
            return None
    if settings.data.name == ARRAYS and train is None:
        raise UserError("This config's data are arrays in memory. Pass them as train=(x, y).")
    data = data_lib.load(settings.data, train, test)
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
def _claimed(settings: config.Settings, folder: Folder, data: Dataset) -> Iterator[Dataset]:
    """Holds the folder for this job, and gives the data that goes with it.

    Another job may have written there since the first look, so all is compared under the lock.
    """
    with contextlib.ExitStack() as held:
        job.on_first(lambda: held.enter_context(folder.locked()))
        if job.on_first(folder.holds_run):
            growth.check_settings(folder, settings)
            data = _agreed_data(folder, data)
        job.on_first(lambda: _check_module(settings, folder, data))
        yield data


def _check_module(settings: config.Settings, folder: Folder, data: Dataset) -> None:
    if callable(settings.model.module):
        from ntk_vs_finite.analysis import recorded

        recorded.check_module(settings, data.canonical(), folder)


def _begin(settings: config.Settings, folder: Folder, data: Dataset) -> None:
    def write() -> None:
        folder.write_header(settings, Summary.of(data), _machine())
        if not folder.has_data():
            folder.write_data(data)

    job.on_first(write)


def _train(
    settings: config.Settings, folder: Folder, data: Dataset, curvatures: dict[float, float]
) -> None:
    if settings.finite.widths:
        from ntk_vs_finite.finite import sweep

        sweep.train(settings, data.canonical(), folder, curvatures)


def _analyze(settings: config.Settings, folder: Folder, data: Dataset) -> None:
    def write() -> None:
        from ntk_vs_finite.analysis import table

        folder.write_results(*table.build(settings, data.canonical(), folder))

    job.on_first(write)


def _report(settings: config.Settings, folder: Folder) -> str | None:
    def write() -> str:
        from ntk_vs_finite import report

        return report.write(settings, folder)

    closing = job.on_first(write)
    return closing if job.leads() else None


def _machine() -> dict[str, object]:
    import jax

    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
    }
