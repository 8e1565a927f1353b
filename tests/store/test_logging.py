"""What a caller of the Python API sees on the terminal, and finds in the root logger afterwards."""

import logging
import subprocess
import sys

import pytest
from support import KEPT, ROOT, run

from ntk_vs_finite.runtime import root_logger

READ_DAMAGED = """
import gc, pathlib, sys
import jax, numpy as np
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder

arrays = {f"layer_{i}": np.ones((3, 2000), np.float32) for i in range(40)}
state = jax.device_put(arrays)
for name, lost in (("values", "ocdbt.process_0/d/*"), ("index", "manifest.ocdbt")):
    path = Folder.at(sys.argv[1]).path / name
    checkpoints.save(path, arrays)
    max(pathlib.Path(path).glob(lost), key=lambda file: file.stat().st_size).unlink()
    assert checkpoints.restore(path, state, 3) is None
    assert checkpoints.read(path) is None
gc.collect()
"""


def test_a_damaged_checkpoint_prints_one_line(tmp_path):
    command = [sys.executable, "-c", READ_DAMAGED, tmp_path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    lines = ended.stderr.splitlines()
    assert len(lines) == 4, ended.stderr
    assert all(line.startswith("The checkpoint") and "is damaged" in line for line in lines)


def test_a_run_leaves_the_root_logger_without_a_handler(copy):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        run(KEPT, copy, mode="train").member(16)
        assert logging.root.handlers == []


@pytest.mark.parametrize("handlers", [[], [logging.NullHandler()]])
def test_a_warning_is_printed_once_unless_the_caller_handles_it(capsys, handlers):
    log = logging.getLogger("a_library")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(log, "handlers", handlers)
        with root_logger.preserved(), root_logger.preserved():
            log.warning("Careful.")
    assert capsys.readouterr().err == ("" if handlers else "Careful.\n")
