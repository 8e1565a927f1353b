"""Brings the header of a folder that an earlier release wrote up to the current format.

A header is migrated in memory whenever it is read, so opening a folder never changes it. The
migrated header reaches the disk only when the run grows.
"""

from typing import Any

Header = dict[str, Any]

RUN_FORMAT = 3
SWEEP_FORMAT = 2

# What `Rules` amounted to before they were stored.
_RULES_OF_FORMAT_2 = {
    "scheme_variances": False,
    "cross_entropy_rate_from_kernel": False,
    "path_chords": False,
}


def migrate_run(header: Header) -> Header:
    """Returns the contents of a run's `config.json` in the current format.

    Format 2 only added measurements to format 1, so the headers of the two are alike.
    """
    if header["format_version"] < 3:
        header = header | {"rules": _RULES_OF_FORMAT_2}
    return header | {"format_version": RUN_FORMAT}


def migrate_sweep(header: Header) -> Header:
    """Returns the contents of a `sweep.json` in the current format.

    Runs that join an old sweep follow the rules of the runs that it already has.
    """
    if header["format_version"] < 2:
        header = header | {"rules": _RULES_OF_FORMAT_2}
    return header | {"format_version": SWEEP_FORMAT}
