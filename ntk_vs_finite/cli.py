"""The `ntk-vs-finite` command."""

import atexit
import gc
import logging
import os
import pathlib
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from ntk_vs_finite import config, configs, experiment, flags
from ntk_vs_finite.errors import Terminated, UserError, explaining_disk_errors
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger("ntk_vs_finite")


def main(argv: Sequence[str] | None = None) -> None:
    _log_to_terminal()
    _collect_garbage_rarely()
    in_a_job = False
    try:
        given, overrides = flags.parse(sys.argv if argv is None else argv)
        if given.help or given.helpfull:
            print(flags.usage() + f"\n\n{flags.keys()}" * given.helpfull)
            return
        with explaining_disk_errors():
            settings, folder = _settle(given, overrides)
            if given.mode != "report":
                _cache_compilations()
                in_a_job = _join_job(given)
            starts = given.mode in ("all", "train") and given.config is not None
            data = experiment.load_data(settings, folder, starts)
            if closing := experiment.execute(settings, folder, given.mode, data):
                print(closing)
    except UserError as error:
        _end(f"Error: {error}", 1, in_a_job)
    except KeyboardInterrupt:
        _end("Interrupted. The same command resumes from the last checkpoint.", 130, in_a_job)
    except Terminated:
        _end("Terminated, with all work saved. The same command resumes.", 143, in_a_job)
    except Exception:
        if not in_a_job:
            raise
        cure = "Error: this process failed, or lost another of the job. The same command resumes."
        _end(traceback.format_exc() + cure, 1, in_a_job)


def _settle(given: Any, overrides: dict[str, Any]) -> tuple[config.Settings, Folder]:
    """The settings of `--config` or else of the folder, with the overrides."""
    if given.config is None and not given.workdir:
        raise UserError("Give --config to start a run, or --workdir to go on with one. See --help.")
    source, _, variant = (given.config or "").partition(":")
    named = "-".join(filter(None, [pathlib.Path(source).stem, variant]))
    folder = Folder.at(given.workdir or f"runs/{named}")
    if given.config is None or given.mode in ("analyze", "report"):
        settings = folder.settings()
    if given.config is not None:
        settings = config.parse(configs.get_config(given.config), overrides)
        return settings, folder
    return config.parse(config.to_dict(settings), overrides), folder


def _cache_compilations() -> None:
    """Keeps compiled programs between runs, unless JAX's own variables say otherwise."""
    import jax

    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", os.path.join(home, "ntk-vs-finite"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _collect_garbage_rarely() -> None:
    """A full collection walks all that JAX, pandas and Matplotlib import, and frees none of it."""
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def _join_job(given: Any) -> bool:
    import jax

    place = (given.coordinator, given.num_processes, given.process_id)
    if not given.distributed and place == (None, None, None):
        return False
    if not given.distributed and None in place:
        raise UserError(
            "--coordinator, --num_processes and --process_id go together. Give all three."
        )
    if None not in place and given.process_id >= given.num_processes:
        raise UserError(
            f"--process_id must be below --num_processes, which is {given.num_processes}."
        )
    try:
        jax.distributed.initialize(
            *place,
            cluster_detection_method=None if given.distributed else "deactivate",
            heartbeat_timeout_seconds=60,
            shutdown_timeout_seconds=86_400,  # The others wait while the first process analyses.
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Could not join the job: {str(error).splitlines()[0]}") from None
    if jax.process_index():
        log.setLevel(logging.WARNING)
    return True


def _log_to_terminal() -> None:
    for level, form in ((logging.INFO, "%(message)s"), (logging.WARNING, "Warning: %(message)s")):
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(form))
        handler.addFilter(lambda record, level=level: record.levelno == level)  # type: ignore[misc]
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax narrates every save through it.
    sys.unraisablehook = _unless_abandoned_io


def _unless_abandoned_io(unraisable: Any) -> None:
    """After one array of a checkpoint fails, the others may finish into Orbax's closed loop."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _end(message: str, status: int, in_a_job: bool) -> None:
    print(message, file=sys.stderr, flush=True)
    if in_a_job:
        os._exit(status)  # An orderly exit would wait for processes that are waiting for this one.
    sys.exit(status)
