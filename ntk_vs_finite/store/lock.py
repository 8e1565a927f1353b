"""Keeps a second job out of a run's folder.

On a disk, a file lock does that. A bucket has no locks, so there each job writes a claim, which is
a small file, and then lists the other claims. Of two jobs, at least the later one sees both. A
claim is rewritten for as long as its job lives, and expires `LEASE_SECONDS` after its last write.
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
    """Locks a run's folder against other jobs, waiting up to `wait_seconds` for one to end."""
    acquire = _in_bucket if bucket.holds(folder) else _on_disk
    deadline = time.monotonic() + wait_seconds
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(acquire(folder))
                break
            except _InUseError:
                if time.monotonic() >= deadline:
                    raise
                # Jobs that refused each other must not all try again at the same moment.
                time.sleep(random.SystemRandom().uniform(0.02, 0.2))
        yield


def confirm(path: epath.Path) -> None:
    """Checks that this job still holds the folder in a bucket that `path` lies in, if any.

    Call it before each write. A job that was cut off for a while may have lost its claim.

    Raises:
      UserError: If another job has taken the folder over.
    """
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
    claim = folder / ".claims" / uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        with bucket.explaining_errors(folder):
            renewal.write(claim)
            stack.enter_context(_renewed(claim))
            for other in list(claim.parent.iterdir()):
                if other.name != claim.name and _is_alive(other, claim):
                    raise _in_use(folder)
        _claims[folder] = claim
        stack.callback(_claims.pop, folder)
        yield


@contextlib.contextmanager
def _renewed(claim: epath.Path) -> Iterator[None]:
    """Runs the script that renews the claim, for as long as the context lasts."""
    command = [sys.executable, "-P", renewal.__file__, os.fspath(claim)]
    env = os.environ | {"EPATH_USE_TF": "false"}  # It must use gcsfs, as this process does.
    # In a session of its own, it outlives Ctrl-C for long enough to remove the claim.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=env, start_new_session=True):
        yield


def _is_alive(other: epath.Path, claim: epath.Path) -> bool:
    """Returns whether another job renews its claim before it expires. Removes an expired one."""
    try:
        seen = other.read_bytes()
        seconds_left = LEASE_SECONDS - (claim.stat().mtime - other.stat().mtime)
        if seconds_left > 0:
            log.info(
                "Waiting up to %d s to see whether the job that holds the folder is still running.",
                seconds_left,
            )
        deadline = time.monotonic() + seconds_left
        while time.monotonic() < deadline:
            time.sleep(1)
            if other.read_bytes() != seen:
                return True
        other.unlink()
    except FileNotFoundError:
        return other.exists()  # A claim that is renewed while it is read also seems to be missing.
    return False
