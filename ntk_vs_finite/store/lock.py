"""Keeps a second job out of a run's folder.

On a disk the system does that. A bucket has no locks, so there each job writes a claim of its own
and then lists the others: of two jobs, at least the later one sees both. A claim is renewed for as
long as its job lives, and one that has not been for `LEASE_SECONDS` is removed.
"""

import contextlib
import logging
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket, renewal

log = logging.getLogger(__name__)

LEASE_SECONDS = 60
_claims: dict[epath.Path, epath.Path] = {}  # This process's claim on each folder that it holds.


class _InUseError(UserError):
    """Another job holds the folder."""


@contextlib.contextmanager
def holding(folder: epath.Path, wait_seconds: float = 0) -> Iterator[None]:
    """Holds the folder for this job, waiting up to `wait_seconds` for another job to release it."""
    acquire = _in_bucket if bucket.holds(folder) else _on_disk
    deadline = time.monotonic() + wait_seconds
    with contextlib.ExitStack() as held:
        while True:
            try:
                held.enter_context(acquire(folder))
                break
            except _InUseError:
                if time.monotonic() >= deadline:
                    raise
                # Jobs that refused each other must not all try again at the same moment.
                time.sleep(random.SystemRandom().uniform(0.02, 0.2))
        yield


def confirm(path: epath.Path) -> None:
    """Before writing `path`: a job that was cut off for a while may have lost its folder."""
    for folder, claim in list(_claims.items()):
        if path.is_relative_to(folder) and not claim.exists() and _claims.get(folder) == claim:
            raise UserError(
                f"Another job has taken over {folder}, since this one was silent for "
                f"{LEASE_SECONDS} s. This one stops, and writes nothing more."
            )


def _in_use(folder: epath.Path) -> UserError:
    return _InUseError(f"{folder} is in use by another job. Wait for it, or use another --workdir.")


@contextlib.contextmanager
def _on_disk(folder: epath.Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(os.fspath(folder / ".lock")).acquire(timeout=0)
    except filelock.Timeout:
        raise _in_use(folder) from None
    with lock:
        yield


@contextlib.contextmanager
def _in_bucket(folder: epath.Path) -> Iterator[None]:
    mine = folder / ".claims" / uuid.uuid4().hex
    with contextlib.ExitStack() as held:
        with bucket.explaining_errors(folder):
            renewal.write(mine)
            held.enter_context(_renewed(mine))
            for other in list(mine.parent.iterdir()):
                if other.name != mine.name and _is_alive(other, mine):
                    raise _in_use(folder)
        _claims[folder] = mine
        held.callback(_claims.pop, folder)
        yield


@contextlib.contextmanager
def _renewed(claim: epath.Path) -> Iterator[None]:
    command = [sys.executable, "-P", renewal.__file__, os.fspath(claim)]
    env = os.environ | {"EPATH_USE_TF": "false"}  # It must use gcsfs, as this process does.
    # In a session of its own, it outlives Ctrl-C for long enough to remove the claim.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=env, start_new_session=True):
        yield


def _is_alive(other: epath.Path, mine: epath.Path) -> bool:
    """Watches a claim until it is renewed, released or, by the bucket's clock, out of date."""
    try:
        seen = other.read_bytes()
        left = LEASE_SECONDS - (mine.stat().mtime - other.stat().mtime)
        if left > 0:
            log.info("Waiting up to %d s to see if the job that holds the folder lives.", left)
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(1)
            if other.read_bytes() != seen:
                return True
        other.unlink()
    except FileNotFoundError:
        return other.exists()  # A claim that is renewed while it is read also seems to be missing.
    return False
