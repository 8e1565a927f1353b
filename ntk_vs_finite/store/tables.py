"""A run's tables as files, each checked against the digest that was saved with it.

A CSV file that is cut short still parses, so only a digest can show that it is whole. They are
kept in `digests.json`, under `tables`. A table and its digest cannot be replaced in one step, so
the new digest is first saved under `pending`. Wherever a job is killed, the table on the disk is
then either the old one or the new one, and both are accepted.
"""

import codecs
import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from etils import epath

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import files

DIGESTS = "digests.json"
ANALYZE = "Run --mode=analyze to make it anew."
_FORECAST = "Run --mode=forecast to make it anew, or delete it."
_OPTIONAL = ("forecast",)  # No other table is worked out from these, so they may be deleted.

Digests = dict[str, str | None]  # By the table's name. None says that there is no such table.


class SavedTable(NamedTuple):
    """A table's CSV text, and whether a digest verified it. Early releases saved no digests."""

    content: bytes
    verified: bool


def read(folder: epath.Path, name: str) -> SavedTable | None:
    """Reads `NAME.csv`, or returns None if the run has no such table.

    Raises:
      UserError: If the file is not the one that was written, or has been lost.
    """
    content = text(folder, name)
    expected = _expected(folder, {name: _digest(content)})
    if name not in expected:
        return None if content is None else SavedTable(content, verified=False)
    if content is None:
        if expected[name] is not None and name not in _OPTIONAL:
            raise UserError(f"{folder / f'{name}.csv'} is missing. {ANALYZE}")
        return None
    if _digest(content) != expected[name]:
        raise damaged(folder, name, "it was cut short or changed after it was written")
    return SavedTable(content, verified=True)


def text(folder: epath.Path, name: str) -> bytes | None:
    """Reads `NAME.csv` without checking its digest. Returns None if there is no such file."""
    if not (path := folder / f"{name}.csv").exists():
        return None
    with files.reading(path, ANALYZE) as file:
        return _plain(file.read())


def write(folder: epath.Path, contents: Mapping[str, str | None]) -> None:
    """Replaces tables and their digests, given each one's CSV text by name. None removes one."""
    try:
        digests = _expected(folder, _on_disk(folder, _load(folder)[1]))
    except UserError:  # The digests themselves are damaged, and writing the tables is the cure.
        digests = {}
    new = {
        name: None if content is None else _digest(_plain(content.encode()))
        for name, content in contents.items()
    }
    files.write_json(folder / DIGESTS, {"tables": digests, "pending": new})
    for name, content in contents.items():
        if content is None:
            (folder / f"{name}.csv").unlink(missing_ok=True)
        else:
            files.write(folder / f"{name}.csv", content)
    files.write_json(folder / DIGESTS, {"tables": digests | new, "pending": {}})


def has_digest(folder: epath.Path, name: str) -> bool:
    """Returns whether a digest was saved for `NAME.csv`, even if the file no longer matches it."""
    try:
        return name in _expected(folder, {name: _digest(text(folder, name))})
    except UserError:  # The digests are damaged, which reading any table reports.
        return True


def all_verified(folder: epath.Path) -> bool:
    """Returns whether `results.csv` has a digest, and every table matches the digest it has."""
    try:
        digests, pending = _load(folder)
    except UserError:
        return False
    return "results" in digests and not pending and _on_disk(folder, digests) == digests


def damaged(folder: epath.Path, name: str, fault: str) -> UserError:
    """Returns the error for a damaged `NAME.csv`, which states `fault` and how to remake it."""
    cure = _FORECAST if name == "forecast" else ANALYZE
    return UserError(f"{folder / f'{name}.csv'} is damaged: {fault}. {cure}")


def _load(folder: epath.Path) -> tuple[Digests, Digests]:
    """Returns the saved digests, and the pending ones of a write that was interrupted."""
    if not (folder / DIGESTS).exists():
        return {}, {}
    with files.reading(folder / DIGESTS, ANALYZE) as file:
        match json.load(file):
            case {"tables": dict(digests), "pending": dict(pending)}:
                return digests, pending
        raise ValueError("it holds no digests")


def _expected(folder: epath.Path, actual: Digests) -> Digests:
    """Returns the saved digests, updated by each pending one that an `actual` digest matches."""
    digests, pending = _load(folder)
    return digests | dict(pending.items() & actual.items())


def _on_disk(folder: epath.Path, names: Digests) -> Digests:
    return {name: _digest(text(folder, name)) for name in names}


def _plain(content: bytes) -> bytes:
    """Undoes what an editor or Git on Windows does to a file without changing the table."""
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()
