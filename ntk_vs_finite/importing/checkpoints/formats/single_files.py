"""The checkpoint formats that are one file: Flax's msgpack, safetensors and NumPy's `.npz`."""

import re

import jax.numpy as jnp
import numpy as np
import safetensors
from etils import epath
from flax import serialization

from ntk_vs_finite.importing.checkpoints.errors import Misfit
from ntk_vs_finite.importing.checkpoints.formats.base import Format, LoadedTensors, SavedTensors

_ZIP = b"PK\x03\x04"
_NEVER_UNPICKLED = "It is never unpickled, since that could run any code."
_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}


class Msgpack(Format):
    """What `flax.serialization.to_bytes` writes, of a `TrainState` or any other tree."""

    def recognizes(self, head: bytes | None) -> bool:
        return re.match(rb"[\x81-\x8f\xde\xdf]", head or b"") is not None  # A map with entries.

    def open(self, path: epath.Path) -> SavedTensors:
        return LoadedTensors(serialization.msgpack_restore(path.read_bytes()))


class Safetensors(Format):
    """A flat `.safetensors` file."""

    def recognizes(self, head: bytes | None) -> bool:
        return head is not None and head[4:9] == b"\0\0\0\0{"  # The length of a header, in JSON.

    def open(self, path: epath.Path) -> SavedTensors:
        # `safetensors.numpy.load` has no bfloat16, so the types are looked up here.
        arrays = {}
        for name, tensor in safetensors.deserialize(path.read_bytes()):
            if dtype := re.fullmatch(r"(F|BF|I|U)(\d+)", tensor["dtype"]):
                flat = np.frombuffer(tensor["data"], _SAFETENSORS_KINDS[dtype[1]] + dtype[2])
                arrays[name] = flat.reshape(tensor["shape"])
        return LoadedTensors(arrays)


class Npz(Format):
    """What `numpy.savez` writes, with one array for each tensor."""

    def recognizes(self, head: bytes | None) -> bool:
        return head is not None and head.startswith(_ZIP)

    def open(self, path: epath.Path) -> SavedTensors:
        arrays, pickled = {}, []
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            for name in saved:
                try:
                    arrays[name] = np.asarray(saved[name])
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    pickled.append(name)
        if pickled and not any(array.ndim > 1 for array in arrays.values()):
            raise Misfit(
                f"{path} holds {pickled[0]} as a pickle, which is what numpy.savez makes of a "
                f"nested dict. {_NEVER_UNPICKLED} Save one array for each tensor, as with "
                "numpy.savez(path, **flax.traverse_util.flatten_dict(params, sep='/'))."
            )
        # NumPy knows no bfloat16, and saves it as pairs of plain bytes.
        return LoadedTensors(
            {k: a.view(jnp.bfloat16) if a.dtype == "V2" else a for k, a in arrays.items()}
        )


class Pickle(Format):
    """A pickle, or what `torch.save` writes. It is recognised only to be refused by name."""

    def recognizes(self, head: bytes | None) -> bool:
        return re.match(rb"(?s)\x80[\x02-\x05]|PK\x03\x04.*data\.pkl", head or b"") is not None

    def open(self, path: epath.Path) -> SavedTensors:
        raise Misfit(
            f"{path} is a pickle, as the files of torch.save are. {_NEVER_UNPICKLED} Load it in a "
            "function of your own and pass that as predict=, or save with Orbax or safetensors."
        )
