"""Figures into files, on all cores.

A figure is sent to another process, which imports whatever the figure refers to. So those parts
stand here, apart from `report`, which needs JAX.
"""

import gc
import io
import os
import pickle
import subprocess
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk_vs_finite import host

SUFFIXES = ("png", "pdf")
Files = dict[str, bytes]  # By suffix.

_DPI = 150
_WORTH_A_PROCESS = 8  # Figures. Starting one costs as much as about four.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Sheet(Figure):
    """A figure of ours. Some of a user's axes may stand in for its last panels.

    Attributes:
      borrowed: Those, each with the number of lines that it had before.
    """

    borrowed: Mapping[Axes, int] = types.MappingProxyType({})


def tick(form: str, value: float, _position: float) -> str:
    return format(value, form).replace("-", "−")


def power_of_ten(value: float, _position: float) -> str:
    if value == 0:
        return "0"
    digits, exponent = f"{value:.5e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if float(digits) == 1 else f"{float(digits):g}·{power}"


def render(draws: Sequence[Callable[[], Figure]]) -> list[Files]:
    """Each figure's files. This process saves the first share, and one helper each other."""
    style = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}
    style["pdf.fonttype"] = 42  # Journals refuse the default, Type 3.
    shares = max(1, min(host.cores(), len(draws) // _WORTH_A_PROCESS))
    own, *others = np.array_split(np.arange(len(draws)), shares)
    with futures.ThreadPoolExecutor(shares) as pool:
        orders = (pickle.dumps(([draws[i]() for i in share], style)) for share in others)
        helpers = pool.map(_elsewhere, orders)
        files = [_save(draws[i](), style) for i in own]
        for helper in helpers:
            sys.stderr.write(helper.stderr.decode(errors="replace"))
            helper.check_returncode()
            files += pickle.loads(helper.stdout)
    return files


def _save(figure: Figure, style: dict[Any, Any]) -> Files:
    files = {}
    for suffix in SUFFIXES:
        buffer = io.BytesIO()
        with mpl.rc_context(style):
            figure.savefig(buffer, format=suffix, dpi=_DPI)
        files[suffix] = buffer.getvalue()
    return files


def _elsewhere(order: bytes) -> subprocess.CompletedProcess[bytes]:
    """Not in a process pool, whose workers would outlive a run that is killed."""
    line = [sys.executable, "-P", "-c", f"import {__name__}; {__name__}._help()"]
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.run(line, input=order, capture_output=True, env=os.environ | paths)


def _help() -> None:
    gc.disable()  # The figures live to the end, so it would free nothing.
    figures, style = pickle.load(sys.stdin.buffer)
    pickle.dump([_save(figure, style) for figure in figures], sys.stdout.buffer)
