"""Reads TFRecord files, which tensorflow-datasets can read only through TensorFlow.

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


class RecordLocation(NamedTuple):
    """The file that holds a record, and the offset and the length of its contents in bytes."""

    shard: Path
    start: int
    length: int


class TFRecordReader:
    """Gives access by index to the records of several files, taken in order.

    The constructor and `__getitems__` raise `ValueError` if a file is truncated or damaged.
    """

    def __init__(self, shards: Sequence[Path]) -> None:
        self._locations = [location for shard in shards for location in _locate_records(shard)]

    def __len__(self) -> int:
        return len(self._locations)

    def __getitems__(self, rows: Sequence[int]) -> list[bytes]:
        """Returns the contents of the records with those indices."""
        return [_read_record(self._locations[row]) for row in rows]


def _locate_records(shard: Path) -> list[RecordLocation]:
    locations, size = [], shard.stat().st_size
    with shard.open("rb") as file:
        while header := file.read(HEADER.size):
            if len(header) < HEADER.size:
                raise ValueError(f"{shard.name} ends inside a record")
            length_bytes, checksum = HEADER.unpack(header)
            length = int.from_bytes(_verified(length_bytes, checksum, shard), "little")
            locations.append(RecordLocation(shard, file.tell(), length))
            if file.seek(length + FOOTER.size, os.SEEK_CUR) > size:
                raise ValueError(f"{shard.name} ends inside a record")
    return locations


def _read_record(location: RecordLocation) -> bytes:
    with location.shard.open("rb") as file:
        file.seek(location.start)
        contents = file.read(location.length)
        [checksum] = FOOTER.unpack(file.read(FOOTER.size))
    return _verified(contents, checksum, location.shard)


def _verified(data: bytes, checksum: int, shard: Path) -> bytes:
    """Returns `data` if it has that checksum: CRC-32C, rotated right 15 bits, plus a constant."""
    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32 != checksum:
        raise ValueError(f"a checksum in {shard.name} is wrong")
    return data
