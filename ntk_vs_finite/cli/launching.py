"""Sets JAX up for the command: its platforms, the job that it joins, and its compilation cache.

These are global settings, so the Python API leaves them to the program that calls it.
"""

import logging
import os
import sys
import time
from typing import NoReturn

from ntk_vs_finite.cli.flags import Command
from ntk_vs_finite.errors import UserError, first_line
from ntk_vs_finite.runtime import job

log = logging.getLogger(__name__)

_leads_others = False


def start_jax(command: Command) -> None:
    """Starts JAX, in the distributed job that the flags name if they name one.

    Raises:
      UserError: If the job cannot be joined, or the machine lacks the requested device.
    """
    global _leads_others
    import jax

    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):  # The closed form needs the host too.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:  # Tracebacks slow down tracing.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    _join_job(command)
    job.check_devices()
    _cache_compilations()
    _leads_others = job.size() > 1 and job.is_leader()
    if _leads_others:
        log.info("A job of %d processes, with %d devices.", job.size(), jax.device_count())


def in_a_job() -> bool:
    """Returns whether this process has joined a distributed job, without importing JAX to ask."""
    jax = sys.modules.get("jax")
    return jax is not None and jax.distributed.is_initialized()


def abandon_job(status: int) -> NoReturn:
    """Exits at once with that status. An orderly exit would wait for the job's other processes."""
    if _leads_others:
        time.sleep(2)  # JAX aborts the others once the first has gone. Let them end on their own.
    os._exit(status)


def _join_job(command: Command) -> None:
    import jax

    count, index = command.num_processes, command.process_id
    job_flags = (command.coordinator, count, index)
    if not command.joins_job:
        return
    if not command.distributed and None in job_flags:
        raise UserError(
            "--coordinator, --num_processes and --process_id go together. Give all three."
        )
    if count is not None and index is not None and index >= count:
        raise UserError(f"--process_id must be below --num_processes, which is {count}.")
    # JAX's preemption service would swallow SIGTERM, and the process would go on running.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            *job_flags,
            cluster_detection_method=None if command.distributed else "deactivate",
            heartbeat_timeout_seconds=60,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Could not join the job: {first_line(error)}.") from None


def _cache_compilations() -> None:
    """Keeps compiled programs between runs, unless JAX's own variables choose a cache.

    GPUs of several processes get no cache. They autotune a program together as they compile it, so
    a process that found it in its cache would leave the others waiting.
    """
    import jax

    tuned_together = job.size() > 1 and jax.default_backend() == "gpu"
    if tuned_together or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    jax.config.update("jax_compilation_cache_dir", os.path.join(home, "ntk-vs-finite"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
