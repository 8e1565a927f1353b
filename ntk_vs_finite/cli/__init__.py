"""The `ntk-vs-finite` command."""

import atexit
import functools
import gc
import logging
import pathlib
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from tqdm.contrib import DummyTqdmFile

from ntk_vs_finite import config, configs
from ntk_vs_finite.cli import flags, launching
from ntk_vs_finite.errors import Terminated, UserError, explaining_disk_errors
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store import bucket
from ntk_vs_finite.store.folder import SWEEP_HEADER, Folder

log = logging.getLogger("ntk_vs_finite")


def main(argv: Sequence[str] | None = None) -> None:
    _log_to_terminal()
    _collect_garbage_rarely()
    try:
        _run(*flags.parse(sys.argv if argv is None else argv))
    except UserError as error:
        _end(f"Error: {error}", 1)
    except KeyboardInterrupt:
        _end("Interrupted. The same command resumes from the last checkpoint.", 130)
    except Terminated:
        _end("Terminated, with all work saved. The same command resumes.", 143)
    except Exception:
        if not launching.in_a_job():
            raise
        cure = "Error: this process failed, or lost another of the job. The same command resumes."
        _end(traceback.format_exc() + cure, 1)


def _run(given: flags.Command, overrides: dict[str, object]) -> None:
    if given.help or given.helpfull:
        print(flags.usage())
        if given.helpfull:
            print(f"\n{flags.keys()}")
        return
    with explaining_disk_errors():
        resumes_sweep = given.config is None and given.workdir and _holds_sweep(given.workdir)
        (_sweep if given.sweep or resumes_sweep else _one_run)(given, overrides)


def _one_run(given: flags.Command, overrides: dict[str, object]) -> None:
    # Imported late, so that --help does not wait for JAX.
    from ntk_vs_finite import experiment
    from ntk_vs_finite.plan import Plan

    settings, folder = _settle(given, overrides)
    plan = Plan.from_config(settings, folder.rules())
    if given.mode != "report":
        launching.start_jax(given)
        if not job.is_leader():
            log.setLevel(logging.WARNING)
    starts = given.mode in config.STARTING_MODES and given.config is not None
    data = experiment.load_data(plan, folder, starts)
    if closing := experiment.execute(plan, folder, given.mode, data):
        print(closing)


def _holds_sweep(workdir: str) -> bool:
    path = Folder.at(workdir).path
    with bucket.explaining_errors(path):
        return (path / SWEEP_HEADER).exists()


def _sweep(given: flags.Command, overrides: dict[str, object]) -> None:
    from ntk_vs_finite.sweeps import command, running
    from ntk_vs_finite.sweeps.folder import SweepFolder

    if given.joins_job:
        raise UserError(running.NO_JOBS)
    over = command.read(given.sweep)
    launching.start_jax(given)
    if given.config is None and given.workdir:
        command.go_on(overrides, over, SweepFolder.at(given.workdir), given.mode)
    else:
        settings, folder = _settle(given, overrides)
        command.start(settings, over, SweepFolder(folder.path), given.mode)


def _settle(given: flags.Command, overrides: dict[str, object]) -> tuple[config.Settings, Folder]:
    """The settings of `--config` or else of the folder, with the overrides."""
    if given.config is None:
        if not given.workdir:
            raise UserError(
                "Give --config to start a run, or --workdir to go on with one. See --help."
            )
        folder = Folder.at(given.workdir)
        return config.override(folder.settings(), overrides), folder
    # The file runs before the folder is read, since it may register an activation that both name.
    settings = config.parse(configs.get_config(given.config), overrides)
    source, _, variant = given.config.partition(":")
    named = "-".join(filter(None, [pathlib.Path(source).stem, variant]))
    return settings, Folder.at(given.workdir or f"runs/{named}")


def _collect_garbage_rarely() -> None:
    """A full collection walks all that JAX, pandas and Matplotlib import, and frees none of it."""
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _log_to_terminal() -> None:
    for level, form in ((logging.INFO, "%(message)s"), (logging.WARNING, "Warning: %(message)s")):
        handler = logging.StreamHandler(DummyTqdmFile(sys.stderr))  # It writes above any bars.
        handler.setFormatter(logging.Formatter(form))
        handler.addFilter(functools.partial(_is_at, level))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax narrates every save through it.
    sys.unraisablehook = _unless_abandoned_io


def _is_at(level: int, record: logging.LogRecord) -> bool:
    return record.levelno == level


def _unless_abandoned_io(unraisable: "sys.UnraisableHookArgs") -> None:
    """After one array fails to be saved, the others may finish into Orbax's closed loop."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _end(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if launching.in_a_job():
        launching.abandon_job(status)
    sys.exit(status)
