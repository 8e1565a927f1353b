"""Reads a text, or an array of token ids, as one long stream of tokens.

A text's tokens are its characters. It is read a piece at a time, so that reading takes little more
memory than the ids themselves, which is usually one byte for each.
"""

import functools
import gzip
import pydoc_data.topics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.format import open_memmap

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.formats import npz
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.tokens import ids
from ntk_vs_finite.errors import UserError

_PIECE = 2**20  # The number of characters that are read at a time.
_CODE_POINTS = 0x110000
_ARRAY_SUFFIXES = (".npy", ".npz")

Text = Callable[[], Iterable[str]]  # Each call goes through the pieces of a text from its start.


class TokenStreams(NamedTuple):
    """The tokens of a source.

    Attributes:
      name: What the report calls the data.
      streams: One-dimensional arrays of ids: the whole source, or its training and its test part.
      vocabulary: What each id stands for.
    """

    name: str
    streams: Sequence[np.ndarray]
    vocabulary: tuple[str, ...]


def from_files(paths: Sequence[Path]) -> TokenStreams:
    """Reads one file, or a training file and a test file, of UTF-8 text or of token ids.

    Raises:
      UserError: If a file is empty, damaged or of another kind.
    """
    name = paths[0].name
    if folder := next(filter(Path.is_dir, paths), None):
        raise UserError(f"{folder} is a folder. Name one text file, or an .npy or .npz of ids.")
    hold_ids = [path.suffix.lower() in _ARRAY_SUFFIXES for path in paths]
    if all(hold_ids):
        arrays = [stream for path in paths for stream in _read_ids(path)]
        if len(arrays) > 2:
            raise UserError(f"{paths[0]} holds its own test set. Unset data.test_path.")
        return from_ids(name, arrays)
    if any(hold_ids):
        raise UserError(f"{paths[0]} and {paths[1]} must both be text, or both hold token ids.")
    return _from_texts(name, [functools.partial(_read_text, path) for path in paths])


def from_ids(name: str, streams: Sequence[np.ndarray]) -> TokenStreams:
    """Takes checked arrays of ids, whose vocabulary runs from 0 to the largest of them."""
    size = 1 + max(int(stream.max()) for stream in streams)
    return TokenStreams(name, streams, ids.numbered_vocabulary(size))


def python_reference() -> TokenStreams:
    """Returns some hundred thousand characters of English: Python's own language reference.

    It comes with every Python, for `help()`. Its topics overlap, so each paragraph is kept only
    once. Otherwise a passage could be in both the training and the test text.
    """
    topics = pydoc_data.topics.topics.values()
    paragraphs = (" ".join(p.split()) for topic in topics for p in topic.split("\n\n"))
    text = "\n".join(filter(None, dict.fromkeys(paragraphs)))
    return _from_texts("Python's language reference", [lambda: [text]])


def _from_texts(name: str, texts: Sequence[Text]) -> TokenStreams:
    """Numbers the characters in order of their code points, in two passes over the texts."""
    occurs, lengths = np.zeros(_CODE_POINTS, bool), [0] * len(texts)
    for i, text in enumerate(texts):
        for piece in text():
            occurs[_code_points(piece)] = True
            lengths[i] += len(piece)
    characters = np.flatnonzero(occurs)
    id_of = np.zeros(_CODE_POINTS, np.min_scalar_type(len(characters) - 1))
    id_of[characters] = np.arange(len(characters))

    streams = [np.empty(length, id_of.dtype) for length in lengths]
    for stream, text in zip(streams, texts, strict=True):
        start = 0
        for piece in text():
            stream[start : start + len(piece)] = id_of[_code_points(piece)]
            start += len(piece)
    return TokenStreams(name, streams, tuple(map(chr, characters)))


def _code_points(piece: str) -> np.ndarray:
    return np.frombuffer(piece.encode("utf-32-le"), "<u4")


def _read_text(path: Path) -> Iterator[str]:
    """Yields a file's text in pieces, without a byte-order mark and with `\\n` for any line end."""
    opener: Callable = gzip.open if path.suffix.lower() == ".gz" else open
    not_utf8, length = f"{path} is not UTF-8 text", 0
    with disk.checked_read(path, "a text file"), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            while piece := file.read(_PIECE):
                if "\0" in piece:
                    raise UserError(f"{not_utf8}: it has zero bytes, as UTF-16 has.")
                length += len(piece)
                disk.check_size(path, length, "unpacks to at least", "Use a part of it.")
                yield piece
        except UnicodeDecodeError as error:
            raise UserError(
                f"{not_utf8}: it has the byte 0x{error.object[error.start]:02x} where UTF-8 allows "
                "none. Save it again as UTF-8."
            ) from None
    if not length:
        raise UserError(f"{path} is empty.")


def _read_ids(path: Path) -> list[np.ndarray]:
    """Returns the one array of an `.npy` or `.npz`, or else its arrays `train` and `test`."""
    with disk.checked_read(path, f"an {path.suffix} file"):
        if not path.stat().st_size:
            raise UserError(f"{path} is empty.")
        if path.suffix.lower() == ".npy":
            with npz.explaining_pickle_errors(str(path)):
                return [checked_stream(open_memmap(path, "r"), str(path)).copy()]
        archive = npz.read(path)
        names = list(archive.names)
        if len(names) != 1:
            if set(names) != {"train", "test"}:
                raise UserError(
                    f"{path} holds {quote_names(names) or 'no arrays'}. For data.task=next_token "
                    "it must hold one array of token ids, or two that are named train and test."
                )
            names = ["train", "test"]
        return [checked_stream(array, str(path)) for array in archive.load(names)]


def checked_stream(array: np.ndarray, source: str) -> np.ndarray:
    """Returns a one-dimensional array of token ids, or raises a UserError that names `source`."""
    if not array.size:
        raise UserError(f"{source} is empty.")
    if array.ndim != 1:
        raise UserError(
            f"{source} has shape {array.shape}, but a text's token ids must be one-dimensional. "
            "Join its rows with .ravel()."
        )
    return ids.checked_ids(array, source)
