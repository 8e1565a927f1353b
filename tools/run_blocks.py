"""Runs the manual's commands and code as they are written, and fails if any of them does.

Each page gets a process of its own and an empty temporary folder, where its blocks run from top to
bottom. Its Python blocks share their variables, like the cells of a notebook.
"""

import argparse
import concurrent.futures
import os
import pathlib
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence

from tools.code_blocks import Block, MarkupError, read_blocks

ROOT = pathlib.Path(__file__).resolve().parents[1]


def statement(page: pathlib.Path, block: Block) -> str:
    """Returns a line of Python that carries out a block."""
    if block.mark == "file":
        return f"pathlib.Path({block.argument!r}).write_text({block.code!r}, encoding='utf-8')"
    if block.language == "python":
        code = "\n" * block.line + block.code  # A traceback then shows the page's own lines.
        return f"exec(compile({code!r}, {os.fspath(page.resolve())!r}, 'exec'), variables)"
    command = ["bash", "-e", "-o", "pipefail", "-c", block.code]
    folder = os.fspath(ROOT) if block.mark == "in the clone" else "."
    return f"subprocess.run({command!r}, cwd={folder!r}, check=True)"


def run_page(page: pathlib.Path, blocks: Sequence[Block]) -> subprocess.CompletedProcess[str]:
    """Runs blocks in order, until one fails. The result holds all that they printed."""
    script = ["import pathlib, subprocess", "variables = {'__name__': '__main__'}"]
    for block in blocks:
        script += [f"print({f'--- {page}:{block.line}'!r})", statement(page, block)]
    with tempfile.TemporaryDirectory() as commands, tempfile.TemporaryDirectory() as folder:
        # The package need not be installed: the command is this clone's `launch.py`.
        command = pathlib.Path(commands, "ntk-vs-finite")
        launch = shlex.join([sys.executable, os.fspath(ROOT / "launch.py")])
        command.write_text(f'#!/bin/sh\nexec {launch} "$@"\n')
        command.chmod(0o755)
        path = os.pathsep.join([commands, os.path.dirname(sys.executable), os.environ["PATH"]])
        return subprocess.run(
            [sys.executable, "-u", "-"],
            input="\n".join(script),
            cwd=folder,
            env=os.environ | {"PATH": path, "PYTHONPATH": os.fspath(ROOT), "MPLBACKEND": "agg"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )


def check_page(page: pathlib.Path, marks: Collection[str], show: bool) -> bool:
    """Runs those blocks of a page that have one of `marks`, and prints and returns the outcome."""
    try:
        blocks = read_blocks(page)
    except MarkupError as error:
        print(f"FAILED {error}", flush=True)
        return False
    chosen = [block for block in blocks if block.mark in marks]
    start = time.monotonic()
    result = run_page(page, chosen)
    passed = result.returncode == 0
    output = result.stdout if show or not passed else ""
    counts = f"{len(chosen)} of {len(blocks)} blocks, {time.monotonic() - start:.0f} s"
    print(f"{output}{'ok' if passed else 'FAILED'} {page}: {counts}", flush=True)
    return passed


def main(argv: Sequence[str] | None = None) -> int:
    """Checks the pages that the command line names, and returns the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tools.run_blocks", description=__doc__)
    parser.add_argument("pages", nargs="+", type=pathlib.Path, help="Markdown files")
    parser.add_argument("--slow", action="store_true", help="also run blocks marked 'slow'")
    parser.add_argument("--clone", action="store_true", help="also run those 'in the clone'")
    parser.add_argument("--show", action="store_true", help="print the output of passing pages too")
    parser.add_argument("--jobs", type=int, default=1, help="how many pages to run at once")
    args = parser.parse_args(argv)
    wanted = {"": True, "file": True, "slow": args.slow, "in the clone": args.clone}
    marks = [mark for mark in wanted if wanted[mark]]
    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(lambda page: check_page(page, marks, args.show), args.pages))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
