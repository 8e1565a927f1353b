"""Reads the checkpoint formats of the JAX ecosystem, each with its own library.

To add a format, subclass `Format` and add it to `FORMATS`. Nothing here unpickles a file, since
that would run whatever code the file holds.
"""

from etils import epath

from ntk_vs_finite.importing.checkpoints.errors import Unreadable
from ntk_vs_finite.importing.checkpoints.formats.base import HEAD_BYTES, Format, SavedTensors
from ntk_vs_finite.importing.checkpoints.formats.orbax_folder import Orbax
from ntk_vs_finite.importing.checkpoints.formats.single_files import (
    Msgpack,
    Npz,
    Pickle,
    Safetensors,
)

# A checkpoint is read by the first of these that recognises it. A safetensors file begins with a
# length, which can look like the start of any other format, so it is tried before them.
FORMATS: tuple[Format, ...] = (Orbax(), Safetensors(), Pickle(), Npz(), Msgpack())


def open_checkpoint(path: epath.Path) -> SavedTensors:
    """Returns the tensors of a checkpoint in any of `FORMATS`, whatever its name ends in.

    Raises:
      Unreadable: If it is in none of them. A damaged one raises whatever its library does.
      Misfit: If it is a pickle.
    """
    head = None
    if not path.is_dir():
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    for candidate in FORMATS:
        if candidate.recognizes(head):
            return candidate.open(path)
    if not head:
        raise Unreadable("is empty, so it is damaged or still being written")
    raise Unreadable("is damaged, or is not in the format of Orbax, msgpack, safetensors or .npz")
