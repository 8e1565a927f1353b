"""Records what made a run, so that its numbers can be cited and reproduced."""

import contextlib
import contextvars
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ntk_vs_finite import version

_ARGUMENTS: contextvars.ContextVar[Sequence[str]] = contextvars.ContextVar("arguments")


class JobRecord(NamedTuple):
    """One job that trained a run.

    Attributes:
      release: The package's version and commit, in words.
      command: Its command line, or None if its release recorded none.
    """

    release: str
    command: str | None


@contextlib.contextmanager
def command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Returns a context in which `command` is the `ntk-vs-finite` command with these arguments."""
    token = _ARGUMENTS.set([version.NAME, *arguments])
    try:
        yield
    finally:
        _ARGUMENTS.reset(token)


def command() -> str:
    """Returns this job's command line, quoted for a POSIX shell.

    Of a program that calls the Python API, only the name is recorded. Its own arguments may hold a
    password, and reports get shared.
    """
    words = _ARGUMENTS.get(["python", *filter(None, map(os.path.basename, sys.argv[:1]))])
    return os.fsencode(shlex.join(words)).decode(errors="backslashreplace")


def jobs(header: Mapping[str, Any]) -> list[JobRecord]:
    """Returns the distinct jobs that a run's `config.json` records, earliest first."""
    records = []
    for job in [*header.get("earlier_jobs", []), header]:
        release = "a release that recorded no version"
        if number := job["versions"].get(version.NAME):
            release = version.describe(number, job.get("commit"))
        records.append(JobRecord(release, job.get("command")))
    return list(dict.fromkeys(records))
