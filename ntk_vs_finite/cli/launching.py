"""How the command starts JAX: its platforms, the job that it joins, and its compilation cache.

These are global settings, so a program that calls `run` makes them for itself.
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


def start_jax(given: Command) -> None:
    global _leads_others
    import jax

    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):  # The closed form needs the host too.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:  # They slow the tracing of every step.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    _join_job(given)
    job.check_devices()
    _cache_compilations()
    _leads_others = job.size() > 1 and job.is_leader()
    if _leads_others:
        log.info("A job of %d processes, with %d devices.", job.size(), jax.device_count())


def in_a_job() -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and jax.distributed.is_initialized()


def abandon_job(status: int) -> NoReturn:
    """An orderly exit would wait for processes that may be waiting for this one."""
    if _leads_others:
        time.sleep(2)  # JAX aborts the others once the first has gone. Let them end on their own.
    os._exit(status)


def _join_job(given: Command) -> None:
    import jax

    count, index = given.num_processes, given.process_id
    place = (given.coordinator, count, index)
    if not given.joins_job:
        return
    if not given.distributed and None in place:
        raise UserError(
            "--coordinator, --num_processes and --process_id go together. Give all three."
        )
    if count is not None and index is not None and index >= count:
        raise UserError(f"--process_id must be below --num_processes, which is {count}.")
    # That service takes SIGTERM for itself, and only notes it for those who ask.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            *place,
            cluster_detection_method=None if given.distributed else "deactivate",
            heartbeat_timeout_seconds=60,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Could not join the job: {first_line(error)}.") from None


def _cache_compilations() -> None:
    """Keeps compiled programs between runs, unless JAX's own variables say otherwise.

    Not on the GPUs of several processes. They tune a program together as they compile it, so one
    that found it in a cache which the others lack would leave them waiting.
    """
    import jax

    tuned_together = job.size() > 1 and jax.default_backend() == "gpu"
    if tuned_together or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    jax.config.update("jax_compilation_cache_dir", os.path.join(home, "ntk-vs-finite"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
