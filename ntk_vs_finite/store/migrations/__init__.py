"""Everything that exists only so that the folders of earlier releases still open and grow.

This module brings headers up to the current format, and `older_tables` checks the tables that were
saved without digests. The rest of the package sees only the current format.

A header is migrated in memory whenever it is read, so opening a folder never changes it. The
migrated header reaches the disk only when the run grows, or is given another tolerance.
"""

import logging
import os
from collections.abc import Iterable
from typing import Any

log = logging.getLogger(__name__)

Header = dict[str, Any]

RUN_FORMAT = 3
SWEEP_FORMAT = 3

# What `Rules` amounted to before they were stored.
_RULES_OF_FORMAT_2 = {
    "scheme_variances": False,
    "cross_entropy_rate_from_kernel": False,
    "path_chords": False,
    "inferred_layers": False,
    "measured_scaling": False,
    "fisher_trace_for_any_objective": False,
    "sampled_kernels": False,
    "uniform_pytorch": False,
    "inferred_tokens": False,
    "any_mode_argument": False,
    "nested_params": False,
}
# The keys that `setup.json` has gained, with what their absence meant.
_LATER_WIDTH_KEYS: Header = {
    "fingerprint": None,
    "optimizer": None,
    "linear": False,
    "memoryless": False,
    "entrywise": False,
    "group_ends": (),
    "modal": False,
    "clock": 1.0,
    "steps": None,
    "path_steps": None,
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
    if header["format_version"] < 3:
        header = header | {"compares_rates": False}
    return header | {"format_version": SWEEP_FORMAT}


def migrate_width(header: Header) -> Header:
    """Returns the contents of a width's `setup.json` with every key of the current format."""
    return {**_LATER_WIDTH_KEYS, **header}


def may_use_train_mode(workdir: os.PathLike, saved_modes: Iterable[bool]) -> bool:
    """Returns whether a module with a training mode, as BatchNorm has, may be trained in it.

    Early releases trained every module in evaluation mode. A run that began so must go on so, or
    its widths could not be compared. A warning then says so.

    Args:
      workdir: The run's folder, for the warning.
      saved_modes: For each width that has begun, whether it was trained in training mode.
    """
    if all(saved_modes):
        return True
    log.warning(
        "%s was begun with the module always in evaluation mode, and goes on so. To train with its "
        "Dropout or BatchNorm active, use a new folder.",
        workdir,
    )
    return False
