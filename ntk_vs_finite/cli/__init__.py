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

from ntk_vs_finite import config, configs, version
from ntk_vs_finite.cli import flags, launching
from ntk_vs_finite.errors import Terminated, UserError, explaining_disk_errors
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store import bucket, provenance
from ntk_vs_finite.store.folder import SWEEP_HEADER, Folder

log = logging.getLogger("ntk_vs_finite")


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the command, and exits with a short message if it cannot finish.

    The exit status is 1 for a user's mistake, 130 after Ctrl-C and 143 after SIGTERM.

    Args:
      argv: The program's name and its arguments. By default, `sys.argv`.
    """
    _log_to_terminal()
    _collect_garbage_rarely()
    argv = sys.argv if argv is None else argv
    try:
        with provenance.command_line(argv[1:]):
            _run(*flags.parse(argv))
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


def _run(command_line: flags.Command, overrides: dict[str, object]) -> None:
    if command_line.help or command_line.helpfull:
        print(flags.usage())
        if command_line.helpfull:
            print(f"\n{flags.keys()}")
        return
    if command_line.version:
        print(version.describe(version.__version__, version.commit()))
        return
    if command_line.mode == config.IMPORT_MODE or command_line.checkpoints or command_line.item:
        _import(command_line, overrides)
        return
    with explaining_disk_errors():
        resumes_sweep = (
            command_line.config is None
            and command_line.workdir
            and _holds_sweep(command_line.workdir)
        )
        (_sweep if command_line.sweep or resumes_sweep else _one_run)(command_line, overrides)


def _one_run(command_line: flags.Command, overrides: dict[str, object]) -> None:
    # Imported late, so that --help does not wait for JAX.
    from ntk_vs_finite import experiment
    from ntk_vs_finite.plan import Plan

    settings, folder = _settings_and_folder(command_line, overrides)
    plan = Plan.from_config(settings, folder.rules())
    if command_line.mode != "report":
        launching.start_jax(command_line)
        if not job.is_leader():
            log.setLevel(logging.WARNING)
    starts = command_line.mode in config.STARTING_MODES and command_line.config is not None
    data = experiment.load_data(plan, folder, starts)
    if closing := experiment.execute(plan, folder, command_line.mode, data):
        print(closing)


def _import(command_line: flags.Command, overrides: dict[str, object]) -> None:
    if command_line.mode != config.IMPORT_MODE or not command_line.checkpoints:
        raise UserError(
            "To analyse your own checkpoints, give both --mode=import and --checkpoints=PATTERN, "
            "with a pattern such as 'ckpt/w{width}/seed{member}/{step}'."
        )
    if command_line.sweep:
        raise UserError(
            "--sweep cannot be used with --mode=import, since a sweep trains its own networks. "
            "Import the checkpoints of each setting into a --workdir of their own."
        )
    if command_line.joins_job:
        raise UserError("--mode=import runs in one process. Leave out the flags of a job.")
    from ntk_vs_finite.importing.checkpoints import importer
    from ntk_vs_finite.importing.checkpoints.request import Request

    with explaining_disk_errors():
        settings, folder = _settings_and_folder(command_line, overrides)
    launching.start_jax(command_line)
    request = Request(command_line.checkpoints, item=command_line.item)
    print(importer.execute(settings, folder, request)[1])


def _holds_sweep(workdir: str) -> bool:
    path = Folder.at(workdir).path
    with bucket.explaining_errors(path):
        return (path / SWEEP_HEADER).exists()


def _sweep(command_line: flags.Command, overrides: dict[str, object]) -> None:
    from ntk_vs_finite.sweeps import command, running
    from ntk_vs_finite.sweeps.folder import SweepFolder

    if command_line.joins_job:
        raise UserError(running.NO_JOBS)
    over = command.read(command_line.sweep)
    launching.start_jax(command_line)
    if command_line.config is None and command_line.workdir:
        command.resume(overrides, over, SweepFolder.at(command_line.workdir), command_line.mode)
    else:
        settings, folder = _settings_and_folder(command_line, overrides)
        command.start(settings, over, SweepFolder(folder.path), command_line.mode)


def _settings_and_folder(
    command_line: flags.Command, overrides: dict[str, object]
) -> tuple[config.Settings, Folder]:
    """Returns the settings of `--config`, or else those of the folder, with the overrides."""
    if command_line.config is None:
        if not command_line.workdir:
            raise UserError(
                "Give --config to start a run, or --workdir to go on with one. See --help."
            )
        folder = Folder.at(command_line.workdir)
        return config.override(folder.settings(), overrides), folder
    # The file runs before the folder is read, since it may register an activation that both name.
    settings = config.parse(configs.get_config(command_line.config), overrides)
    source, _, variant = command_line.config.partition(":")
    default_name = "-".join(filter(None, [pathlib.Path(source).stem, variant]))
    return settings, Folder.at(command_line.workdir or f"runs/{default_name}")


def _collect_garbage_rarely() -> None:
    """Makes full collections rare, since each walks all of JAX and pandas and frees little."""
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _log_to_terminal() -> None:
    for level, template in (
        (logging.INFO, "%(message)s"),
        (logging.WARNING, "Warning: %(message)s"),
    ):
        handler = logging.StreamHandler(DummyTqdmFile(sys.stderr))  # Prints above progress bars.
        handler.setFormatter(logging.Formatter(template))
        handler.addFilter(functools.partial(_is_at, level))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs every save there.
    sys.unraisablehook = _unless_abandoned_io


def _is_at(level: int, record: logging.LogRecord) -> bool:
    return record.levelno == level


def _unless_abandoned_io(unraisable: "sys.UnraisableHookArgs") -> None:
    """Reports an unraisable error, unless it is a write that outlived a failed Orbax save."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _end(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if launching.in_a_job():
        launching.abandon_job(status)
    sys.exit(status)
