"""TFRecord files, for which tensorflow-datasets has no reader but TensorFlow.

A record is its length in 8 bytes, a checksum of those in 4, its contents, and a checksum of the
contents in 4. Numbers are little-endian.
"""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import google_crc32c

HEADER = struct.Struct("<8sI")
FOOTER = struct.Struct("<I")


class Place(NamedTuple):
    """Where a record's contents lie."""

    shard: Path
    start: int
    length: int


class Records:
    """The records of several files, by their index. Damage raises `ValueError`."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._places = [place for shard in shards for place in _places(shard)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitems__(self, rows: Sequence[int]) -> list[bytes]:
        return [_contents(self._places[row]) for row in rows]


def _places(shard: Path) -> list[Place]:
    places, size = [], shard.stat().st_size
    with shard.open("rb") as file:
        while header := file.read(HEADER.size):
            if len(header) < HEADER.size:
                raise ValueError(f"{shard.name} ends inside a record")
            length_bytes, checksum = HEADER.unpack(header)
            length = int.from_bytes(_verified(length_bytes, checksum, shard), "little")
            places.append(Place(shard, file.tell(), length))
            if file.seek(length + FOOTER.size, os.SEEK_CUR) > size:
                raise ValueError(f"{shard.name} ends inside a record")
    return places


def _contents(place: Place) -> bytes:
    with place.shard.open("rb") as file:
        file.seek(place.start)
        contents = file.read(place.length)
        [checksum] = FOOTER.unpack(file.read(FOOTER.size))
    return _verified(contents, checksum, place.shard)


def _verified(data: bytes, checksum: int, shard: Path) -> bytes:
    """The checksum is CRC-32C, rotated right by 15 bits, plus a constant."""
    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32 != checksum:
        raise ValueError(f"a checksum in {shard.name} is wrong")
    return data
