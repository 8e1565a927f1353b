"""A script that renews a job's claim on a bucket, and removes it when the job ends in any way.

It is a process of its own because SciPy's eigensolver stops every thread for minutes, and because
a job that is killed cannot tidy up. It imports nothing of the package, so as to start quickly.

A claim is the small file by which a job locks a run's folder. See `lock.py`.
"""

import contextlib
import signal
import socket
import sys
import threading
import time

from etils import epath
from etils.epath import backend

RENEW_SECONDS = 3


def write(claim: epath.Path) -> None:
    """Writes the claim with the current time, so that other jobs see that it was renewed."""
    claim.write_text(f"{socket.gethostname()} {time.time()}\n")


def _renew_until_job_ends(claim: epath.Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The job may still be saving.
    job = threading.Thread(target=sys.stdin.read)  # Nothing is sent. The pipe closes with the job.
    job.start()
    while job.is_alive():
        with contextlib.suppress(Exception):  # An outage may pass. The job checks before it writes.
            if claim.exists():
                write(claim)
        job.join(RENEW_SECONDS)
    with contextlib.suppress(Exception):  # A claim that is left behind runs out by itself.
        claim.unlink()


if __name__ == "__main__":
    backend.fsspec_backend.fs(sys.argv[1]).dircache.use_listings_cache = False
    _renew_until_job_ends(epath.Path(sys.argv[1]))
