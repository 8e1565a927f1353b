"""A run from start to finish: config → data → the two sides → table → report.

Each stage imports its libraries when it starts, so that no mode waits for one that it does not use.
"""

import contextlib
import importlib.metadata
import logging
import platform
from typing import Any

from ntk_vs_finite import config
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import growth
from ntk_vs_finite.store.folder import Folder, Summary

log = logging.getLogger(__name__)

MODES = ("all", "train", "analyze", "report")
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
    curvatures: dict[float, float] = {}
    leads, trains = _process() == 0 if mode != "report" else True, mode in ("all", "train")
    if mode != "report" or data is not None:
        data = _agreed_data(folder, data)
    if mode != "report" and data is not None:
        ordered = data.canonical()
        curvatures = _check(settings, ordered, trains)
        if trains and callable(settings.model.module):
            from ntk_vs_finite.analysis import recorded

            recorded.check_module(settings, ordered, folder)

    with folder.locked() if leads else contextlib.nullcontext():
        if leads and folder.holds_run():  # Again, now that no other job can change the folder.
            growth.check_settings(folder, settings)
        if leads and trains and data is not None:
            folder.write_header(settings, Summary.of(data), _machine())
            if not folder.has_data():
                folder.write_data(data)
        if trains and settings.finite.widths:
            from ntk_vs_finite.finite import sweep

            sweep.train(settings, ordered, folder, curvatures)
        if not leads:
            return None
        if mode == "train":
            return f"Trained. For the report: --workdir={folder.path} --mode=analyze"
        if mode != "report":
            _analyze(settings, ordered, folder)

        from ntk_vs_finite import report

        return report.write(settings, folder)


def load_data(
    settings: config.Settings, folder: Folder, starts: bool, train: Any = None, test: Any = None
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
    if data is not None and not (folder.has_data() or folder.has_checkpoints()):
        return data
    saved = folder.data()
    if data is not None:
        growth.check_data(folder, saved, data)
    return saved


def _check(settings: config.Settings, data: Dataset, trains: bool) -> dict[float, float]:
    """Refuses what cannot work, before anything is written. Returns each weight variance's λmax."""
    model, finite = settings.model, settings.finite
    if model.convolves and data.train.x.ndim != 4:
        raise UserError(
            f"A convolution needs images, and {data.name} is a table. Use model.kind=mlp."
        )
    if finite.objective == "cross_entropy" and not data.classes:
        raise UserError(
            "finite.objective=cross_entropy needs classes. Set data.task=classification."
        )

    limits = []
    if settings.closed_form:
        from ntk_vs_finite.infinite import kernels, memory, spectrum

        memory.check(model, data)
        limits = [kernels.Limit(model, variance) for variance in model.weight_variances]
    for limit in limits:
        limit.check_range(data.train.x)
    if not (trains and finite.widths):
        return {}

    from ntk_vs_finite.finite import sweep

    sweep.check_memory(settings, data)
    curvatures = {x.weight_variance: spectrum.largest_eigenvalue(x, data.train.x) for x in limits}
    sweep.check_schedules(settings, curvatures)
    return curvatures


def _analyze(settings: config.Settings, data: Dataset, folder: Folder) -> None:
    from ntk_vs_finite.analysis import table

    results, notes = table.build(settings, data, folder)
    folder.write_results(results, notes)


def _process() -> int:
    import jax

    return jax.process_index()


def _machine() -> dict[str, Any]:
    import jax

    return {
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
    }
