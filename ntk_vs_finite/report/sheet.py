"""Figures into files, on all cores.

A figure is sent to another process, which imports whatever the figure refers to. So those parts
stand here, apart from `report`, which needs JAX.
"""

import collections
import contextlib
import gc
import io
import os
import pickle
import subprocess
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from subprocess import PIPE
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from ntk_vs_finite.runtime import host

SUFFIXES = ("png", "pdf")
Files = dict[str, bytes]  # By suffix.
Save = Callable[[Figure, dict[Any, Any]], Files]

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
    """Each figure's files. This process draws them all, and any that is free saves the next."""
    style = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}
    style["pdf.fonttype"] = 42  # Journals refuse the default, Type 3.
    style["ps.fonttype"] = 42  # A PDF heeds this too, and would embed its font again for Greek.
    processes = min(host.cores(), len(draws) // _WORTH_A_PROCESS)
    with contextlib.ExitStack() as stack:
        helpers = [stack.enter_context(_helper()) for _ in range(processes - 1)]
        pool = stack.enter_context(futures.ThreadPoolExecutor())
        figures: list[futures.Future[Figure]] = [futures.Future() for _ in draws]
        for figure in figures:
            stack.callback(figure.cancel)  # After an error or Ctrl-C, nobody waits for one,
        stack.callback(figures.clear)  # and nobody takes another.
        waiting = enumerate(figures)

        def work(save: Save) -> dict[int, Files]:
            return {i: save(figure.result(), style) for i, figure in waiting}

        shares = pool.map(work, helpers)
        for figure, draw in zip(figures, draws, strict=True):
            figure.set_result(draw())
        files = collections.ChainMap(work(_save), *shares)
    return [files[i] for i in range(len(draws))]


def _save(figure: Figure, style: dict[Any, Any]) -> Files:
    for text in figure.findobj(Text):  # For a ligature, a PDF would embed its font once more.
        text.set_fontfeatures(["-liga"])
    files = {}
    for suffix in SUFFIXES:
        buffer = io.BytesIO()
        with mpl.rc_context(style):
            figure.savefig(buffer, format=suffix, dpi=_DPI)
        files[suffix] = buffer.getvalue()
    return files


@contextlib.contextmanager
def _helper() -> Iterator[Save]:
    """`_save` in another process. It ends with its pipes, where a pool's would outlive a kill."""
    line = [sys.executable, "-P", "-c", f"import {__name__}; {__name__}._serve()"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with subprocess.Popen(line, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True) as child:

        def save(figure: Figure, style: dict[Any, Any]) -> Files:
            assert child.stdin
            assert child.stdout
            pickle.dump((figure, style), child.stdin)
            child.stdin.flush()
            return pickle.load(child.stdout)

        yield save


def _serve() -> None:
    gc.freeze()  # Or each full collection would walk all that was imported.
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            pickle.dump(_save(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.flush()
