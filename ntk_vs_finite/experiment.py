"""The stages of a run: load the data, check, train, analyse and report.

The command, the Python API, sweeps and imports all call `execute`.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
import itertools
import logging
import platform
from collections.abc import Callable, Iterator

import jax
from numpy.typing import ArrayLike

from ntk_vs_finite import config, preflight, report, token_data, version
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.analysis import forecast
from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.tables import assembly
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import identity, restore, train_widths
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.limits import surveying
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.report.runs import terminal
from ntk_vs_finite.runtime import job, root_logger
from ntk_vs_finite.store import compatibility, provenance, record
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)

ARRAYS = "arrays"  # The data.name of a run on arrays in memory.
_KEEPS_ITS_DATA = (
    "An earlier release began this run and accepted the data, so it goes on with its own copy. "
    "Any change to the data needs a new --workdir."
)
_RECORDED = (
    "This run's networks are trained elsewhere. Add more of them with --mode=import or a Recorder, "
    "as the run was begun. For its tables and its report, use --mode=analyze."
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
    """Runs the stages of one mode. In a distributed job, every process calls it.

    Args:
      plan: What to train, and which limits to compare it with.
      folder: The run's folder.
      mode: One of `config.MODES`.
      data: The result of `load_data`, which is None to use the folder's copy.

    Returns:
      The closing lines for the terminal, or None on any process but the first.

    Raises:
      UserError: If the run cannot work, or does not match the run that the folder holds.
    """
    if plan.setup.recorded and mode in ("all", "train"):
        raise UserError(_RECORDED)
    return _MODES[mode](plan, folder, data)


def _run_stages(
    plan: Plan, folder: Folder, loaded: Dataset | None, *, trains: bool, analyzes: bool
) -> str | None:
    """Trains, or analyses and reports, or does both. Every check comes before the first write."""
    data = _agreed_data(folder, loaded)
    if trains:
        data = _with_text(plan, folder, data)
    plan = plan.with_data(data)
    preflight.check_task(plan.setup, data)
    if trains:
        data = preflight.choose_input_shape(plan.setup, data)
        observed = preflight.check_code(plan.setup, data, folder)
        exponents = preflight.check_scaling(plan.observing(observed).setup, data, folder)
        plan = plan.observing(observed._replace(exponents=exponents))
        if folder.sibling is None:
            preflight.announce_size_limits(plan.limits)
    else:
        plan = plan.as_trained(folder)
    plan = _surveyed(plan, folder, data)
    if analyzes:
        preflight.check_analysis(plan.limits, data)
    preflight.check_kernels(plan.limits.problem, data)
    curvatures = preflight.check_training(plan.limits.problem, data, folder) if trains else {}

    with _locked(plan, folder, data) as data:
        if trains:
            _begin(plan, folder, data)
            job.on_first(lambda: folder.write_exponents(plan.setup.exponents))
            job.on_first(lambda: name_layers(plan.setup, folder, data))
        else:
            compatibility.check_same_members(folder, plan.setup)
        job.on_first(lambda: folder.write_kernel_survey(plan.setup.kernel_survey))
        if trains:
            _train(plan, folder, data, curvatures)
        if analyzes:
            _share_draws(plan, folder, data)
            _analyze(plan, folder, data)
            closing = job.on_first(lambda: _conclude(plan, folder))
        else:
            closing = (
                "Trained. For the tables and the report, run the same command with --mode=analyze."
            )
    return closing if job.is_leader() else None


def _report_only(plan: Plan, folder: Folder, loaded: Dataset | None) -> str:
    """Writes the report from the saved tables, which needs no devices and no distributed job."""
    with folder.locked():
        compatibility.check_settings(folder, plan.settings)
        compatibility.check_same_members(folder, plan.setup)
        if loaded is not None:
            _agreed_data(folder, loaded)
        return _conclude(plan.as_trained(folder), folder)


def _forecast_only(plan: Plan, folder: Folder, loaded: Dataset | None) -> str | None:
    """Predicts the width that the networks would need, without training any."""
    forecast.check(plan.limits)
    data = _agreed_data(folder, loaded)
    plan = plan.with_data(data)
    preflight.check_task(plan.setup, data)
    if plan.limits.problem.may_sample:
        data = preflight.choose_input_shape(plan.setup, data)
        observed = preflight.check_code(plan.setup, data, folder)
        exponents = preflight.check_scaling(plan.observing(observed).setup, data, folder)
        plan = _surveyed(plan.observing(observed._replace(exponents=exponents)), folder, data)
        forecast.check(plan.limits)
    job.on_first(lambda: forecast.check_size(plan.limits.problem, data))
    preflight.check_kernels(plan.limits.problem, data)
    with _locked(plan, folder, data) as data:
        if not job.on_first(folder.has_checkpoints):  # A trained run stays as it is.
            _begin(plan, folder, data)
            job.on_first(lambda: folder.write_kernel_survey(plan.setup.kernel_survey))
        _share_draws(plan, folder, data)
        closing = job.on_first(lambda: _forecast(plan, folder, data))
    return closing if job.is_leader() else None


_MODES: dict[str, Callable[[Plan, Folder, Dataset | None], str | None]] = {
    "all": functools.partial(_run_stages, trains=True, analyzes=True),
    "train": functools.partial(_run_stages, trains=True, analyzes=False),
    "analyze": functools.partial(_run_stages, trains=False, analyzes=True),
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
    """Checks the settings against the folder, and loads the data unless the folder's copy will do.

    Args:
      plan: The run's plan.
      folder: The run's folder, which need not exist yet.
      starts: Whether the command may start or resume training from a config. It then reads the
        source again, so that `execute` can see that it has not changed. So does any command that
        names another source.
      train: `(x, y)` arrays in place of the config's data source.
      test: The same for the test set.

    Returns:
      The data, or None if the folder's copy is to be used.

    Raises:
      UserError: If the settings do not suit the folder, or the data cannot be read.
    """
    if plan.setup.recorded and starts:
        raise UserError(_RECORDED)
    for notice in config.size_limits.slow_notices(config.by_key(plan.settings)):
        log.info(notice)
    has_older_copy = False
    if folder.holds_run() or not starts:
        compatibility.check_settings(folder, plan.settings)
        old, new = folder.settings().data, plan.settings.data
        same_paths = (old.path, old.test_path) == (new.path, new.test_path)
        same_source = same_paths and train is None and test is None
        # NumPy may draw other numbers in another version, so generated data is made only once.
        rereads = starts and new.name not in (*data_lib.GENERATED, ARRAYS)
        if same_source and not rereads and (folder.has_data() or not starts):
            return None
        has_older_copy = same_source and folder.has_data() and plan.rules != config.Rules()
    if plan.settings.data.name == ARRAYS and train is None:
        raise UserError("This config's data are arrays in memory. Pass them as train=(x, y).")
    takes_tokens = token_data.detector(plan.settings, plan.rules)
    try:
        data = data_lib.load(plan.settings.data, train, test, takes_tokens)
    except UserError as error:
        if not has_older_copy:
            raise
        log.warning("%s %s", error, _KEEPS_ITS_DATA)
        return None
    for note in data.notes:
        log.warning(note)
    return data


def _agreed_data(folder: Folder, data: Dataset | None) -> Dataset:
    """Returns the folder's copy of the data, which `data` must match, or `data` if it has none."""
    if data is not None and not (folder.has_data() or folder.has_checkpoints()):
        return data
    saved = folder.data()
    if data is None:
        return saved
    compatibility.check_data(folder, saved, data)
    return dataclasses.replace(saved, corpus=data.corpus)


def _with_text(plan: Plan, folder: Folder, data: Dataset) -> Dataset:
    """Returns next-token data with its whole training text, and with the module's vocabulary."""
    if (source := token_data.reread_corpus(plan.settings.data, data)) is not None:
        data = _agreed_data(folder, source)
    return token_data.with_module_vocabulary(plan.with_data(data).setup, data)


@contextlib.contextmanager
def _locked(plan: Plan, folder: Folder, data: Dataset) -> Iterator[Dataset]:
    """Locks the folder for this job, and yields the data to use.

    Another job may have written there since the checks began, so the settings, the data and the
    user's code are compared with the folder under the lock.
    """
    with contextlib.ExitStack() as stack:
        job.on_first(lambda: stack.enter_context(folder.locked()))
        if job.on_first(folder.holds_run):
            compatibility.check_settings(folder, plan.settings)
            data = _agreed_data(folder, data)
        job.on_first(lambda: identity.check(plan.setup, data.canonical(), folder))
        yield data


def _surveyed(plan: Plan, folder: Folder, data: Dataset) -> Plan:
    """Returns the plan once it is known whether the kernel can be sampled, and warns if not."""
    hopeful = plan.observing(plan.observed._replace(kernel_survey=None))
    if (survey := preflight.survey_kernel(hopeful.limits, data, folder)) is None:
        return hopeful
    plan = plan.observing(plan.observed._replace(kernel_survey=survey))
    if hopeful.limits.problem.may_sample:
        if reason := plan.limits.problem.why_no_kernel:
            log.warning("The limit can only be extrapolated from the trained widths: %s.", reason)
        for note in [] if reason else surveying.notes(survey):
            log.warning(note)
    return plan


def _share_draws(plan: Plan, folder: Folder, data: Dataset) -> None:
    """Lets each process of a job put its share of a sampled limit's draws into the folder.

    Every process has the user's code already, so none of it has to be sent.
    """
    if job.size() == 1:
        return
    problem, cache = plan.limits.problem, DiskCache.in_folder(folder, writable=True)
    ordered, part = data.canonical(), job.Part(jax.process_index(), job.size())
    if problem.kernel and any(limit.uses_solver for limit in plan.limits.chosen):
        grid = itertools.product(plan.setup.weight_variances, plan.setup.finite.widths or (1,))
        for variance, width in grid:  # Widths that share their draws find them in the cache.
            problem.build_kernel(variance, width, cache, ordered).compute_share(part)
    for limit in plan.limits.chosen:
        limit.compute_share(ordered, cache, part)
    job.barrier()


def _begin(plan: Plan, folder: Folder, data: Dataset) -> None:
    """Writes the config and the data into the folder."""

    def write() -> None:
        compatibility.freeze_groups(folder, plan.setup)
        folder.write_header(
            plan.settings, plan.rules, DataSummary.from_dataset(data), environment()
        )
        if not folder.has_data():
            folder.write_data(data)

    job.on_first(write)


def name_layers(setup: TrainingSetup, folder: Folder, data: Dataset) -> None:
    """Saves which arrays of a user's module are taken as its hidden layers, for the report."""
    if setup.finite.widths:
        folder.write_layer_names(setup.model.describe_layers(setup.trial_width, data.train.x))


def _train(plan: Plan, folder: Folder, data: Dataset, curvatures: train_widths.Curvatures) -> None:
    train_widths.train(plan.setup, data.canonical(), folder, curvatures)
    job.on_first(lambda: record.check_readable(plan.setup, folder))


def _analyze(plan: Plan, folder: Folder, data: Dataset) -> None:
    """Writes the tables on the first process, and the forecast too if it is cheap."""

    def write() -> None:
        ordered = data.canonical()
        remeasure = restore.Restorer(plan.setup, ordered).measure
        try:
            tables = assembly.build(plan.limits, ordered, folder, remeasure)
        finally:
            solvers.release()
        folder.write_results(*tables)
        DiskCache.in_folder(folder, writable=True).unfinished.clear()

    job.on_first(write)
    if forecast.is_automatic(plan.limits, data):
        job.on_first(lambda: _forecast(plan, folder, data))


def _forecast(plan: Plan, folder: Folder, data: Dataset) -> str:
    """Writes `forecast.csv`, and returns its summary for the terminal."""
    predicted = forecast.table(
        plan.limits.problem, data.canonical(), DiskCache.in_folder(folder, writable=True)
    )
    folder.write_table("forecast", predicted)
    return terminal.forecast_summary(predicted, plan.settings.report.tolerance)


def _conclude(plan: Plan, folder: Folder) -> str:
    """Writes the verdicts and then the report. Returns the terminal's last lines."""
    conclusions = Conclusions.read(plan.limits, folder)
    conclusions.write(folder)
    folder.write_report_settings(plan.settings.report)
    return report.write(conclusions, folder)


def environment() -> dict[str, object]:
    """Returns what `config.json` records of a job: its command, commit, versions and devices."""
    return {
        "command": provenance.command(),
        "commit": version.commit(),
        "versions": {version.NAME: version.__version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
    }
